"""Two threads take the same two locks in opposite order."""

import contextlib
import threading
import time

import hang
from model import Trainer

weights_lock, metrics_lock = threading.Lock(), threading.Lock()
reported: list[float] = []


def train() -> None:
    # The deadlock is ended by releasing this lock from outside, so releasing it again fails.
    with contextlib.suppress(RuntimeError), weights_lock:
        time.sleep(0.3)
        with metrics_lock:  # mark: train
            trainer.step()


def report_metrics() -> None:
    first, second = (weights_lock, metrics_lock) if hang.TWIN else (metrics_lock, weights_lock)
    with first:
        time.sleep(0.3)
        with second:  # mark: report
            reported.append(trainer.model.weight.norm().item())


trainer = Trainer()
trainer.step()
threads = [threading.Thread(target=train), threading.Thread(target=report_metrics)]
for thread in threads:
    thread.start()
if not hang.TWIN:
    hang.begin_deadlock(weights_lock.release)
for thread in threads:
    thread.join()
hang.finish(trainer.learned() and len(reported) == 1)
