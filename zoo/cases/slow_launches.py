"""A simulation of many tiny kernels. The twin replays them as a graph."""

import timing
import torch

state = torch.zeros(1024, device=timing.DEVICE)


def advance() -> None:
    for _ in range(500):
        state.mul_(0.5).add_(1).sqrt_()  # mark: launches


run = advance
if timing.TWIN and timing.ON_GPU:
    advance()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        advance()
    run = graph.replay

timing.measure(lambda _: run(), steps=60, phases=True)
