"""Each step gives the allocator's cache back to the driver. The twin keeps it."""

import timing
import torch

trainer = timing.Trainer(timing.LONG_STEP)


def step(_: int) -> None:
    # As a deep model's activations do, each takes a block of its own from the driver.
    buffers = [torch.empty_like(trainer.inputs[:1536]) for _ in range(64)]
    trainer.step().item()
    buffers.clear()
    if not timing.TWIN:
        torch.cuda.empty_cache()  # mark: allocation


timing.measure(step)
