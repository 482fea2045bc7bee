"""A billion launches, or a long training. It fails if memory or disk keeps growing."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from overhead import ROOT, build

MIB = 1 << 20
# From the second quarter of the run to the last. One byte for 100 launches would be 5 MiB.
MOST_GROWTH = {"job": MIB // 2, "watch": 4 * MIB, "stacks": MIB, "sampler": MIB, "run": MIB // 2}


def tree(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [pid, *(below for child in children for below in tree(child))]


def measure(launcher: int, folder: Path) -> dict[str, float]:
    """Each process's own memory, descriptors and processor time, and the disk."""
    found: dict[str, float] = {
        "disk": sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
    }
    for pid in tree(launcher):
        process = Path(f"/proc/{pid}")
        is_job = not (process / "exe").samefile(f"/proc/{launcher}/exe")
        name = "job" if is_job else (process / "cmdline").read_text().split("\0")[1:2]
        if (key := "".join(name)) in MOST_GROWTH and key not in found:
            fields = (process / "stat").read_text().rpartition(")")[2].split()
            # The pages of files come and go with the machine's other work.
            kib = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", (process / "status").read_text())
            found[key] = 1024 * sum(map(int, kib))
            found[f"{key} cpu"] = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            found[f"{key} files"] = len(os.listdir(process / "fd"))
    return found


def prepare(options: argparse.Namespace, folder: Path) -> tuple[list[str], int]:
    """The job's command, and the number that it counts up to."""
    pace = [str(options.rate), str(options.leak)]
    if not options.train:
        build(folder, {"bench/soak.c": "soak"})
        launches = int(options.launches)
        return ["./soak", str(launches), *pace], launches
    if not options.gpu:
        build(folder, {})
        runtime = [f"{ROOT}/testkit/libcudart.c", "libcuda.so.1", "-o", "libruntime.so"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *runtime], cwd=folder, check=True)
        os.environ.update(LD_LIBRARY_PATH=str(folder), STANDIN_COUNTERS="true")
        os.environ.update(LD_PRELOAD=f"{folder}/libruntime.so", STANDIN_MIB="1024")
    script = str(ROOT / "bench/soak_training.py")
    return [sys.executable, script, str(options.train), *pace], options.train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuwhy", type=os.path.abspath, default="target/release/gpuwhy")
    parser.add_argument("--launches", type=float, default=1e9)
    parser.add_argument(
        "--rate", type=float, default=0, help="launches or steps a second; 0 is any"
    )
    parser.add_argument("--keep", type=int, default=32, help="MiB")
    parser.add_argument("--leak", type=int, default=0, help="bytes that each step of the job leaks")
    parser.add_argument("--train", type=int, metavar="SECONDS", help="with this Python's PyTorch")
    parser.add_argument("--gpu", action="store_true", help="train on the real GPU")
    options = parser.parse_args()
    series: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), time.monotonic()
        command, total = prepare(options, folder)
        words = [options.gpuwhy, "run", "-o", "out", "--keep", f"{options.keep}MiB", "--", *command]
        pipe, due = subprocess.PIPE, 0.0
        with subprocess.Popen(words, cwd=folder, stdin=pipe, stdout=pipe) as job:
            assert job.stdout
            for done in map(int, job.stdout):
                if done >= due or done == total:
                    due = done + total / 400
                    # Files and helpers come and go.
                    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                        for key, value in measure(job.pid, folder / "out").items():
                            series[key].append((done / total, value))
                if done == total:
                    break
        explain = [options.gpuwhy, "explain", "out", "--json"]
        totals = json.loads(subprocess.check_output(explain, cwd=folder))["totals"]

    def quarter(key: str, number: int) -> float:
        values = [value for part, value in series[key] if number - 1 < 4 * part <= number]
        if not values:
            raise SystemExit(f"FAILED: `{key}` was not seen in quarter {number}")
        return statistics.median(values)

    faults = [f"the job ended with {job.returncode}"] if job.returncode else []
    print("| Process | MiB in each quarter (median) | Peak | Descriptors | CPU, s |")
    print("|---|---|---|---|---|")
    for key, most in MOST_GROWTH.items():
        memory = ", ".join(f"{quarter(key, number) / MIB:.1f}" for number in range(1, 5))
        peak, cpu = (max(value for _, value in series[k]) for k in (key, f"{key} cpu"))
        early, late = (quarter(f"{key} files", number) for number in (2, 4))
        print(f"| {key} | {memory} | {peak / MIB:.1f} | {early:.0f}, {late:.0f} | {cpu:.0f} |")
        if quarter(key, 4) - quarter(key, 2) > most or late > early + 4:
            faults.append(f"`{key}` grows")
    disk = max(value for _, value in series["disk"]) / MIB
    print(f"\n{totals['kernel_launches']:,} launches in {time.monotonic() - began:.0f} s.")
    print(
        f"{totals['dropped']:,} records dropped. At most {disk:.1f} of {options.keep} MiB of disk."
    )
    faults += ["the disk is overrun"] if disk > options.keep else []
    faults += (
        ["launches are miscounted"]
        if not options.train and totals["kernel_launches"] != total
        else []
    )
    if faults:
        raise SystemExit(f"FAILED: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
