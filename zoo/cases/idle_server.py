"""Healthy: a model server gets no request for a long time."""

import socket
import threading

import hang
import torch

model = torch.nn.Linear(4, 1, device="cuda")


def answer(request: bytes) -> float:
    return float(model(torch.tensor(list(request), dtype=torch.float32, device="cuda")).item())


expected = answer(b"ping")
server, client = socket.socketpair()
threading.Timer(hang.SECONDS, client.sendall, [b"ping"]).start()
hang.announce()
hang.finish(answer(server.recv(4)) == expected)
