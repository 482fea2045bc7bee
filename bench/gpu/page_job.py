"""A training loop with a Triton kernel and two usual mistakes, for the README's picture."""

import torch
import triton
import triton.language as tl
from torch.cuda import nvtx


@triton.jit
def add_noise(values: tl.tensor, seed: tl.int32) -> None:
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    noise = tl.zeros([1024], tl.float32)
    for octave in range(256):
        wave = tl.sin(index.to(tl.float32) * 1e-6 * (octave + seed))
        noise += wave / (octave + 1)
    tl.store(values + index, tl.load(values + index) + 0.01 * noise)


layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
dataset = torch.randn(4, 16, 512, 1024)


def train_step(number: int) -> float:
    with nvtx.range("load"):
        batch = dataset[number % len(dataset)].cuda()
        add_noise[(batch.numel() // 1024,)](batch, number + 2)
    with nvtx.range("forward"):
        loss = model(batch.bfloat16()).square().mean()
    with nvtx.range("backward"):
        loss.backward()
    with nvtx.range("optimizer"):
        optimizer.step()
        optimizer.zero_grad()
    return float(loss.item())


for number in range(120):
    with nvtx.range("step"):
        train_step(number)
