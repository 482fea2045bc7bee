"""Each step gives the allocator's cache back to the driver. The twin keeps it."""

import timing
import torch

trainer = timing.Trainer()


def step(_: int) -> None:
    trainer.step().item()
    if not timing.TWIN:
        torch.cuda.empty_cache()  # mark: allocation


timing.measure(step)
