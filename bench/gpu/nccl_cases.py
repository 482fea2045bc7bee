"""One of torchrun's ranks for nccl_checks.py: `nccl_cases.py CASE`. All ranks share one GPU."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ["NCCL_HOSTID"] = f"host{rank}"
torch.cuda.set_device(0)


def lacking() -> None:
    device = torch.device("cuda:0")
    dist.init_process_group("nccl", rank=rank, world_size=2 * size, device_id=device)
    dist.barrier()


def mismatch() -> None:
    """The two types have one size, so NCCL moves as many bytes as it expects, and goes on."""
    dist.init_process_group("nccl")
    for step in range(120):
        dtype = torch.int32 if (rank, step) == (1, 20) else torch.float32
        values = torch.ones(64, device="cuda", dtype=dtype)
        dist.all_reduce(values)  # mark: odd
        torch.cuda.synchronize()
        time.sleep(0.05)
    dist.destroy_process_group()


def healthy() -> None:
    dist.init_process_group("nccl")
    layers = [torch.nn.Linear(128, 128).cuda() for _ in range(3)]
    replicated = torch.nn.parallel.DistributedDataParallel(layers[0])
    mesh = init_device_mesh("cuda", (size,))
    net = torch.nn.Sequential(replicated, *(fully_shard(it, mesh=mesh) for it in layers[1:]))
    for _ in range(40):
        net(torch.randn(8 + rank, 128, device="cuda")).square().mean().backward()
        torch.cuda.synchronize()
        time.sleep(0.1)
    dist.destroy_process_group()


{"lacking": lacking, "mismatch": mismatch, "healthy": healthy}[sys.argv[1]]()
