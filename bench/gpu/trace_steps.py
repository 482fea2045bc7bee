"""Training steps in NVTX ranges: `trace_steps.py WIDTH BATCH LENGTH STEPS [profiled]`.

With `profiled`, it prints the kernels that torch.profiler gets of the range "measured".
"""

import contextlib
import json
import sys

import torch

width, batch_size, length, steps = map(int, sys.argv[1:5])
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 8).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batch = torch.randn(batch_size, length, width).to(torch.bfloat16)
phase = torch.cuda.nvtx.range


def train(name: str, count: int) -> None:
    with phase(name):
        for _ in range(count):
            with phase("forward"):
                loss = model(batch.cuda()).square().mean()
            with phase("backward"):
                loss.backward()
            with phase("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
        torch.cuda.synchronize()


train("warm-up", min(steps, 3))
profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
with profiler if "profiled" in sys.argv else contextlib.nullcontext():
    train("measured", steps)
if "profiled" in sys.argv:
    events = [e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    times = [e.device_time for e in events if not e.name.startswith(("Memcpy", "Memset"))]
    print(json.dumps({"kernels": len(times), "kernel_ns": 1000 * sum(times)}))
