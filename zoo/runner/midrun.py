"""Takes snapshots of a job while it runs, since one that has ended tests no rule about stalls."""

import contextlib
import json
import re
import socket
import threading
from pathlib import Path
from typing import Any

Snapshot = dict[str, Any]
ADDRESS = re.compile(rb"(?:^|\0)GPUWHY_WATCHER=[^:\0]*:([^\0]*)")


class Snapshots:
    """Asks the job's watchers as `gpuwhy attach` does, and keeps the answer that shows most."""

    def __init__(self, launcher: int) -> None:
        self.best: Snapshot | None = None
        self._launcher, self._is_over = launcher, threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> None:
        self._is_over.set()

    def _follow(self) -> None:
        while not self._is_over.wait(0.3):
            with contextlib.suppress(OSError, ValueError):
                parts = [_ask(address) for address in sorted(_addresses(self._launcher))]
                if parts and _worth(whole := _merge(parts)) >= _worth(self.best):
                    self.best = whole if _worth(whole)[0] else None


def _addresses(pid: int) -> set[bytes]:
    found = set(ADDRESS.findall(Path(f"/proc/{pid}/environ").read_bytes()))
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return found or {address for child in children for address in _addresses(int(child))}


def _ask(address: bytes) -> Snapshot:
    with socket.socket(socket.AF_UNIX) as watcher:
        watcher.settimeout(20)
        watcher.connect(b"\0gpuwhy-" + address + b"-snapshot")
        answer: Snapshot = json.load(watcher.makefile("rb"))
    return answer


def _merge(parts: list[Snapshot]) -> Snapshot:
    return parts[0] | {
        key: [x for part in parts for x in part[key]] for key in ("processes", "watchers")
    }


def _worth(snapshot: Snapshot | None) -> tuple[int, int, int]:
    """Its live GPU processes, those that have launched work, and their open calls."""
    processes = snapshot["processes"] if snapshot else []
    live = [one["activity"] for one in processes if one["activity"] and one["host"]["threads"]]
    launched = [one for one in live if one["last_launch"]]
    return len(live), len(launched), sum(len(one["waits"]) for one in launched)
