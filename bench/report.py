"""Time `gpuwhy report` on synthetic recordings, beside HolisticTraceAnalysis on the same kernels.

cargo build --release -p gpuwhy -p gpuwhy-profile --bins --example synthetic
scripts/setup-export-checkers
python3 bench/report.py
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

# What comes nearest to the report: where the GPU's time went, why it idled, and the kernels.
PEER = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
analysis.get_temporal_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def measure(command: list[str]) -> tuple[float, float, float]:
    """Seconds on the clock and of the processor, and MiB at the peak."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            raise SystemExit(f"{command[0]} failed: {errors.read().decode()[-2000:]}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def row(tool: str, kernels: int, command: list[str], runs: int) -> None:
    runs_by_figure = zip(*(measure(command) for _ in range(runs)), strict=True)
    wall, cpu, peak = map(statistics.median, runs_by_figure)
    print(f"| {tool} | {kernels:,} | {wall:.2f} s | {cpu:.2f} s | {peak:,.0f} MiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="target/release")
    parser.add_argument("--peer", default=".tools/exports/python/bin/python", help="has HTA")
    parser.add_argument("--kernels", type=int, nargs="+", default=[100_000, 10**6, 10**7])
    parser.add_argument("--peer-most", type=int, default=10**6, help="the most kernels for HTA")
    parser.add_argument("--runs", type=int, default=3, help="of gpuwhy; the median is shown")
    options = parser.parse_args()
    gpuwhy, synthetic = str(options.build / "gpuwhy"), str(options.build / "examples/synthetic")

    print("| | Kernels | Time | Processor | Peak memory |\n|---|---|---|---|---|")
    for kernels in options.kernels:
        with tempfile.TemporaryDirectory() as folder:
            job, traces = f"{folder}/job", f"{folder}/traces/"
            subprocess.run([synthetic, job, str(kernels)], check=True)
            report = json.loads(subprocess.check_output([gpuwhy, "report", job, "--json"]))
            if report["totals"]["kernels"] < kernels or len(report["findings"]) < 2:
                raise SystemExit("the report lacks kernels or findings")
            row("`gpuwhy report`", kernels, [gpuwhy, "report", job], options.runs)
            if kernels <= options.peer_most:
                export = [gpuwhy, "export", job, "--format", "kineto", "-o", traces]
                subprocess.run(export, check=True, capture_output=True)
                row("HolisticTraceAnalysis", kernels, [options.peer, "-c", PEER, traces], 1)


if __name__ == "__main__":
    main()
