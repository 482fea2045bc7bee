"""Plays the driver at a fault with dumps armed: the wait succeeds, and the abort comes later.

Its arguments are a library by the name of the dump's writer, and a core. Without them, the event
thread only runs a long host callback.
"""

import ctypes
import lzma
import os
import select
import sys
import threading
import time

PR_SET_NAME = 15
driver, named, woken = ctypes.CDLL("libcuda.so.1"), threading.Event(), threading.Event()
events, raise_event = os.pipe()


def event_thread() -> None:
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"cuda-EvtHandlr")
    named.set()
    poller = select.poll()
    poller.register(events)
    poller.poll()
    if len(sys.argv) == 1:
        woken.set()
        threading.Event().wait()
    ctypes.CDLL(sys.argv[1])
    woken.set()
    time.sleep(2)
    path = os.environ["CUDA_COREDUMP_FILE"].replace("%h", os.uname().nodename).replace("%t", "1")
    with lzma.open(sys.argv[2]) as core, open(path.replace("%p", str(os.getpid())), "wb") as file:
        file.write(core.read())
    os.abort()


def read_loss() -> None:
    driver.cuCtxSynchronize()


threading.Thread(target=event_thread, daemon=True).start()
named.wait()
driver.cuCtxSynchronize()
os.write(raise_event, b"!")
woken.wait()
read_loss()
print("went on", flush=True)
