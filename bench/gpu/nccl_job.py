"""One of two ranks for nccl_checks.py: `nccl_job.py RANK FILE`. No launcher tells gpuwhy its rank.

Rank 1 is late four times: for the communicator, an all-reduce, a graph and the end.
"""

import sys
import time

import torch
import torch.distributed as dist

LATE_SECONDS = 3.5
rank, other = int(sys.argv[1]), 1 - int(sys.argv[1])


def be_late() -> None:
    time.sleep(LATE_SECONDS * rank)


def values(count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.ones(count, device="cuda", dtype=dtype)


store = dist.FileStore(sys.argv[2], 2)
dist.init_process_group("nccl", store=store, rank=rank, world_size=2)
weight = values(64).requires_grad_()
weight.sin().sum().backward()  # mark: backward
weight.cos().backward(values(64))  # mark: backward with a gradient
# On a busy machine, a head start would make up for being late.
store.set(f"ready-{rank}", "")
store.wait([f"ready-{other}"])
be_late()
dist.all_reduce(values(5, torch.bfloat16))  # mark: first
dist.broadcast(values(6, torch.int8), 1)
dist.reduce(values(7, torch.int64), 1)
dist.all_gather_into_tensor(values(16, torch.int8), values(8, torch.int8))
dist.reduce_scatter_tensor(values(9, torch.uint8), values(18, torch.uint8))
exchange = [dist.P2POp(dist.isend, values(10), other), dist.P2POp(dist.irecv, values(10), other)]
for work in dist.batch_isend_irecv(exchange):
    work.wait()
dist.all_to_all_single(values(22, torch.float16), values(22, torch.float16))
torch.cuda.synchronize()

be_late()
loss = values(12)
dist.all_reduce(loss)  # mark: late
torch.cuda.synchronize()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss.mul_(0.5)
    dist.all_reduce(loss)  # mark: captured
for _ in range(3):
    graph.replay()
torch.cuda.synchronize()
be_late()
graph.replay()
assert loss[0].item() == 2

del graph
be_late()
dist.all_reduce(loss)
dist.destroy_process_group()
