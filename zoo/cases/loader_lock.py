"""A data loader forks while another thread holds a lock. The worker's copy stays locked."""

import os
import threading

import hang
import torch
from model import WIDTH, Trainer


class Shards:
    def __init__(self) -> None:
        self.index_lock = threading.Lock()

    def __len__(self) -> int:
        return 32

    def __getitem__(self, index: int) -> torch.Tensor:
        with self.index_lock:  # mark: lock
            return torch.ones(WIDTH)

    def refresh_index(self, started: threading.Event, finished: threading.Event) -> None:
        with self.index_lock:
            started.set()
            finished.wait()

    def renew_lock(self) -> None:
        self.index_lock = threading.Lock()


def start_worker(_worker: int) -> None:
    if not hang.TWIN:
        hang.begin_deadlock(shards.index_lock.release)


shards = Shards()
if hang.TWIN:
    os.register_at_fork(after_in_child=shards.renew_lock)
loader = torch.utils.data.DataLoader(
    shards, batch_size=8, num_workers=1, multiprocessing_context="fork", worker_init_fn=start_worker
)
trainer = Trainer()
trainer.step()

started, finished = threading.Event(), threading.Event()
threading.Thread(target=shards.refresh_index, args=(started, finished)).start()
started.wait()
batches = iter(loader)
finished.set()

for batch in batches:  # mark: loop
    trainer.step(batch)
hang.finish(trainer.learned() and len(trainer.losses) == 5)
