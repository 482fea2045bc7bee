"""Healthy: rank 0 writes two checkpoints that outlast --stall. The rest wait in a barrier."""

import tempfile
import time

import hang
import ranks
import torch
import torch.distributed as dist


def save(weights: torch.Tensor) -> None:
    hang.announce()
    until = time.monotonic() + hang.SECONDS / 2
    with tempfile.TemporaryFile() as file:
        while time.monotonic() < until:
            file.seek(0)
            torch.save(weights, file)


ranks.start()
for step in range(6):
    gradients = ranks.gradients(1 << 20)
    dist.all_reduce(gradients)
    total = gradients[0].item()
    if step % 3 == 2:
        if ranks.RANK == 0:
            save(gradients.cpu())
        dist.barrier()
ranks.finish(total == 4)
