"""A schedule's value is a constexpr, so Triton compiles for each. The twin passes it as a value."""

import timing
import torch
import triton
import triton.language as tl


@triton.jit
def scale(values: tl.tensor, factor: tl.float32, constant: tl.constexpr) -> None:
    slots = values + tl.arange(0, 1024)
    tl.store(slots, tl.load(slots) * factor * constant)


trainer = timing.Trainer(timing.LONG_STEP)
values = torch.ones(1024, device=timing.DEVICE)


def step(number: int) -> None:
    rate = 0.9 ** (number // 6)
    factor, constant = (rate, 1.0) if timing.TWIN else (1.0, rate)
    scale[(1,)](values, factor, constant)  # mark: compiles
    trainer.step().item()


timing.measure(step, phases=True)
