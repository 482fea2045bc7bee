"""A worker for default_cost.py: `default_worker.py SECONDS [LOCK]`. It prints one line of JSON.

With LOCK its step is GPU-bound, and it has the GPU to itself while it holds that file's lock.
"""

import fcntl
import functools
import json
import os
import statistics
import sys

import torch
from switches import at_depth, call_sites, everything, median_added, take_turns, tensors, timed
from training import Training

WARM_UP_STEPS = 20
# The first step after a switch is not timed: the caches and the watcher are not as in a real run.
STEPS_IN_A_TURN = 4


def record_history(is_on: bool) -> None:
    torch.cuda.memory._record_memory_history("all" if is_on else None, max_entries=100_000)


def main() -> None:
    seconds, locks = float(sys.argv[1]), sys.argv[2:]
    training = Training(1024).start(32, 512) if locks else Training().start()
    timed(training.step, 3)
    switch = everything()
    for lock in locks:
        fcntl.flock(os.open(lock, os.O_CREAT), fcntl.LOCK_EX)
    timed(training.step, WARM_UP_STEPS - 3)

    def steps() -> float:
        training.step()
        if locks:
            torch.cuda.synchronize()
            return training.seconds_per_step(STEPS_IN_A_TURN - 1)
        return timed(training.step, STEPS_IN_A_TURN - 1)

    pairs = take_turns(steps, switch, seconds)
    recorded = WARM_UP_STEPS + STEPS_IN_A_TURN * len(pairs)
    without = statistics.mean(off for off, _ in pairs)
    figures = {
        "The step without gpuwhy, ms": without * 1e3,
        "Added to its mean, %": 100 * statistics.mean(on - off for off, on in pairs) / without,
        "Added to its median, %": 100 * median_added(pairs) / without,
    }
    for name, part in () if locks else (("tensors", tensors()), ("call sites", call_sites())):
        its = take_turns(steps, part, seconds / 3)
        figures[f"Of the median, {name}, %"] = 100 * median_added(its) / without
        recorded += 2 * STEPS_IN_A_TURN * len(its)
    empty = functools.partial(torch.empty, 1000, device="cuda")
    for depth in () if locks else (5, 50):
        turn = at_depth(depth, empty, 10_000)
        ours = median_added(take_turns(turn, switch, seconds / 8))
        switch(False)
        try:
            theirs = median_added(take_turns(turn, record_history, seconds / 24))
        finally:
            record_history(False)
            switch(True)
        figures |= {
            f"Added to a tensor {depth} frames deep, ns": ours * 1e9,
            f"The same by _record_memory_history at {depth}, ns": theirs * 1e9,
            f"Ratio at {depth}, %": 100 * ours / theirs,
        }
    print(json.dumps({"figures": figures, "pairs": pairs, "recorded_steps": recorded}))


if __name__ == "__main__":
    main()
