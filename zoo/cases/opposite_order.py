"""One rank uses two communicators in the opposite order to the rest."""

import ranks
import torch.distributed as dist

ranks.start()
dense, experts = ranks.group([0, 1, 2, 3]), ranks.group([0, 1, 2, 3])
for step in ranks.STEPS:
    first, second = ranks.gradients(), ranks.gradients()
    ranks.will_not_recover(step)
    if ranks.goes_wrong(step):
        dist.all_reduce(second, group=experts)  # mark: experts-first
        dist.all_reduce(first, group=dense)
    else:
        dist.all_reduce(first, group=dense)  # mark: dense-first
        dist.all_reduce(second, group=experts)
    total = first[0].item() + second[0].item()
ranks.finish(total == 8)
