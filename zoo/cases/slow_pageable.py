"""Each batch is copied from pageable memory. The twin pins it, and does not wait."""

import timing
import torch

trainer = timing.Trainer()
batch = torch.zeros(trainer.inputs.shape, dtype=torch.bfloat16)
if timing.TWIN and timing.ON_GPU:
    batch = batch.pin_memory()


def step(_: int) -> None:
    trainer.inputs = batch.to(timing.DEVICE, non_blocking=timing.TWIN)  # mark: pageable
    trainer.step()


timing.measure(step)
