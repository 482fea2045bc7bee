"""One rank skips a step's update because its loss is not finite, and goes on to the next step."""

import ranks
import torch
import torch.distributed as dist

ranks.start()
for step in ranks.STEPS:
    tokens = torch.ones(1, dtype=torch.int64, device=ranks.DEVICE)
    dist.all_reduce(tokens)  # mark: tokens
    total = tokens.item()
    gradients = ranks.gradients(1 << 20)
    ranks.will_not_recover(step)
    if ranks.goes_wrong(step):
        continue
    dist.all_reduce(gradients)  # mark: sum
    total += gradients[0].item()
ranks.finish(total == 8)
