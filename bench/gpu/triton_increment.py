"""The Triton workload's kernel. Triton looks names up among a module's globals."""

import triton
import triton.language as tl


@triton.jit
def increment(values: tl.tensor) -> None:
    slots = values + tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(slots, tl.load(slots) + 1)
