"""One rank collects garbage among millions of objects. The twin has frozen them."""

import gc
import threading

import hang
import ranks
import torch.distributed as dist

gc.disable()
COUNT = 3_000_000 if ranks.RANK == ranks.CULPRIT else 0
samples: list[list[int]] = [[index] for index in range(COUNT)]
if hang.TWIN:
    gc.freeze()
ranks.start()
for step in ranks.STEPS:
    gradients = ranks.gradients()
    enough = threading.Event()
    if ranks.goes_wrong(step):
        hang.begin(enough.set)
    else:
        enough.set()
    # Many collections stand for one of a heap that is a hundred times as large.
    while gc.collect() >= 0 and not enough.is_set():  # mark: collect
        pass
    dist.all_reduce(gradients)  # mark: sum
    total = gradients[0].item()
ranks.finish(total == 4)
