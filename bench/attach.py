"""Measures `gpuwhy attach` and `explain` without a GPU: `attach.py GPUWHY`.

The peers are what rocSHMEM's scripts do: one process after another, and a backtrace for each lane.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

GPUWHY = str(Path(sys.argv[1]).resolve())
STAND_IN = Path(__file__).resolve().parent.parent / "testkit" / "attach" / "rocgdb.py"
RUNS = 5
RANKS = 4096
WAITING = [
    "rocshmem::uncached_load<long> (src=0x7f{wave}0) at src/assembly.hpp:125",
    "rocshmem::Context::test<long> (this=0x7fa0, cmp=2) at src/context_tmpl_device.hpp:432",
    "rocshmem::Context::wait_until<long> (this=0x7fa0, cmp=2) at src/context_tmpl_device.hpp:224",
    "rocshmem::IPCContext::internal_direct_barrier (pe=1, stride=1) at src/ipc/coll.cpp:61",
    "rocshmem::IPCContext::internal_sync_wg (pe=1, stride=1) at src/ipc/coll.cpp:140",
    "rocshmem::IPCContext::barrier_all_wg (this=0x7fa0) at src/ipc/coll.cpp:199",
    "rocshmem::Context::barrier_all_wg (this=0x7fa0) at src/context_device.cpp:151",
    "rocshmem::rocshmem_barrier_all_wg () at src/rocshmem_gpu.cpp:700",
    "ring (data=0x7fb0, n=1024) at ring.cpp:42",
]
# 768 waves in four groups.
GROUPS = [
    {"frames": frames, "workgroups": list(range(192)), "waves": [wave]}
    for wave, frames in enumerate(
        [WAITING, WAITING[1:], WAITING[2:], ["__syncthreads () at hip.h:812", *WAITING[4:]]]
    )
]


@contextmanager
def job(ranks: int, waves: dict[str, object]) -> Iterator[list[str]]:
    variables = os.environ | {"WAVES": json.dumps(waves)}
    processes = [
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=variables | {"RANK": str(rank)})
        for rank in range(ranks)
    ]
    try:
        yield [str(process.pid) for process in processes]
    finally:
        for process in processes:
            process.communicate()


def attach(pids: list[str], *options: str) -> None:
    command = [GPUWHY, "attach", "--directory", "seen", *options, "--pid", *pids]
    variables = os.environ | {"ROCGDB": str(STAND_IN)}
    said = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
    assert f"analyzed: {len(pids)} / {len(pids)}" in said, said


def timed(what: str, work: Callable[[], object], runs: int = RUNS) -> float:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    walls, before = [], cpu()
    for _ in range(runs):
        start = time.monotonic()
        work()
        walls.append(time.monotonic() - start)
    median, used = statistics.median(walls), (cpu() - before) / runs
    print(f"{what}: {median:.2f} s ({min(walls):.2f} to {max(walls):.2f}), {used:.2f} s of CPU")
    return median


def in_turn(pids: list[str]) -> None:
    for pid in pids:
        attach([pid])


def parallel() -> None:
    with job(8, {"groups": GROUPS, "delay": 2}) as pids:
        one = timed("1 process", lambda: attach(pids[:1]), 3)
        eight = timed("8 processes", lambda: attach(pids), 3)
        timed("8 processes, one after another", lambda: in_turn(pids), 1)
    print(f"8 take {eight / one:.2f} times as long as 1")


def lanes() -> None:
    log = Path("commands").resolve()
    counts = []
    with job(1, {"groups": GROUPS, "log": str(log)}) as pids:
        for options in [(), ("--check-lanes",)]:
            log.write_text("")
            attach(pids, *options)
            counts.append(len(log.read_text().splitlines()))
    print(f"--check-lanes: {counts[1] - counts[0]} round trips for {768 * 64} lanes")


def merge() -> None:
    with job(1, {"groups": GROUPS}) as pids:
        attach(pids)
    report = Path(f"seen/pe0_pid_{pids[0]}.txt").read_text()
    Path("reports").mkdir()
    for rank in range(RANKS):
        own = report.replace("pe=1", f"pe={rank}").replace("0x7f", f"0x7{rank:x}")
        text = "No GPU wavefront threads found.\n" if rank == 1234 else own
        Path(f"reports/pe{rank}_pid_{5000 + rank}.txt").write_text(text)

    def explain() -> None:
        said = subprocess.run([GPUWHY, "explain", "reports"], capture_output=True, text=True)
        assert "Rank 1234 " in said.stdout, said

    timed(f"{RANKS} reports of {len(report)} bytes", explain)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for measure in [merge, lanes, parallel]:
        measure()
