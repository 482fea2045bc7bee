"""The lines that hold GPU memory beside PyTorch's own snapshot, and what their accounts take."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import HERE, Bench

TOLERANCE = 0.05
# Each run's job, and its setting of PyTorch's allocator.
RUNS = {
    "usual": ("lines", ""),
    "expandable": ("lines", "expandable_segments:True"),
    "many": ("many", ""),
    "profiled": ("profiled", ""),
}


def run(bench: Bench, name: str) -> tuple[Any, dict[str, Any]]:
    """What the job printed, and the verdict on it."""
    job, setting = RUNS[name]
    command = [*bench.under_gpuwhy(name), sys.executable, str(HERE / "memory_job.py"), job]
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting}
    with (bench.folder / f"{name}.log").open("wb") as log:
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=log)
    return json.loads(done.stdout), json.loads(bench.explain(name, "--json"))


def profiler_is_unharmed(beside: dict[str, Any], verdict: dict[str, Any]) -> bool:
    """It must hear of the same tensors as it does alone, and gpuwhy must hear of them too."""
    command = [sys.executable, str(HERE / "memory_job.py"), "profiled"]
    alone = json.loads(subprocess.run(command, capture_output=True).stdout)["events"]
    on_gpu = sum(device == "CUDA" for _, device, _ in alone)
    is_same = alone == beside["events"]
    print(
        f"\ntorch.profiler got {len(alone):,} events of memory alone, {on_gpu:,} of them the GPU's,"
        f" and {len(beside['events']):,} under gpuwhy: {'the same' if is_same else 'OTHERS'}."
    )
    largest = verdict["memory"]["holders"][0]
    print(f"Meanwhile {largest['at']} took {largest['bytes']:,} bytes, of {beside['kept']:,}.")
    return is_same and on_gpu > 0 and largest["bytes"] == beside["kept"]


def main() -> int:
    bench = Bench("memory", argparse.ArgumentParser(description=__doc__))
    results = dict(
        zip(RUNS, ThreadPoolExecutor().map(lambda name: run(bench, name), RUNS), strict=True)
    )
    is_right = True
    print("| Segments | Line | gpuwhy, bytes | PyTorch, bytes |\n|---|---|---|---|")
    for name in ("usual", "expandable"):
        theirs, verdict = results[name]
        holders = verdict["memory"]["holders"]
        ours = {holder["at"]: holder["bytes"] for holder in holders if not holder["from_driver"]}
        for at in sorted(theirs, key=theirs.get, reverse=True)[:3]:
            print(f"| {name} | {at} | {ours.get(at, 0):,} | {theirs[at]:,} |")
            is_right &= abs(ours.get(at, 0) / theirs[at] - 1) <= TOLERANCE

    figures, verdict = results["many"]
    print("\n| Live tensors | The watcher's peak, MiB | Shared with the job, MiB |\n|---|---|---|")
    for count, (watcher, shared) in figures.items():
        print(f"| {int(count):,} | {watcher:.1f} | {shared:.1f} |")
    largest = verdict["memory"]["holders"][0]
    print(f"\n{largest['at']} has {largest['count']:,} of them. Gaps: {verdict['gaps']}")
    is_right &= profiler_is_unharmed(*results["profiled"])
    bench.save(results)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
