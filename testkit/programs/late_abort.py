"""Plays the driver at a fault with dumps armed: the wait succeeds, and the abort comes later.

Its arguments are `armed_driver.c`, a library by the name of the dump's writer, and a core. Without
the last two there is no fault: the job's own kernels fill the GPU.
"""

import ctypes
import lzma
import os
import sys
import threading
import time

driver = ctypes.CDLL(sys.argv[1])


def dump() -> None:
    time.sleep(0.05)
    ctypes.CDLL(sys.argv[2])
    time.sleep(2)
    path = os.environ["CUDA_COREDUMP_FILE"].replace("%h", os.uname().nodename).replace("%t", "1")
    with lzma.open(sys.argv[3]) as core, open(path.replace("%p", str(os.getpid())), "wb") as file:
        file.write(core.read())
    os.abort()


def read_loss() -> None:
    driver.cuCtxSynchronize()


driver.cuCtxSynchronize()
driver.stop()
if len(sys.argv) > 2:
    threading.Thread(target=dump).start()
for _ in range(1000):
    read_loss()
print("went on in mode", driver.capture_mode(), flush=True)
