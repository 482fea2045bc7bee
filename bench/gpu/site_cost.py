"""What call sites add on the real driver: `gpuwhy run -- python3 site_cost.py`.

Processes differ by more than that. So one process turns them on and off, by writing to the black
box's own switch, and the figures are the differences within pairs of neighbouring turns.
"""

import argparse
import ctypes
import random
import statistics
import subprocess
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

LAUNCHES = 200


def find_switch() -> ctypes.c_bool:
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    ours = [fields for fields in maps if "libgpuwhy-blackbox" in fields[-1]]
    if not ours:
        raise SystemExit("run this under `gpuwhy run`")
    symbols = subprocess.check_output(["nm", "-C", ours[0][-1]], text=True).splitlines()
    offset = next(line.split()[0] for line in symbols if "sites::OFF" in line)
    return ctypes.c_bool.from_address(int(ours[0][0].split("-")[0], 16) + int(offset, 16))


def compare(turn: Callable[[], float], seconds: float) -> tuple[float, float, float]:
    """The median without sites; the median that they add, and half of its 95% interval."""
    is_off, order, pairs = find_switch(), random.Random(0), []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pair = {}
        for off in order.sample([False, True], 2):
            is_off.value = off
            pair[off] = turn()
        pairs.append(pair)
    is_off.value = False
    added = sorted(pair[False] - pair[True] for pair in pairs)
    middle, reach = len(added) // 2, int(0.98 * len(added) ** 0.5)
    without = statistics.median(pair[True] for pair in pairs)
    return without, added[middle], (added[middle + reach] - added[middle - reach]) / 2


def timed(work: Callable[[], object], times: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def at_depth(depth: int, work: Callable[[], object]) -> float:
    """Time it with that many frames beneath it, each of another function."""
    call: Callable[[], float] = lambda: timed(work, LAUNCHES)  # noqa: E731
    for index in range(depth - len(traceback.extract_stack()) - 2):
        call = eval(compile("lambda: inner()", f"layer{index}.py", "eval"), {"inner": call})
    return call()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for the step")
    seconds = parser.parse_args().seconds
    layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 8).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    batch = torch.randn(4, 64, 256, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    timed(step, 20)
    without, added, reach = compare(lambda: at_depth(50, batch.neg_), seconds / 5)
    print(
        f"A launch 50 frames deep: {without * 1e9:.0f} ns, + {added * 1e9:.0f} ± {reach * 1e9:.0f}"
    )
    without, added, reach = compare(lambda: timed(step, 1), seconds)
    print(f"The step: {without * 1e3:.2f} ms, + {added / without:.2%} ± {reach / without:.2%}")
    gather = torch._C._profiler.gather_traceback
    peer = at_depth(50, lambda: gather(True, False, False))
    print(f"The Flight Recorder's own traceback, as deep: {peer * 1e9:.0f} ns")


if __name__ == "__main__":
    main()
