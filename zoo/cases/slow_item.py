"""Each step reads its loss, so the GPU idles while the next is prepared. The twin does not."""

import timing

trainer = timing.Trainer()
total = 0.0


def step(_: int) -> None:
    global total
    timing.work_on_the_host(0.010)
    loss = trainer.step()
    total += loss if timing.TWIN else loss.item()  # mark: item


timing.measure(step)
