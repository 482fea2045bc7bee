"""Checks on an NVIDIA GPU that --kill-after, --dump-on-fault and attach harm no job unasked.

The cases run side by side. Each prints pass or FAIL, and leaves its output in a folder under --out.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import HERE, Bench

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", default="", help="a regular expression that chooses cases")
BENCH = Bench("safety", parser)
CUDA = BENCH.compile("safety_job.cu", "safety_job", "-lineinfo", "-arch=native")
SCRIPT = str(HERE / "safety_job.py")
PATIENCE = 80


def gpuwhy(folder: Path, *words: str) -> tuple[int, str]:
    command = ["timeout", "-k", "5", str(PATIENCE), BENCH.gpuwhy, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    with (folder / "log").open("a") as log:
        log.write(f"$ {' '.join(words)}: {done.returncode}\n{done.stdout}{done.stderr}\n")
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def run(folder: Path, options: str, *job: str) -> tuple[int, str]:
    return gpuwhy(folder, "run", "-o", "out", *options.split(), "--", *job)


@contextmanager
def started(folder: Path, *command: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as job:
        deadline = time.monotonic() + PATIENCE
        while not (folder / "ready").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        try:
            yield job
        finally:
            job.kill()


def a_rank_that_evaluates_is_spared(folder: Path) -> bool:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    status, said = run(folder, "--stall 4s --kill-after 8s", *torchrun, SCRIPT, "evaluate", "22")
    return status == 0 and said.count("finished") >= 2 and said.count("has not reached") == 1


def kill_after_leaves_a_fault_to_python(folder: Path) -> bool:
    status, said = run(folder, "--kill-after 10m", sys.executable, SCRIPT, "bad_index")
    return status == 0 and "caught" in said


def kill_after_leaves_a_fault_to_its_wait(folder: Path) -> bool:
    status, said = run(folder, "--kill-after 10m", CUDA, "store")
    return status == 0 and "gave cudaErrorIllegalAddress" in said


def kill_after_reads_warps_with_a_debugger(folder: Path) -> bool:
    status, said = run(folder, "--stall 2s --kill-after 3s", CUDA, "spin")
    return status == 124 and "inside the GPU" in said and "core dump" not in said


def kill_after_dumps_where_dumps_are_armed(folder: Path) -> bool:
    status, said = run(folder, "--stall 2s --kill-after 3s --dump-on-fault", CUDA, "spin")
    return status == 124 and any(folder.glob("out/cores/*")) and "spins" in said


def no_wait_returns_before_the_abort(folder: Path) -> bool:
    runs = [run(folder, "--dump-on-fault", CUDA, "store") for _ in range(10)]
    # The driver's event is missed now and then. The process must not exit with success even so.
    went_on = sum("the wait gave" in said for _, said in runs)
    return went_on <= 1 and all(status != 0 and "GPU fault" in said for status, said in runs)


def a_dump_keeps_the_python_stack(folder: Path) -> bool:
    status, said = run(folder, "--dump-on-fault", sys.executable, SCRIPT, "bad_index")
    return status != 0 and "went on" not in said and "bad_index safety_job.py:" in said


def armed_waits_stay_short(folder: Path) -> bool:
    said = [run(folder, "--dump-on-fault", CUDA, job)[1] for job in ("waits", "callback")]
    times = [re.search(r"([\d.]+) us for each", text) for text in said]
    return all(found and float(found[1]) < 50 for found in times)


def attach_finds_a_gpu_bound_job_well(folder: Path) -> bool:
    with started(folder, sys.executable, SCRIPT, "gpu_bound") as job:
        answers = [gpuwhy(folder, "attach", "--pid", str(job.pid)) for _ in range(4)]
        (folder / "stop").touch()
        return job.wait(PATIENCE) == 0 and all(s == 0 and "gdb" not in t for s, t in answers)


def attach_offers_the_debugger_for_a_hang(folder: Path) -> bool:
    with started(folder, CUDA, "spin") as job:
        status, said = gpuwhy(folder, "attach", "--pid", str(job.pid))
        is_untouched = "libcudadebugger" not in Path(f"/proc/{job.pid}/maps").read_text()
        is_offered = f"gpuwhy attach --gpu --pid {job.pid}" in said
        _, warps = gpuwhy(folder, "attach", "--gpu", "--pid", str(job.pid), "--stall", "1s")
        return status == 3 and is_untouched and is_offered and "safety_job.cu:12" in warps


def check(case: Callable[[Path], bool]) -> bool:
    folder = BENCH.folder / case.__name__
    folder.mkdir()
    has_passed = case(folder)
    print(f"{'pass' if has_passed else 'FAIL'}  {case.__name__.replace('_', ' ')}", flush=True)
    return has_passed


# A debugger or a dump holds up every process on the GPU, and a spinning kernel slows them.
WAVES = [
    [
        a_rank_that_evaluates_is_spared,
        kill_after_leaves_a_fault_to_python,
        kill_after_leaves_a_fault_to_its_wait,
        no_wait_returns_before_the_abort,
        a_dump_keeps_the_python_stack,
        armed_waits_stay_short,
        attach_finds_a_gpu_bound_job_well,
    ],
    [
        kill_after_reads_warps_with_a_debugger,
        kill_after_dumps_where_dumps_are_armed,
        attach_offers_the_debugger_for_a_hang,
    ],
]
with ThreadPoolExecutor(16) as pool:
    chosen = [[c for c in wave if re.search(BENCH.options.only, c.__name__)] for wave in WAVES]
    results = [passed for wave in chosen for passed in list(pool.map(check, wave))]
print(f"Logs: {BENCH.folder}")
sys.exit(not all(results))
