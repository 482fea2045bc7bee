"""What the Python cases share: the lines that the runner reads, and the timers that end a hang."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable

TWIN = "--twin" in sys.argv
SECONDS = float(os.environ.get("ZOO_HANG_SECONDS", "20"))


def announce() -> None:
    """Tell the runner that the hang, fault or silence begins."""
    print(f"zoo: start {time.time():.3f} pid {os.getpid()}", flush=True)


def begin(release: Callable[[], object]) -> None:
    """Call `release` from a thread after SECONDS, or once the runner writes to $ZOO_RELEASE."""

    def timer() -> None:
        path = os.environ.get("ZOO_RELEASE")
        select.select([os.open(path, os.O_RDWR)] if path else [], [], [], SECONDS)
        release()

    announce()
    threading.Thread(target=timer, daemon=True).start()


def begin_deadlock(release: Callable[[], object]) -> None:
    """Call `release` from a signal handler: a timer thread would look like a way out."""
    signal.signal(signal.SIGALRM, lambda *_: release())
    signal.setitimer(signal.ITIMER_REAL, SECONDS)
    announce()


def finish(right: bool) -> None:
    # A real job goes on after a hang, so give the watcher time to see it resume, or run.
    time.sleep(1)
    print("zoo: right result" if right else "zoo: wrong result", flush=True)
    sys.exit(0 if right else 1)
