"""Runs CPython's own tests alone and under gpuwhy, and fails unless each has the same result."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from overhead import build

START_METHODS = ["fork", "forkserver", "spawn"]
SUITES = ["subprocess", "threading", "signal", "ctypes"]
SUITES += [f"multiprocessing_{method}" for method in START_METHODS]

# Every interpreter that reads PYTHONPATH runs this, so each launches as it starts and after a fork.
SITECUSTOMIZE = """
def _launch_now_and_after_forks():
    import ctypes, os
    driver, kernel = ctypes.CDLL({driver!r}), ctypes.c_void_p()
    driver.cuModuleGetFunction(ctypes.byref(kernel), None, b"at_start")
    launch = lambda: driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    launch()
    os.register_at_fork(after_in_child=launch)
_launch_now_and_after_forks()
"""


def results(words: list[str], suite: str, folder: Path) -> dict[str, str]:
    report = folder / "report.xml"
    report.unlink(missing_ok=True)
    # No resource is enabled, so no test goes beyond this machine.
    words = [*words, "-m", "test", "--timeout=1200", f"--junit-xml={report}", f"test_{suite}"]
    env = os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)}
    ran = subprocess.run(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if not report.exists():
        sys.exit(f"test_{suite} left no results:\n{ran.stderr.decode(errors='replace')[-2000:]}")
    for line in ran.stderr.decode(errors="replace").splitlines():
        if line.startswith("gpuwhy:"):
            print(f"test_{suite}: {line}", file=sys.stderr)
    outcomes = {"skipped": "skipped", "failure": "failed", "error": "failed"}
    return {
        case.attrib["name"]: next((outcomes[n.tag] for n in case if n.tag in outcomes), "passed")
        for case in ElementTree.parse(report).iter("testcase")
        if "name" in case.attrib
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuwhy", type=os.path.abspath, default="target/release/gpuwhy")
    parser.add_argument("--python", default=sys.executable, help="it must have the `test` package")
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    # A shell's background command has it ignored, which the tests would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    differences = []
    print("| Suite | Alone | Under gpuwhy | Launches recorded |\n|---|---|---|---|")
    for suite in options.suites:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            build(folder, {})
            code = SITECUSTOMIZE.format(driver=str(folder / "libcuda.so.1"))
            (folder / "sitecustomize.py").write_text(code)
            run = [options.gpuwhy, "run", "-o", "out", "--"]
            both = [results([*start, options.python], suite, folder) for start in ([], run)]
            explain = [options.gpuwhy, "explain", "out", "--json"]
            verdict = subprocess.run(explain, cwd=folder, stdout=subprocess.PIPE).stdout
        launches = json.loads(verdict)["totals"]["kernel_launches"]
        counts = [sorted(Counter(side.values()).items()) for side in both]
        cells = [", ".join(f"{count} {outcome}" for outcome, count in side) for side in counts]
        print(f"| `test_{suite}` | {' | '.join(cells)} | {launches} |", flush=True)
        for test in sorted(both[0] | both[1]):
            alone, under = (side.get(test, "not run") for side in both)
            if alone != under:
                differences.append(f"{test}: {alone} alone, {under} under gpuwhy")
            elif alone == "failed":
                print(f"{test} fails alone too", file=sys.stderr)
        if not launches or "passed" not in both[1].values():
            differences.append(f"test_{suite} passed no test, or the black box was not in it")
    if differences:
        sys.exit("\n".join(differences))


if __name__ == "__main__":
    main()
