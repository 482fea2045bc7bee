"""Healthy: a GPU-bound loop with loader workers."""

import time

import hang
import torch
from torch.utils.data import DataLoader, TensorDataset


def train() -> None:
    samples = TensorDataset(torch.randn(4096, 256))
    loader = DataLoader(samples, 512, num_workers=2, pin_memory=True)
    wide = [torch.nn.Linear(8192, 8192) for _ in range(6)]
    model = torch.nn.Sequential(torch.nn.Linear(256, 8192), *wide).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    hang.announce()
    until, loss = time.monotonic() + hang.SECONDS, 0.0
    while time.monotonic() < until:
        for (batch,) in loader:
            error = model(batch.cuda(non_blocking=True).repeat(8, 1)).square().mean()
            error.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss = error.item()
    hang.finish(loss > 0)


if __name__ == "__main__":
    train()
