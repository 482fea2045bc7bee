"""Counts the GPU work of PyTorch's forward and backward passes: `python phases.py`."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

library = ctypes.CDLL(str(Path(__file__).resolve().parent.parent / "lib/libcupti_collector.so"))
# Room for a CuptiCollector, which has 2,336 bytes.
collector = (ctypes.c_uint64 * 292)()


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    library.cupti_collector_phase_begin(collector, name.encode())
    try:
        yield
    finally:
        library.cupti_collector_phase_end(collector)


if library.cupti_collector_init(collector) != 0:
    sys.exit(1)
model = torch.nn.Linear(1024, 1024, device="cuda")
with phase("step"):
    with phase("forward"):
        loss = model(torch.randn(64, 1024, device="cuda")).square().mean()
    with phase("backward"):
        loss.backward()
    torch.cuda.synchronize()
library.cupti_collector_print(collector)
library.cupti_collector_write_json(collector, b"phases.json")
library.cupti_collector_destroy(collector)
