"""Check on a GPU that PC sampling survives two threads that load and unload modules."""

import argparse
import subprocess
from typing import Any

from harness import HERE, Bench

ROUNDS = 500
SOURCE_LINES = (HERE / "pc_unload.cu").read_text().splitlines()
# For each kernel, the most that it may have of the reasons for which `first` and `second` stall.
# A sleep passes through the queue that `second` waits in, so `first` has 2% of that by itself.
MOST = {
    "first": {"mio_throttle": 0.04},
    "second": {"sleeping": 0.001},
    "kept": {"sleeping": 0.001, "mio_throttle": 0.04},
}


def faults(report: dict[str, Any], tier: str) -> list[str]:
    trace = report["processes"][0]["trace"]
    counters = trace["counters"]
    expected = {"cupti_flush_under_guard": 0, "getdata_failed": 0, "start_failed": 0}
    expected |= {"stop_failed": 0, "ctx_enabled": 1, "tier_refused": 0}
    if tier == "continuous":
        expected |= {"module_unloads": 2 * ROUNDS, "module_unload_drains": 2 * ROUNDS}
    found = [f"{key}={counters[key]}" for key, value in expected.items() if counters[key] != value]
    kernels = (report["pc_sampling"] or {"kernels": []})["kernels"]
    # The serialized tier trusts no sample in a module that has been unloaded before.
    sampled = set(MOST) if tier == "continuous" else {"kept"}
    found += [f"no samples of {name}" for name in sampled - {kernel["name"] for kernel in kernels}]
    for kernel in kernels:
        name, stalls = kernel["name"], {each["reason"]: each["share"] for each in kernel["stalls"]}
        if not SOURCE_LINES[(kernel["lines"][0]["line"] or 1) - 1].endswith(f"loop of {name}"):
            found.append(f"the hottest line of {name} is not its loop")
        if any(stalls.get(reason, 0) > most for reason, most in MOST[name].items()):
            found.append(f"{name} has samples of another module")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each tier")
    parser.add_argument("--patience", type=float, default=30, help="seconds until a run has hung")
    bench = Bench("pc-unload", parser)
    source = str(HERE / "pc_unload.cu")
    flags = ["-cubin", "-arch=native", "-lineinfo"]
    modules = [bench.compile(source, f"{n}.cubin", *flags, f"-DMODULE={n}") for n in (1, 2, 3)]
    program = [bench.compile(source, "pc_unload", "-lcuda"), str(ROUNDS), *modules]
    failed = 0
    for run in range(bench.options.runs):
        for tier in ("continuous", "serialized"):
            name = f"{tier}-{run}"
            job = subprocess.Popen([*bench.under_gpuwhy(name, "--pc", tier, "-v"), *program])
            try:
                status = job.wait(bench.options.patience)
            except subprocess.TimeoutExpired:
                # SIGKILL in the middle of a driver call can leave a GPU unusable.
                job.terminate()
                job.wait()
                raise SystemExit(f"{name}: FAILED, it hung") from None
            found = [f"exit status {status}"] if status else faults(bench.report(name), tier)
            print(f"{name}: {'FAILED, ' + '; '.join(found) if found else 'passed'}", flush=True)
            failed += bool(found)
    raise SystemExit(1 if failed else 0)


if __name__ == "__main__":
    main()
