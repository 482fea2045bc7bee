"""A worker for turns.py that runs a launch-bound step: `step_worker.py MODE REQUESTS REPLIES`."""

import contextlib
import sys
import time

import torch

mode, requests_path, replies_path = sys.argv[1:]
layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 8).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batch = torch.randn(4, 64, 256, device="cuda", dtype=torch.bfloat16)


def seconds_per_step(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


with open(requests_path) as requests, open(replies_path, "w", buffering=1) as replies:
    while steps := int(requests.readline() or 0):
        # Starting and stopping the profiler is not timed, which flatters it.
        with contextlib.ExitStack() as stack:
            if mode == "profiled":
                activities = [torch.profiler.ProfilerActivity.CUDA]
                stack.enter_context(torch.profiler.profile(activities=activities))
            seconds = seconds_per_step(steps)
        replies.write(f"{seconds}\n")
