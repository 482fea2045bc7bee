"""Times `gpuwhy explain` against cuda-gdb's `info cuda threads` on one GPU core dump."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

# A row of `info cuda threads`: four coordinates, then the number of threads.
ROW = re.compile(r"^\*?\s*(?:\(\d+,\d+,\d+\)\s+){4}(\d+)", re.MULTILINE)


def timed(command: list[str], statuses: tuple[int, ...]) -> tuple[float, str]:
    start = time.perf_counter()
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    seconds = time.perf_counter() - start
    if done.returncode not in statuses:
        sys.exit(f"{command[0]} exited with {done.returncode}: {done.stderr.strip()}")
    return seconds, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path, help="uncompressed, so that cuda-gdb can open it")
    parser.add_argument("--gpuwhy", default="gpuwhy", help="a release build")
    parser.add_argument("--cuda-gdb", default="cuda-gdb")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-least", type=float, default=10, help="fail below this ratio")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    ours = [options.gpuwhy, "explain", str(options.core)]
    peer = [options.cuda_gdb, "-nx", "-batch", "-ex", f"target cudacore {options.core}"]
    peer += ["-ex", "info cuda threads"]

    # This round also fills the page cache, for both.
    verdict = json.loads(timed([*ours, "--json"], (0, 3))[1])
    threads = sum(group["threads"] for group in verdict["gpu_groups"])
    listed = sum(map(int, ROW.findall(timed(peer, (0,))[1])))
    if threads != listed:
        sys.exit(f"gpuwhy finds {threads:,} threads, but cuda-gdb lists {listed:,}")

    times: dict[str, list[float]] = {"gpuwhy": [], "cuda-gdb": []}
    for _ in range(options.rounds):
        times["gpuwhy"].append(timed(ours, (0, 3))[0])
        times["cuda-gdb"].append(timed(peer, (0,))[0])

    print(f"{threads:,} threads, {options.core.stat().st_size / 1e6:.0f} MB")
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in times.items():
        print(f"{name:9} {medians[name]:.3f} s ({min(seconds):.3f} to {max(seconds):.3f})")
    ratio = medians["cuda-gdb"] / medians["gpuwhy"]
    print(f"gpuwhy is {ratio:.0f} times as fast, by the medians of {options.rounds} rounds")
    return 0 if ratio >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
