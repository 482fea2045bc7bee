"""The processor time and memory that some processes take."""

import contextlib
import re
import time
from pathlib import Path


def family(pid: int) -> list[int]:
    """A process, and then its descendants."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += [member for c in children.read_text().split() for member in family(int(c))]
    return found


class Footprint:
    """From its making until it is printed."""

    def __init__(self, pids: list[int]) -> None:
        self.pids = pids
        self.start, self.cpu_at_start = time.monotonic(), self.cpu_seconds()

    def cpu_seconds(self) -> float:
        # Linux's clock of a whole process, as clock_getcpuclockid gives it.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)

    def mib(self, file: str, field: str) -> float:
        texts = (Path(f"/proc/{pid}/{file}").read_text() for pid in self.pids)
        return sum(int(re.findall(rf"{field}:\s*(\d+)", text)[0]) for text in texts) / 1024

    def __str__(self) -> str:
        seconds = time.monotonic() - self.start
        return (
            f"{(self.cpu_seconds() - self.cpu_at_start) / seconds:.2%} of a core over"
            f" {seconds:.0f} s in {len(self.pids)} processes; {self.mib('status', 'RssAnon'):.1f}"
            f" MiB private, {self.mib('smaps_rollup', 'Pss'):.1f} MiB proportional,"
            f" {self.mib('status', 'VmRSS'):.1f} MiB as the sum of resident sets and"
            f" {self.mib('status', 'VmHWM'):.1f} MiB as that of their peaks"
        )
