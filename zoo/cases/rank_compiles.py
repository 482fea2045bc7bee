"""One rank builds a kernel in the middle of a step. The twin builds it before the first."""

import subprocess
import tempfile
import threading

import hang
import ranks
import torch.distributed as dist

SOURCE = "__global__ void scale(float *values) { values[threadIdx.x] *= 2; }"


def build_kernel() -> None:
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/scale.cu", "w") as file:
            file.write(SOURCE)
        subprocess.run(["nvcc", "-c", "scale.cu"], cwd=folder, check=True)  # mark: build


if hang.TWIN and ranks.RANK == ranks.CULPRIT:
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
