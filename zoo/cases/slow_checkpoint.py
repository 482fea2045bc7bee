"""Healthy: training stops again and again for a checkpoint that takes $ZOO_HANG_SECONDS."""

import io
import os
import tempfile
import time

import hang
import torch
from model import Trainer

CHUNKS = 20


def save_checkpoint(trainer: Trainer) -> bool:
    buffer = io.BytesIO()
    torch.save(trainer.model.state_dict(), buffer)
    data = buffer.getvalue()
    size = len(data) // CHUNKS + 1
    with tempfile.TemporaryFile(buffering=0) as file:
        for start in range(0, len(data), size):
            file.write(data[start : start + size])
            os.fsync(file.fileno())
            time.sleep(hang.SECONDS / CHUNKS)  # A slow file server.
        return file.tell() == len(data)


trainer = Trainer()
saved = 0
for _epoch in range(3):
    for _step in range(5):
        trainer.step()
    saved += save_checkpoint(trainer)
hang.finish(trainer.learned() and saved == 3)
