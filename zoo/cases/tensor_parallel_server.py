"""Healthy: rank 0 waits for a request, and the rest wait in a broadcast for it to hand one out."""

import queue

import hang
import ranks
import torch
import torch.distributed as dist

requests: queue.Queue[int] = queue.Queue()
for prompt in (3, 2, 1):
    requests.put(prompt)
ranks.start()
served = 0
while True:
    if ranks.RANK == 0 and requests.empty():
        hang.begin(lambda: requests.put(0))
    request = torch.tensor([requests.get() if ranks.RANK == 0 else 0], device=ranks.DEVICE)
    dist.broadcast(request, 0)
    if not request.item():
        break
    logits = ranks.gradients()
    dist.all_reduce(logits)
    served += int(logits[0].item()) // 4
ranks.finish(served == 3)
