"""Jobs whose ranks no launcher's variables tell plainly: `launchers.py JOB RANK HOW [ARGUMENTS]`.

That rank does HOW: `block` or `exit`; or before it joins, `late` to block or `slow` to work.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "site-packages"))
from torch.distributed import distributed_c10d as dist  # noqa: E402

BAD, HOW = int(sys.argv[2]), sys.argv[3]
STREAM = ctypes.c_void_p(0x5000)


def block():
    while not os.path.exists("release"):
        time.sleep(0.2)


def go_wrong(rank, *, joined):
    if rank == BAD and joined != (HOW in ("late", "slow")):
        Path("culprit").write_text(str(os.getpid()))
        while HOW == "slow" and not os.path.exists("release"):
            pass
        if HOW == "exit":
            while not os.path.exists("exit"):
                time.sleep(0.05)
            os._exit(3)
        block()


def driver():
    return ctypes.CDLL("libcuda.so.1")


def communicator(slot, size, rank):
    made = ctypes.c_void_p()
    nccl, unique_id = ctypes.CDLL("libnccl.so.2"), (ctypes.c_int * 32)(slot)
    nccl.ncclCommInitRankScalable(ctypes.byref(made), size, rank, 1, unique_id, None)
    return made


def all_reduce(*communicators):
    for one in communicators:
        ctypes.CDLL("libnccl.so.2").ncclEnqueue(4, ctypes.c_size_t(1024), 7, 0, one, STREAM)
        driver().cuStreamSynchronize(STREAM)


def with_nccl(rank, *groups):
    driver().cuCtxSynchronize()
    go_wrong(rank, joined=False)
    communicators = [communicator(*group) for group in groups]
    all_reduce(*communicators)
    go_wrong(rank, joined=True)
    all_reduce(*communicators)


def with_gloo(rank, size):
    go_wrong(rank, joined=False)
    dist.init_process_group("gloo", rank=rank, world_size=size)
    threading.Thread(target=run_loop, daemon=True).start()
    go_wrong(rank, joined=True)
    dist.barrier()


def run_loop():
    Path("/proc/thread-self/comm").write_text("pt_gloo_runloop")
    threading.Event().wait()


def lightning(backend, nodes, per_node):
    """The first rank of each node sets its variables late, and starts the others."""
    size, others = int(nodes) * int(per_node), []
    if backend == "nccl":
        driver().cuInit(0)
    if "LOCAL_RANK" not in os.environ:
        os.environ.update(LOCAL_RANK="0", WORLD_SIZE=str(size))
        for local in range(1, int(per_node)):
            variables = {**os.environ, "LOCAL_RANK": str(local)}
            others.append(subprocess.Popen([sys.executable, *sys.argv], env=variables))
    rank = int(os.environ.get("NODE_RANK", 0)) * int(per_node) + int(os.environ["LOCAL_RANK"])
    if backend == "nccl":
        with_nccl(rank, (1, size, rank))
    else:
        with_gloo(rank, size)
    for other in others:
        other.wait()


def spawn(target, count, *arguments):
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=target, args=(rank, *arguments)) for rank in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def spawned(count, size):
    spawn(with_gloo, int(count), int(size))


def grid_worker(rank):
    stage, shard = divmod(rank, 2)
    with_nccl(rank, (1 + stage, 2, shard), (4 + shard, 3, stage))


def grid():
    """Tensor- and pipeline-parallel groups, and none of all six workers."""
    driver().cuInit(0)
    spawn(grid_worker, 6)


def replica_worker(index):
    with_nccl(index, (1 + index // 2, 2, index % 2))
    block()


def replicas():
    """Two pairs that share nothing, so that each number comes twice."""
    spawn(replica_worker, 4)


def half_formed():
    """Rank 1 expects a third rank, so only rank 0 gets through."""
    rank = int(os.fork() == 0)
    dist.init_process_group("gloo", rank=rank, world_size=2 + rank)
    block()


def too_large():
    dist.init_process_group("gloo", rank=0, world_size=3)


def from_variables():
    dist.init_process_group("gloo")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[4:])
