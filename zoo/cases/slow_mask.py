"""Boolean indexing must tell the host how many it took. The twin uses torch.where."""

import timing
import torch

trainer = timing.Trainer()
errors = torch.randn(1 << 16, device=timing.DEVICE)
total = torch.zeros((), device=timing.DEVICE)


def step(_: int) -> None:
    timing.work_on_the_host(0.010)
    trainer.step()
    if timing.TWIN:
        total.add_(torch.where(errors > 0, errors, 0).sum())
    else:
        total.add_(errors[errors > 0].sum())  # mark: mask


timing.measure(step, phases=True)
