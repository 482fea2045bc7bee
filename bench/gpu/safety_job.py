"""The PyTorch jobs of safety_checks.py. The first argument names one."""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist


def evaluate() -> None:
    """Healthy, under torchrun: rank 0 evaluates for a long time while rank 1 waits at a barrier."""
    rank = int(os.environ["RANK"])
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    model = torch.nn.Linear(256, 256).cuda()
    dist.all_reduce(model(torch.rand(8, 256).cuda()).detach())
    torch.cuda.synchronize()
    start = time.monotonic()
    while rank == 0 and time.monotonic() - start < float(sys.argv[2]):
        with torch.no_grad():
            model(torch.rand(8, 256).cuda()).argmax(-1).cpu()
    dist.barrier()
    print("finished", flush=True)
    dist.destroy_process_group()


def gpu_bound() -> None:
    """Healthy, and nearly always inside a synchronize, until the file `stop` exists."""
    matrix = torch.rand(8192, 8192, device="cuda")
    while not Path("stop").exists():
        torch.stack([(matrix @ matrix).sum() for _ in range(8)]).sum().item()
        Path("ready").touch()
    print("finished", flush=True)


def replay() -> None:
    """As `gpu_bound`, and leaves its synchronize only for microseconds."""
    matrix, graph = torch.rand(8192, 8192, device="cuda"), torch.cuda.CUDAGraph()
    matrix @ matrix
    with torch.cuda.graph(graph):
        matrix @ matrix @ matrix @ matrix
    Path("ready").touch()
    while not os.access("stop", os.F_OK):
        graph.replay()
        torch.cuda.synchronize()


def stuck() -> None:
    torch.cuda._sleep(10**12)
    # Until it is inside the wait, its stack moves.
    threading.Timer(1, Path("ready").touch).start()
    torch.cuda.synchronize()


def bad_index() -> None:
    values, index = torch.zeros(4, device="cuda"), torch.tensor([9], device="cuda")
    try:
        values[index].sum().item()
    except RuntimeError:
        print("caught", flush=True)
    else:
        print("went on", flush=True)


JOBS = (evaluate, gpu_bound, replay, stuck, bad_index)
{job.__name__: job for job in JOBS}[sys.argv[1]]()
