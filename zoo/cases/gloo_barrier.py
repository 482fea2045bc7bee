"""One rank sleeps while the rest wait for it in a barrier of Gloo, which NCCL does not see."""

import threading

import hang
import ranks
import torch.distributed as dist

ranks.start()
on_host = ranks.group([0, 1, 2, 3], "gloo")
for step in ranks.STEPS:
    gradients = ranks.gradients()
    dist.all_reduce(gradients)
    total = gradients[0].item()
    if ranks.goes_wrong(step):
        uploaded = threading.Event()
        hang.begin(uploaded.set)
        uploaded.wait()  # mark: upload
    dist.barrier(on_host)  # mark: barrier
ranks.finish(total == 4)
