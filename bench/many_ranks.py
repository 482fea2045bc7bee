"""Time and memory to explain a simulated job of many ranks, and what its shared folder sees.

The watcher that merges is real, and so is one that only answers. The rest are files.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STALL = 2
COUNTED_SECONDS = 15
PIPE = subprocess.PIPE


def build(folder: Path) -> None:
    compiler = ["cc", "-O2", "-pthread", f"-I{ROOT}/testkit"]
    linked = ["libcuda.so.1", f"-Wl,--disable-new-dtags,-rpath,{folder}"]
    for source, output, flags in [
        ("libcuda.c", "libcuda.so.1", ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]),
        ("programs/hang.c", "hang", linked),
    ]:
        words = [*compiler, str(ROOT / "testkit" / source), "-o", output, *flags]
        subprocess.run(words, cwd=folder, check=True)


def watcher_of(launcher: int) -> int:
    while True:
        for pid in Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split():
            if Path(f"/proc/{pid}/comm").read_text() == "gpuwhy-watch\n":
                return int(pid)
        time.sleep(0.01)


def merge(gpuwhy: str, folder: Path) -> tuple[str, float, float, float]:
    """The verdict; the seconds and CPU seconds from the stall to it; and the watcher's peak MiB."""
    words = [gpuwhy, "run", "-o", "out", "--stall", f"{STALL}s", "--", "./hang", "sync"]
    with subprocess.Popen(
        words, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
    ) as job:
        assert job.stdout and job.stderr and job.stdout.readline() == "hanging\n"
        due, screen = time.monotonic() + STALL, ""
        while "More: " not in screen and (line := job.stderr.readline()):
            screen += line
        seconds, watcher = time.monotonic() - due, Path(f"/proc/{watcher_of(job.pid)}")
        ticks = (watcher / "stat").read_text().rsplit(")", 1)[1].split()[11:13]
        while not list(folder.glob("out/*/incident-*")):
            time.sleep(0.05)
        peak = re.search(r"VmHWM:\s*(\d+)", (watcher / "status").read_text())
        job.kill()
    assert peak
    return screen, seconds, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(peak[1]) / 1024


def explain(gpuwhy: str, folder: Path, culprit: int) -> tuple[float, float, float]:
    began = time.monotonic()
    words = [gpuwhy, "explain", "out", "--json", "--incident", "1"]
    with subprocess.Popen(words, cwd=folder, stdout=PIPE) as done:
        assert done.stdout
        output = done.stdout.read()
        usage = os.wait4(done.pid, 0)[2]
    seconds = time.monotonic() - began
    if json.loads(output)["culprits"] != [culprit]:
        raise SystemExit(f"explain does not blame rank {culprit}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def count_operations(gpuwhy: str, folder: Path) -> tuple[int, int, int]:
    """A watcher's system calls on the rendezvous and on the rest, with one round; and its files."""
    words = [gpuwhy, "run", "-o", str(folder / "out"), "--no-telemetry", "--", "sleep", "60"]
    log, before = folder / "strace", set(folder.glob("out/**/*"))
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL) as job:
        tracer = ["strace", "-qfy", "-o", str(log), "-e", "%file,%desc", "-p"]
        with subprocess.Popen([*tracer, str(watcher_of(job.pid))]) as strace:
            until = time.monotonic() + COUNTED_SECONDS
            time.sleep(1)
            made = [path for path in set(folder.glob("out/**/*")) - before if path.is_file()]
            merge(gpuwhy, folder)
            time.sleep(max(0, until - time.monotonic()))
            strace.terminate()
        job.terminate()
    calls = [line for line in log.read_text().splitlines() if f"{folder}/out" in line]
    rendezvous = sum("/out/rendezvous" in line for line in calls)
    return rendezvous, len(calls) - rendezvous, len(made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuwhy", default=ROOT / "target/release/gpuwhy", type=Path)
    parser.add_argument("--simulator", default=ROOT / "target/release/examples/many_ranks")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1024, 4096, 16384])
    options = parser.parse_args()
    os.environ["PALS_APID"] = "simulated"  # The launch that the simulated watchers are of.
    gpuwhy, rows, screen = str(options.gpuwhy.resolve()), [], ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder)
        for ranks in options.ranks:
            simulator = [options.simulator, str(ranks), folder / "fresh"]
            culprit = int(subprocess.check_output(simulator))
            shutil.copytree(folder / "fresh", folder / "out")
            screen, *live = merge(gpuwhy, folder)
            if f"Rank {culprit} (" not in screen:
                raise SystemExit(f"rank {culprit} is not blamed:\n{screen}")
            cells = [f"{ranks:,}", str(len(screen.strip().splitlines()))]
            for seconds, cpu, peak in (live, explain(gpuwhy, folder, culprit)):
                cells.append(f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MiB")
            shutil.rmtree(folder / "out")
            (folder / "fresh").rename(folder / "out")
            has_strace = shutil.which("strace")
            cells += map(str, count_operations(gpuwhy, folder)) if has_strace else ["no strace"] * 3
            shutil.rmtree(folder / "out")
            rows.append(f"| {' | '.join(cells)} |")
    print(screen)
    print("| Ranks | Lines | Live verdict | `explain` | Rendezvous calls | Other calls | Files |")
    print("|---" * 7 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
