"""A rank waits for a file. Its tensor-parallel partner waits for it, and the rest for the two."""

import os

import hang
import ranks
import torch.distributed as dist


def read_batch() -> None:
    pipe, other_end = os.pipe()
    hang.begin(lambda: os.write(other_end, b"1"))
    os.read(pipe, 1)  # mark: read


ranks.start()
tensor_parallel = [ranks.group([0, 1]), ranks.group([2, 3])][ranks.RANK // 2]
data_parallel = [ranks.group([0, 2]), ranks.group([1, 3])][ranks.RANK % 2]
for step in ranks.STEPS:
    gradients = ranks.gradients()
    if ranks.goes_wrong(step):
        read_batch()
    dist.all_reduce(gradients, group=tensor_parallel)  # mark: tensor
    dist.all_reduce(gradients, group=data_parallel)
    total = gradients[0].item()
ranks.finish(total == 4)
