"""One rank's collective has another size, type or operation, as the argument says."""

import sys

import ranks
import torch
import torch.distributed as dist

ranks.start()
# A collective's first use connects its ranks, and that is not where these are to hang.
dist.broadcast(ranks.gradients(), 0)
for step in ranks.STEPS:
    odd = sys.argv[1] if ranks.goes_wrong(step) else None
    count = 3 << 19 if odd == "size" else 1 << 20
    gradients = ranks.gradients(count, torch.float32 if odd == "type" else torch.bfloat16)
    ranks.will_not_recover(step)
    if odd == "operation":
        dist.broadcast(gradients, 0)  # mark: broadcast
    else:
        dist.all_reduce(gradients)  # mark: sum
    total = gradients[0].item()
ranks.finish(total == 4)
