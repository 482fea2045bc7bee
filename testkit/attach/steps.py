"""Spends all its time in one synchronize. Arguments: the library, and the seconds of a step."""

import ctypes
import sys


def train() -> None:
    library, length = ctypes.CDLL(sys.argv[1]), int(sys.argv[2])
    print("ready", flush=True)
    for _step in range(10**9):
        library.cudaStreamSynchronize(length)


train()
