"""A parent joins its workers before it reads their results, which do not fit the queue's pipe."""

import multiprocessing
import time

import hang
import torch

context = multiprocessing.get_context("fork")
results = context.Queue()


def embed() -> None:
    model = torch.nn.Linear(256, 128, device="cuda")
    with torch.no_grad():
        for _ in range(100):
            time.sleep(0.02)
            vectors = model(torch.randn(2048, 256, device="cuda")).cpu().numpy()
    results.put(vectors)


workers = [context.Process(target=embed, daemon=True) for _ in range(2)]
for worker in workers:
    worker.start()
parts: list[object] = []


def collect() -> None:
    parts.extend(results.get() for _ in workers)


while results.empty():
    workers[0].join(0.1)
if hang.TWIN:
    collect()
else:
    hang.begin_deadlock(collect)
for worker in workers:
    worker.join()  # mark: join
hang.finish(len(parts) == 2)
