"""An interpreter that reads, computes or collects garbage. Runs on Python 3.6 and later."""

import gc
import os
import sys
import threading
import time


def reading():
    print("ready", flush=True)
    os.read(0, 1)


def hogging():
    def compete():
        while True:
            time.sleep(0.001)

    threading.Thread(name="waiter", target=compete).start()
    print("ready", flush=True)
    sum(range(1 << 60))


def collecting():
    threading.Thread(name="idle", target=threading.Event().wait).start()
    _heap = [[] for _ in range(300000)]
    print("ready", flush=True)
    while True:
        gc.collect()


def moving():
    def descend(depth):
        return descend(depth - 1) if depth else time.sleep(0.001)

    print("ready", flush=True)
    while True:
        for depth in range(200):
            descend(depth)


globals()[sys.argv[1]]()
