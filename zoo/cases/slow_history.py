"""From step 12, each step goes through a history that keeps growing. The twin keeps a window."""

import timing
import torch

trainer = timing.Trainer()
weights = torch.zeros(timing.WIDTH, timing.WIDTH, dtype=torch.bfloat16, device=timing.DEVICE)
scores = torch.empty_like(trainer.inputs)


def step(number: int) -> None:
    loss = trainer.step()
    for _ in range(1 if timing.TWIN else max(1, (number - 12) // 2)):
        torch.mm(trainer.inputs, weights, out=scores)  # mark: history
    loss.item()


timing.measure(step, steps=48, phases=True)
