"""Warm worker processes that take turns, so that the host's drift hits every method alike."""

import contextlib
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

REPLY_SECONDS = 90
RESAMPLES = 2000


class WorkerError(Exception):
    """A worker ended or did not answer."""


class Worker:
    """Gets a count through one named pipe, and answers with seconds per unit through another.

    The pipes are named because nsys does not start its program as its own child.
    """

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.log = folder / f"{name}.log"
        self._pipes = [folder / f"{name}.requests", folder / f"{name}.replies"]
        for pipe in self._pipes:
            os.mkfifo(pipe)
        self._requests, self._replies = (os.open(pipe, os.O_RDWR) for pipe in self._pipes)
        self.units = 0
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, self._pipes)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def ask(self, units: int) -> None:
        self.units += units
        os.write(self._requests, f"{units}\n".encode())

    def reply(self) -> float:
        deadline = time.monotonic() + REPLY_SECONDS
        while not select.select([self._replies], [], [], 0.5)[0]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise WorkerError(f"no answer from a worker; see {self.log}")
        return float(os.read(self._replies, 64))

    def run(self, units: int) -> float:
        self.ask(units)
        return self.reply()

    def stop(self) -> None:
        self.ask(0)
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        os.close(self._requests)
        os.close(self._replies)
        for pipe in self._pipes:
            pipe.unlink()


@contextlib.contextmanager
def warm_workers(
    commands: dict[str, list[str]], folder: Path, units: int
) -> Iterator[dict[str, Worker]]:
    """Start and warm up all workers at once. A peer that does not start is left out."""
    with contextlib.ExitStack() as stack:
        workers = {}
        for name, command in commands.items():
            workers[name] = Worker(name, command, folder)
            stack.callback(workers[name].stop)
            workers[name].ask(units)
        for name in commands:
            try:
                workers[name].reply()
            except WorkerError as error:
                if name in ("nothing", "gpuwhy"):
                    raise
                print(f"{name} is left out: {error}", file=sys.stderr)
                del workers[name]
        yield workers


def take_turns(workers: dict[str, Worker], units: int, seconds: float) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in workers}
    order = random.Random(0)
    deadline = time.monotonic() + seconds
    while True:
        for name in order.sample(list(workers), len(workers)):
            samples[name].append(workers[name].run(units))
        if time.monotonic() > deadline:
            return samples


def median_with_interval(values: list[float]) -> tuple[float, float, float]:
    """The median and its 95% bootstrap interval."""
    resample = random.Random(0).choices
    medians = [statistics.median(resample(values, k=len(values))) for _ in range(RESAMPLES)]
    cuts = statistics.quantiles(medians, n=40)
    return statistics.median(values), cuts[0], cuts[-1]


def print_table(samples: dict[str, list[float]], unit: str, per_second: float) -> None:
    """Compare each method with `nothing` round by round."""
    base = samples["nothing"]
    print(f"| Method | Median, {unit} | Added, {unit} (95% interval) | Ratio (95% interval) |")
    print("|---|---|---|---|")
    for name, values in samples.items():
        pairs = list(zip(values, base, strict=True))
        added = median_with_interval([(value - alone) * per_second for value, alone in pairs])
        ratio = median_with_interval([value / alone for value, alone in pairs])
        cells = ["{:.3f} ({:.3f} to {:.3f})".format(*figures) for figures in (added, ratio)]
        median = statistics.median(values) * per_second
        print(f"| {name} | {median:.3f} | {' | '.join(['', ''] if name == 'nothing' else cells)} |")
    print(f"\n{len(base)} rounds. The control is a second process with nothing attached.")
