"""Python jobs for the stand-in driver. The argument names one. A line on stdin ends its wait."""

import ctypes
import gc
import lzma
import multiprocessing
import os
import queue
import select
import subprocess
import sys
import threading
import time

FINISHES, HANGS = 0, 1


def step(name: bytes = b"forward", behaviour: int = FINISHES) -> None:
    driver, function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuModuleGetFunction(ctypes.byref(function), None, name)
    driver.cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, behaviour, None, None, None)
    driver.cuCtxSynchronize()


def kernel() -> None:
    step(b"exchange", HANGS)


def hostile_name() -> None:
    step(b"evil\x1b[2J\nname", HANGS)


def lock_order() -> None:
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(outer: threading.Lock, inner: threading.Lock) -> None:
        with outer:
            both.wait()
            with inner:
                pass

    threading.Thread(target=take, args=(second, first), daemon=True).start()
    take(first, second)


def lock_and_gil() -> None:
    mutex, taken = ctypes.create_string_buffer(64), threading.Event()

    def hold_mutex() -> None:
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
        taken.set()
        while True:
            time.sleep(0.01)

    threading.Thread(target=hold_mutex, daemon=True).start()
    taken.wait()
    # PyDLL keeps the GIL.
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def forked_lock() -> None:
    step()
    lock = threading.Lock()

    def load_batch() -> None:
        with lock:
            pass

    with lock:
        worker = multiprocessing.get_context("fork").Process(target=load_batch)
        worker.start()
    worker.join()


def idle() -> None:
    step()
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=lambda: requests.put(sys.stdin.readline())).start()
    requests.get()


def at_breakpoint() -> None:
    step()
    breakpoint()  # noqa: T100
    step()


def wait_for_build() -> None:
    """Only a user's hint makes this a wait."""
    step()
    compiler = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    sys.stdin.readline()
    compiler.kill()
    step()
    time.sleep(0.5)


def collecting() -> None:
    class Slow:
        def __del__(self) -> None:
            sys.stdin.readline()

    step()
    cycle: list[object] = [Slow()]
    cycle.append(cycle)
    del cycle
    gc.collect()


def write_core() -> None:
    """Plays the driver: dumps the core that the second argument names, and aborts."""
    path = os.environ["CUDA_COREDUMP_FILE"].replace("%h", os.uname().nodename).replace("%t", "1")
    with lzma.open(sys.argv[2]) as core, open(path.replace("%p", str(os.getpid())), "wb") as file:
        file.write(core.read())
    os.abort()


def dump_on_fault() -> None:
    step()
    write_core()


def dump_on_request() -> None:
    pipe = os.environ["CUDA_COREDUMP_PIPE"].replace("%p", str(os.getpid()))
    os.mkfifo(pipe)
    print(pipe, flush=True)
    threading.Thread(target=kernel).start()
    os.read(os.open(pipe, os.O_RDWR), 1)
    write_core()


def start_ranks() -> int | None:
    """As torchrun does. In the launcher itself, it gives no rank."""
    if "RANK" in os.environ:
        return int(os.environ["RANK"])
    ranked = [os.environ | {"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(4)]
    for rank in [subprocess.Popen([sys.executable, *sys.argv], env=env) for env in ranked]:
        rank.wait()
    return None


def sit() -> None:
    """Until the input ends. A rank that only read it would be waiting for a request."""
    input_ended = select.poll()
    input_ended.register(0)
    while not input_ended.poll(0):
        time.sleep(0.5)


def ranks() -> None:
    """Rank 2 never launches its kernel."""
    if (rank := start_ranks()) is None:
        return
    step()
    if rank == 2:
        sit()
    else:
        time.sleep(0.2)
        step(b"ncclDevKernel_AllReduce", HANGS)


def meet() -> None:
    """Only a user's hint makes this a wait."""
    sys.stdin.readline()


def absent_rank() -> None:
    if (rank := start_ranks()) is not None:
        step()
        sit() if rank == 2 else meet()


def serving_rank() -> None:
    if (rank := start_ranks()) is not None:
        step()
        idle() if rank == 0 else meet()


globals()[sys.argv[1]]()
print("done")
