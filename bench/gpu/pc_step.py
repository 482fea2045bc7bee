"""Time GPU-bound training steps once a line arrives, so that many runs can import at once."""

import sys
import time

import torch

layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 8).to(torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
print("ready", flush=True)
steps = int(sys.stdin.readline())
model.cuda()
batch = torch.randn(32, 1024, 1024, device="cuda", dtype=torch.bfloat16)


def seconds_per_step(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


seconds_per_step(3)
print(seconds_per_step(steps), flush=True)
