"""A small model for the cases that train."""

import torch

WIDTH = 64


class Trainer:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Linear(WIDTH, WIDTH, device="cuda")
        self.losses: list[float] = []

    def step(self, batch: torch.Tensor | None = None) -> None:
        inputs = torch.ones(8, WIDTH) if batch is None else batch
        loss = self.model(inputs.cuda()).square().mean()
        self.model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter -= 0.05 * parameter.grad
        self.losses.append(loss.item())

    def learned(self) -> bool:
        return self.losses[-1] < self.losses[0]
