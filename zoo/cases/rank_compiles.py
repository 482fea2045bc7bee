"""One rank builds a kernel in the middle of a step. The twin builds it before the first."""

import subprocess
import tempfile
import threading

import hang
import ranks
import torch.distributed as dist

SOURCE = """#include <cub/cub.cuh>
void sort(void *room, size_t size, float *in, float *out, int count) {
    cub::DeviceRadixSort::SortKeys(room, size, in, out, count);
}
"""


def build_kernel() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/sort.cu", "w") as file:
            file.write(SOURCE)
        subprocess.run(["nvcc", "-c", "sort.cu"], cwd=folder, check=True)  # mark: build


if hang.TWIN and ranks.RANK == 2:
    build_kernel()
ranks.start()
for step in ranks.STEPS:
    gradients = ranks.gradients()
    if ranks.goes_wrong(step):
        enough = threading.Event()
        hang.begin(enough.set)
        while not enough.is_set():
            build_kernel()
    dist.all_reduce(gradients)  # mark: sum
    total = gradients[0].item()
ranks.finish(total == 4)
