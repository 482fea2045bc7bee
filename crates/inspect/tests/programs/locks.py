"""Threads that wait for locks, and threads that only seem to. Runs on Python 3.6 and later."""

import multiprocessing
import os
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def start(name, target, *args):
    thread = threading.Thread(name=name, target=target, args=args)
    thread.start()
    return thread


def ready(text="ready"):
    print(text, flush=True)


def opposite(body, make):
    a, b, barrier = make(), make(), threading.Barrier(3)
    first = start("ab", body, a, b, barrier)
    start("ba", body, b, a, barrier)
    barrier.wait()
    ready()
    first.join()


def take(lock):
    with lock:
        pass


def with_both(first, second, barrier):
    for _ in range(1):
        with first:
            try:
                barrier.wait()
                take(second)
            finally:
                barrier.abort()


def acquire_both(first, second, barrier):
    first.acquire()
    barrier.wait()
    second.acquire()


def twice():
    lock = threading.Lock()
    with lock:
        ready()
        with lock:
            pass


def forked():
    lock, held = threading.Lock(), threading.Event()

    def hold():
        with lock:
            held.set()
            threading.Event().wait()

    start("holder", hold)
    held.wait()
    if os.fork() == 0:
        ready(os.getpid())
        take(lock)
    os.wait()


def former_holders():
    lock, done = threading.Lock(), threading.Semaphore(0)

    def left():
        with lock:
            pass
        done.release()
        os.read(0, 1)

    def released_by_condition():
        with lock:
            done.release()
            threading.Condition(lock).wait()

    for name, body in [("left", left), ("condition", released_by_condition)]:
        start(name, body)
        done.acquire()
    with lock:
        start("waiter", take, lock)
        ready()
        threading.Event().wait()


def resting():
    def on_condition(condition):
        with condition:
            condition.wait()

    held, shared = threading.Lock(), multiprocessing.get_context("fork").Lock()
    held.acquire()
    shared.acquire()
    start("condition", on_condition, threading.Condition())
    start("event", threading.Event().wait)
    start("queue", queue.Queue().get)
    start("simple queue", getattr(queue, "SimpleQueue", queue.Queue)().get)
    start("semaphore", threading.Semaphore(0).acquire)
    start("barrier", threading.Barrier(2).wait)
    start("shared lock", shared.acquire)
    start("timed", held.acquire, True, 3600)
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    sleeper = start("sleep", time.sleep, 3600)
    ready()
    sleeper.join(3600)


def exiting():
    start("worker", threading.Event().wait)
    ready()


CASES = {
    "with": lambda: opposite(with_both, threading.Lock),
    "acquire": lambda: opposite(acquire_both, threading.Lock),
    "rlock": lambda: opposite(acquire_both, threading.RLock),
}
CASES.get(sys.argv[1], globals().get(sys.argv[1]))()
