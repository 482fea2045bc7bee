"""A synthetic driver that answers a request for a dump: `dumper.py whole|half|nothing|deaf`."""

import os
import socket
import struct
import sys
import time
from pathlib import Path


def expand(variable: str) -> Path:
    values = {"%h": socket.gethostname(), "%p": os.getpid(), "%t": int(time.time())}
    path = os.environ[variable]
    for key, value in values.items():
        path = path.replace(key, str(value))
    return Path(path)


(mode,) = sys.argv[1:]
pipe = expand("CUDA_COREDUMP_PIPE")
os.mkfifo(pipe)
requests = None if mode == "deaf" else os.open(pipe, os.O_RDWR)
print("ready", flush=True)
if requests is not None:
    os.read(requests, 1)
    if mode == "nothing":
        sys.exit()
    header = struct.pack("<4s36xQ10xHH2x", b"\x7fELF", 64, 64, 2)
    expand("CUDA_COREDUMP_FILE").write_bytes(header + bytes(128 if mode == "whole" else 64))
sys.stdin.read()
