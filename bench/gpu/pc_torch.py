"""Train under each tier with a foreign libnvperf_host.so on the library path, and time the steps.

Only one process can sample a GPU, so the runs follow each other, in shuffled rounds.
"""

import argparse
import functools
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import turns
from harness import HERE, Bench

METHODS = {"--trace": "unchecked", "--pc continuous": "pinned", "--pc serialized": "pinned"}


def faults(report: dict[str, Any], tier: str, nvperf: str) -> list[str]:
    process = report["processes"][0]
    trace, launches = process["trace"], process["counted"]["kernel_launches"]
    found = {"kernels": report["totals"]["kernels"], **trace, **trace["counters"]}
    expected = {"kernels": launches, "pc_sampling": tier, "nvperf": nvperf}
    expected["tier_refused"] = int(nvperf == "mismatched")
    zeros = ("getdata_failed", "start_failed", "stop_failed", "cupti_flush_under_guard", "pcs_lost")
    expected |= dict.fromkeys(zeros, 0)
    wrong = [f"{key}={found[key]}" for key, value in expected.items() if found[key] != value]
    return wrong + ([] if (found["pcs"] > 0) == (tier != "off") else [f"pcs={found['pcs']}"])


def against_tracing(method: str, means: dict[str, float]) -> float:
    return means[method] / means["--trace"]


def beyond_tracing(method: str, means: dict[str, float]) -> float:
    return means[method] - means["--trace"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--foreign", type=Path, required=True, help="of another CUPTI release")
    parser.add_argument("--steps", type=int, default=60, help="timed in each run")
    parser.add_argument("--runs", type=int, default=5, help="of each method")
    bench = Bench("pc-torch", parser)
    foreign = bench.folder / "foreign/libnvperf_host.so"
    foreign.parent.mkdir()
    foreign.symlink_to(bench.options.foreign.resolve())
    path = f"{foreign.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")

    def start(name: str, method: str, **variables: str) -> subprocess.Popen[str]:
        command = bench.under_gpuwhy(name, *method.split(), "-v", "--stall", "10m")
        return subprocess.Popen(
            [*command, sys.executable, str(HERE / "pc_step.py")],
            env=os.environ | {"LD_LIBRARY_PATH": path} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    order = random.Random(0)
    runs = [
        (f"{method.split()[-1].strip('-')}-{copy}", method, METHODS[method])
        for copy in range(bench.options.runs)
        for method in order.sample(list(METHODS), len(METHODS))
    ]
    jobs = [start(name, method) for name, method, _ in runs]
    runs.append(("preloaded", "--pc continuous", "mismatched"))
    jobs.append(start("preloaded", "--pc continuous", LD_PRELOAD=str(foreign)))
    for job in jobs:
        assert job.stdout and job.stdout.readline() == "ready\n"

    seconds: dict[str, list[float]] = {method: [] for method in METHODS}
    memory: dict[str, list[float]] = {method: [] for method in METHODS}
    failed = 0
    for (name, method, nvperf), job in zip(runs, jobs, strict=True):
        output, _ = job.communicate(f"{1 if nvperf == 'mismatched' else bench.options.steps}\n")
        tier = method.split()[-1] if nvperf == "pinned" else "off"
        status = job.returncode
        found = [f"exit status {status}"] if status else faults(bench.report(name), tier, nvperf)
        print(f"{name}: {'FAILED, ' + '; '.join(found) if found else 'passed'}", output, flush=True)
        failed += bool(found)
        if not status and nvperf != "mismatched":
            step, mib = map(float, output.split())
            seconds[method].append(step)
            memory[method].append(mib)

    print("| Method | Each run, ms | Against --trace | More host memory, MiB |\n|---|---|---|---|")
    for method, values in seconds.items():
        each = ", ".join(f"{1e3 * value:.2f}" for value in sorted(values))
        ratio = turns.with_interval(seconds, functools.partial(against_tracing, method))
        more = turns.with_interval(memory, functools.partial(beyond_tracing, method))
        print(f"| {method} | {each} | {ratio} | {more} |")
    bench.save(seconds)
    raise SystemExit(1 if failed else 0)


if __name__ == "__main__":
    main()
