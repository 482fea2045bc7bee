"""What `--trace` delivers, its disk and memory, and what an exit or a kill costs."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from harness import HERE, Bench

Figures = dict[str, Any]


def run(command: list[str]) -> Figures:
    """The job's last line, and when its output closed."""
    output = subprocess.run(command, stdout=subprocess.PIPE, timeout=300, check=False).stdout
    return {**json.loads(output.splitlines()[-1] if output else "{}"), "closed": time.time()}


def traced(bench: Bench, name: str, command: list[str], *options: str) -> tuple[Figures, Figures]:
    return run(bench.under_gpuwhy(name, "--trace", *options) + command), bench.report(name)


def losses(report: Figures) -> Figures:
    counters = report["processes"][0]["trace"]["counters"]
    return {key: counters[key] for key in ("untimed", "untied", "dropped", "cupti_dropped")}


def measured_kernels(bench: Bench, recording: str) -> list[float]:
    """The microseconds of each kernel that began after the range "measured" did."""
    path = bench.folder / f"{recording}.json"
    command = [bench.gpuwhy, "export", str(bench.folder / recording), "--format", "kineto"]
    subprocess.run([*command, "-o", str(path)], check=True, capture_output=True)
    events = json.loads(path.read_text())["traceEvents"]
    path.unlink()
    start = next(event["ts"] for event in events if event.get("name") == "measured")
    return [e["dur"] for e in events if e.get("cat") == "kernel" and e["ts"] >= start]


def delivery(bench: Bench, _: str) -> Figures:
    """The same steps under gpuwhy and under torch.profiler, one after the other."""
    figures = {}
    for name, size in {"launch-bound": "256 4 64 40", "gpu-bound": "1024 32 1024 10"}.items():
        command = [sys.executable, str(HERE / "trace_steps.py"), *size.split()]
        theirs = run([*command, "profiled"])
        report = traced(bench, name, command)[1]
        ours = measured_kernels(bench, name)
        files = [path for path in (bench.folder / name).rglob("*") if path.is_file()]
        figures[name] = losses(report) | {
            "kernels": len(ours),
            "torch.profiler's kernels": theirs["kernels"],
            "ratio of kernel time": 1000 * sum(ours) / theirs["kernel_ns"],
            "bytes for each kernel": sum(f.stat().st_size for f in files)
            / report["totals"]["kernels"],
        }
    return figures


def endurance(bench: Bench, program: str) -> Figures:
    """Memory after each tenth of the kernels, as host and GPU MiB, with graphs traced by nodes."""
    command = [program, "long", str(bench.options.kernels)]
    job, report = traced(bench, "long", command, "--graph-nodes", "--keep", "1GiB")
    made = {"launched": job["kernels"], "timed": report["totals"]["kernels"]}
    longest = max(kernel["max_ns"] for kernel in report["kernels"])
    return made | losses(report) | {"longest, ns": longest, "memory": job["memory"]}


def contexts(bench: Bench, program: str) -> Figures:
    job, report = traced(bench, "contexts", [program, "contexts"])
    return {"launched": job["kernels"], "timed": report["totals"]["kernels"]} | losses(report)


def endings(bench: Bench, program: str) -> Figures:
    """Seconds from a job's last line to the end of all its processes; and what SIGKILL loses."""
    figures: Figures = {}
    for job in ("exit", "exit-in-kernel"):
        for name, wrapper in {"alone": [], "traced": bench.under_gpuwhy(job, "--trace")}.items():
            runs = [run([*wrapper, program, job]) for _ in range(3 if job == "exit" else 1)]
            figures[f"{job}, {name}"] = statistics.median(r["closed"] - r["end"] for r in runs)
    killed, report = traced(bench, "kill", [program, "kill"])
    lost = 1 - report["totals"]["kernels"] / killed["kernels"]
    return figures | {"seconds of kernels lost to SIGKILL": lost * killed["seconds"]}


CHECKS: list[Callable[[Bench, str], Figures]] = [delivery, endurance, contexts, endings]


def main() -> None:
    names = [check.__name__ for check in CHECKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=31_000_000, help="for endurance")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    bench = Bench("trace-checks", parser)
    program = bench.compile("trace_job.cu", "trace_job", "-arch=native", "-lcuda")
    results = {}
    for check in (check for check in CHECKS if check.__name__ in bench.options.only):
        results[check.__name__] = check(bench, program)
        print(check.__name__, json.dumps(results[check.__name__]), flush=True)
    bench.save(results)


if __name__ == "__main__":
    main()
