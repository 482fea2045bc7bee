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


def intricate():
    entered = threading.Event()

    class Slow:
        def __init__(self, waits):
            if waits:
                entered.set()
                os.read(0, 1)

    def generator():
        for turn in range(100):
            yield Slow(
                turn == 99,
            )

    source = "def f_\u4e16(g):" + "\n" * 300 + "    return list(" + "\n" * 200 + "g())"
    scope = {}
    exec(source, scope)
    thread = threading.Thread(name="intricate", target=scope["f_\u4e16"], args=(generator,))
    thread.start()
    entered.wait()
    while True:
        frame, places = sys._current_frames()[thread.ident], []
        is_reading = (
            frame.f_code is Slow.__init__.__code__
            and frame.f_lineno == frame.f_code.co_firstlineno + 3
        )
        while frame:
            places.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
            frame = frame.f_back
        if is_reading:
            return os.write(1, " ".join(places).encode() + b"\n")


globals()[sys.argv[1]]()
