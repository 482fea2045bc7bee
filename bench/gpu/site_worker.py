"""What call sites add on the real driver: a worker for site_cost.py, which prints one line of JSON.

Processes differ by more than that. So one process turns them on and off, by writing to the black
box's own switch, and the figures are the differences within pairs of neighbouring turns.
"""

import ctypes
import json
import random
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from training import Training

LAUNCHES = 200


def find_switch() -> ctypes.c_bool:
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    ours = [fields for fields in maps if "libgpuwhy-blackbox" in fields[-1]]
    if not ours:
        raise SystemExit("run this under `gpuwhy run`")
    symbols = subprocess.check_output(["nm", "-C", ours[0][-1]], text=True).splitlines()
    offset = next(line.split()[0] for line in symbols if "sites::OFF" in line)
    return ctypes.c_bool.from_address(int(ours[0][0].split("-")[0], 16) + int(offset, 16))


def compare(turn: Callable[[], float], seconds: float) -> tuple[float, float]:
    """The median without sites, and the median that they add."""
    is_off, order, pairs = find_switch(), random.Random(0), []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pair = {}
        for off in order.sample([False, True], 2):
            is_off.value = off
            pair[off] = turn()
        pairs.append(pair)
    is_off.value = False
    added = statistics.median(pair[False] - pair[True] for pair in pairs)
    return statistics.median(pair[True] for pair in pairs), added


def timed(work: Callable[[], object], times: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - start) / times


def at_depth(depth: int, work: Callable[[], object]) -> Callable[[], float]:
    """A turn that times it with that many frames beneath it, each of another function."""
    call: Callable[[], float] = lambda: timed(work, LAUNCHES)  # noqa: E731
    for index in range(depth - len(traceback.extract_stack()) - 2):
        call = eval(compile("lambda: inner()", f"layer{index}.py", "eval"), {"inner": call})
    return call


def main() -> None:
    seconds = float(sys.argv[1])
    training = Training().start()
    timed(training.step, 20)
    gather = torch._C._profiler.gather_traceback
    without, added = compare(lambda: timed(training.step, 1), seconds)
    figures = {"The step without sites, ms": without * 1e3, "Added to it, %": 100 * added / without}
    for depth in (10, 50):
        added = compare(at_depth(depth, training.batch.neg_), seconds / 8)[1]
        figures[f"Added to a launch {depth} frames deep, ns"] = added * 1e9
    peer = at_depth(50, lambda: gather(True, False, False))()
    print(json.dumps(figures | {"The Flight Recorder's traceback of 50, ns": peer * 1e9}))


if __name__ == "__main__":
    main()
