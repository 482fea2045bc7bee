"""A job that profiles before it hangs, or after: `profiled_hang.py before|after PROFILER`.

A debugger that attaches once a profiler has started CUPTI kills the job.
"""

import sys
import tempfile
from pathlib import Path

import hang
import torch
from inbox import Inbox

LAUNCHES = 20


def work() -> None:
    for _ in range(LAUNCHES):
        values.add_(1)
    torch.cuda.synchronize()


def profile_with_torch(folder: Path) -> bool:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
    kernels = sum("elementwise_kernel" in event.name for event in profiler.events())
    print(f"torch.profiler saw {kernels} of {LAUNCHES} kernels")
    return kernels == LAUNCHES


def profile_with_jax(folder: Path) -> bool:
    import jax

    array = jax.numpy.ones(1024)
    with jax.profiler.trace(str(folder)):
        (array + 1).block_until_ready()
    return any(folder.rglob("*.xplane.pb"))


def profile_with_proton(folder: Path) -> bool:
    import triton.profiler as proton

    proton.start(str(folder / "profile"))
    work()
    proton.finalize()
    return any(folder.iterdir())


def profile(name: str) -> bool:
    profilers = {
        "torch": profile_with_torch,
        "jax": profile_with_jax,
        "proton": profile_with_proton,
    }
    with tempfile.TemporaryDirectory() as folder:
        return profilers[name](Path(folder))


when, profiler_name = sys.argv[1:3]
values = torch.zeros(1024, device="cuda")
work()
inbox = Inbox()

profiled = when == "before" and profile(profiler_name)
inbox.receive()
torch.cuda.synchronize()
if when == "after":
    profiled = profile(profiler_name)
hang.finish(profiled and inbox.received())
