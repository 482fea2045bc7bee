"""One rank's collective has another size, type or operation, as the argument says.

NCCL hangs at once on this size, two collectives later on the operation, and never on the type.
"""

import sys

import hang
import ranks
import torch
import torch.distributed as dist

ranks.start()
# A collective's first use connects its ranks, and that is not where these are to hang.
dist.broadcast(ranks.gradients(), 0)
for step in ranks.STEPS:
    odd = sys.argv[1] if ranks.goes_wrong(step) else None
    count = 1 << 8 if odd == "size" else 1 << 20
    gradients = ranks.gradients(count, torch.float32 if odd == "type" else torch.bfloat16)
    if sys.argv[1] != "type":
        ranks.will_not_recover(step)
    elif odd:
        hang.announce()
    if odd == "operation":
        dist.broadcast(gradients, 0)  # mark: broadcast
    else:
        dist.all_reduce(gradients)  # mark: sum
    total = gradients[0].item()
ranks.finish(total == 4)
