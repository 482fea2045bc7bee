"""A Triton kernel that waits until the host publishes a value through pinned memory."""

import hang
import torch
import triton
import triton.language as tl


@triton.jit
def receive_value(ready: tl.tensor, out: tl.tensor) -> None:
    while tl.load(ready, volatile=True) == 0:  # mark: spin
        pass
    tl.store(out + tl.arange(0, 128), tl.load(ready, volatile=True))


class Inbox:
    def __init__(self) -> None:
        self.ready = torch.ones(1, dtype=torch.int32).pin_memory()
        self.out = torch.zeros(128, dtype=torch.int32, device="cuda")
        # Compile and load the kernel now, so that the hang starts when it is announced.
        receive_value[(1,)](self.ready, self.out)
        torch.cuda.synchronize()

    def receive(self) -> None:
        """Launch the kernel. Only the twin remembers to publish the value."""
        self.ready.zero_()
        receive_value[(1,)](self.ready, self.out)
        if hang.TWIN:
            self.publish()
        else:
            hang.begin(self.publish)

    def publish(self) -> None:
        self.ready.fill_(3)

    def received(self) -> bool:
        return bool(self.out.cpu().eq(3).all())
