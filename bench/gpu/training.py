"""The training step that the benchmarks time: launch-bound when narrow, GPU-bound when wide."""

import time

import torch


class Training:
    """An 8-layer TransformerEncoder with AdamW in bf16. It uses no GPU until it is started."""

    def __init__(self, width: int = 256) -> None:
        layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        self.width = width
        self.model = torch.nn.TransformerEncoder(layer, 8).to(torch.bfloat16)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def start(self, batch: int = 4, length: int = 64) -> "Training":
        self.model.cuda()
        self.batch = torch.randn(batch, length, self.width, device="cuda", dtype=torch.bfloat16)
        return self

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.model(self.batch).square().mean().backward()
        self.optimizer.step()

    def seconds_per_step(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps
