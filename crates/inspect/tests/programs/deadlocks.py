"""Jobs that are deadlocked, but not on a thread's lock. Runs on Python 3.6 and later."""

import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor


def unread_pipe():
    child = subprocess.Popen(["head", "-c", "10000000", "/dev/zero"], stdout=subprocess.PIPE)
    child.wait()


def put(queue):
    queue.put(b"x" * 10**7)


def joined_before_read():
    queue = multiprocessing.Queue()
    worker = multiprocessing.Process(target=put, args=(queue,))
    worker.start()
    worker.join()


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def killed_in_pool():
    with multiprocessing.Pool(2) as pool:
        pool.map(die, [1])


def nested_future():
    pool = ThreadPoolExecutor(1)
    pool.submit(lambda: pool.submit(int).result()).result()


def unset_event():
    threading.Event().wait()


def own_flock():
    first, path = tempfile.mkstemp(dir=os.environ["SCRATCH"])
    fcntl.flock(first, fcntl.LOCK_EX)
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)


def take_both(first, second, barrier):
    with first:
        barrier.wait()
        with second:
            pass


def shared_locks():
    a, b, barrier = multiprocessing.Lock(), multiprocessing.RLock(), multiprocessing.Barrier(2)
    multiprocessing.Process(target=take_both, args=(b, a, barrier)).start()
    take_both(a, b, barrier)


def holder_elsewhere():
    global STATE
    STATE = {"locks": [multiprocessing.Lock()]}
    STATE["locks"][0].acquire()
    multiprocessing.Process(target=wait_for, args=tuple(STATE["locks"])).start()
    os.read(0, 1)


def wait_for(lock):
    lock.acquire()


def full_shared_queue():
    queue = multiprocessing.Queue(1)
    queue.put(1)
    queue.put(2)


if __name__ == "__main__":
    print("ready", flush=True)
    globals()[sys.argv[1]]()
