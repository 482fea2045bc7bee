"""A training loop uploads a checkpoint to a store that takes the connection and never answers."""

import socket

import hang
import torch

store = socket.create_server(("127.0.0.1", 0))
model = torch.nn.Linear(1024, 1024, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())


def answer() -> None:
    store.accept()[0].sendall(b"OK")


def upload() -> bytes:
    connection = socket.create_connection(store.getsockname())
    if hang.TWIN:
        answer()
    else:
        hang.begin_deadlock(answer)
    return connection.recv(2)  # mark: upload


for _ in range(200):
    model(torch.rand(256, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
hang.finish(upload() == b"OK")
