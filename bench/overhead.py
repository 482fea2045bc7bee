"""What gpuwhy adds to a launch, a collective and a process, measured against the stand-ins."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NATIVE = ["./overhead"]
PYTHON = [sys.executable, str(ROOT / "bench/overhead_python.py")]
NO_SITES = ["env", "GPUWHY_CALL_SITES=0"]
ALL_SITES = ["env", "GPUWHY_CALL_SITES=all"]
CASES = [
    ("A launch without its site", [*NO_SITES, *NATIVE, "launch", "1"], "ns", 1e9),
    ("A launch, 1 thread", [*NATIVE, "launch", "1"], "ns", 1e9),
    ("A launch, 2 threads", [*NATIVE, "launch", "2"], "ns", 1e9),
    ("A launch, 8 threads", [*NATIVE, "launch", "8"], "ns", 1e9),
    ("A launch, 32 threads", [*NATIVE, "launch", "32"], "ns", 1e9),
    ("A launch, 10 Python frames", [*PYTHON, "10", "launch_here"], "ns", 1e9),
    ("A launch, 50 Python frames", [*PYTHON, "50", "launch_here"], "ns", 1e9),
    ("A cold launch without its site", [*NO_SITES, *PYTHON, "50", "launch_cold"], "ns", 1e9),
    ("A cold launch, 50 Python frames", [*PYTHON, "50", "launch_cold"], "ns", 1e9),
    ("A cold launch, all 50 every time", [*ALL_SITES, *PYTHON, "50", "launch_cold"], "ns", 1e9),
    ("A collective without its site", [*NO_SITES, *NATIVE, "reduce"], "ns", 1e9),
    ("A collective", [*NATIVE, "reduce"], "ns", 1e9),
    ("A collective, 10 Python frames", [*PYTHON, "10", "reduce_here"], "ns", 1e9),
    ("A collective, 50 Python frames", [*PYTHON, "50", "reduce_here"], "ns", 1e9),
    ("Starting a process without a GPU", [*NATIVE, "start", "plain"], "ms", 1e3),
    ("Starting a process that launches", [*NATIVE, "start", "gpu"], "ms", 1e3),
    ("Memory, 1 launching thread", [*NATIVE, "memory", "1"], "MiB", 2**-20),
    ("Memory, 8 launching threads", [*NATIVE, "memory", "8"], "MiB", 2**-20),
]


def build(folder: Path, programs: dict[str, str]) -> None:
    """The stand-ins, this benchmark's programs, and these others by their sources."""
    compiler = ["cc", "-O2", "-pthread", f"-I{ROOT}/testkit"]
    driver = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    # An RPATH wins over a real driver in LD_LIBRARY_PATH.
    linked = ["libcuda.so.1", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    for source, output, flags in [
        ("testkit/libcuda.c", "libcuda.so.1", driver),
        ("testkit/libnccl.c", "libnccl.so.2", ["-shared", "-fPIC", *linked]),
        ("bench/overhead.c", "overhead", ["libnccl.so.2", *linked]),
        ("bench/overhead.c", "liboverhead.so", ["-shared", "-fPIC", "libnccl.so.2", *linked]),
        *((source, output, linked) for source, output in programs.items()),
    ]:
        subprocess.run([*compiler, ROOT / source, "-o", output, *flags], cwd=folder, check=True)


def measure(words: list[str], folder: Path) -> float:
    return float(subprocess.run(words, cwd=folder, capture_output=True, check=True).stdout)


def time_termination(gpuwhy: str, folder: Path) -> float:
    """From a SIGTERM, sent just as the stall is due and not yet saved, to the end of gpuwhy."""
    words = [gpuwhy, "run", "-o", "ended", "--stall", "1s", "--", "./hang", "sync"]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe) as job:
        assert job.stdout and job.stdout.readline() == b"hanging\n"
        time.sleep(1.15)
        sent = time.monotonic()
        job.send_signal(signal.SIGTERM)
        job.wait()
        took = time.monotonic() - sent
    shown = subprocess.run(
        [gpuwhy, "explain", "ended"], cwd=folder, capture_output=True, check=False
    )
    if b"await_reply has not finished" not in shown.stdout:
        raise SystemExit("the stall is not in the recording")
    return took


def share_of_a_core(gpuwhy: str, folder: Path) -> float:
    """What all of gpuwhy's own processes take beside a steady job, in the middle of its run."""

    def nanoseconds(launcher: int) -> int:
        children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        processes = [Path("/proc", pid) for pid in [str(launcher), *children]]
        own = [process for process in processes if (process / "exe").samefile(gpuwhy)]
        threads = [thread for process in own for thread in (process / "task").iterdir()]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    words = [gpuwhy, "run", "-o", "steady", "--", "./overhead", "steady"]
    with subprocess.Popen(words, cwd=folder) as job:
        time.sleep(1)
        before = nanoseconds(job.pid)
        time.sleep(6)
        return (nanoseconds(job.pid) - before) / 6e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuwhy", type=os.path.abspath, default="target/release/gpuwhy")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="the rows whose labels hold this text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder, {"testkit/programs/hang.c": "hang"})
        print("| | Alone | Under gpuwhy | Added: median (range) |\n|---|---|---|---|")
        for label, bare, unit, scale in [case for case in CASES if options.only in case[0]]:
            wrapped = [options.gpuwhy, "run", "-o", "out", "--keep", "16MiB", "--", *bare]
            pairs = [
                (measure(bare, folder) * scale, measure(wrapped, folder) * scale)
                for _ in range(options.rounds)
            ]
            alone, under = (statistics.median(side) for side in zip(*pairs, strict=True))
            added = [second - first for first, second in pairs]
            spread = f"{statistics.median(added):.3g} {unit} ({min(added):.3g} to {max(added):.3g})"
            print(f"| {label} | {alone:.3g} {unit} | {under:.3g} {unit} | {spread} |")
        if options.only:
            return
        slowest = max(time_termination(options.gpuwhy, folder) for _ in range(3))
        print(f"\nSIGTERM during a stall: saved and ended within {slowest:.2f} s.")
        share = share_of_a_core(options.gpuwhy, folder)
        print(f"Beside 21,000 calls a second: {share:.2%} of a core.")
        print(f"{os.cpu_count()} cores; {options.rounds} interleaved rounds.")


if __name__ == "__main__":
    main()
