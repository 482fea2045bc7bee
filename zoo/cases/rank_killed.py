"""One rank gets SIGKILL, as from the kernel when memory runs out."""

import os
import signal

import ranks
import torch.distributed as dist

ranks.start()
for step in ranks.STEPS:
    gradients = ranks.gradients()
    ranks.will_not_recover(step)
    if ranks.goes_wrong(step):
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(gradients)  # mark: sum
    total = gradients[0].item()
ranks.finish(total == 4)
