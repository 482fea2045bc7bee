"""A job that is refused its context must be told whether the GPU was full or only crowded."""

import argparse
import contextlib
import os
import subprocess
import sys

from harness import Bench

# Makes a context and prints the result. With `hold` it stays, and with `fill` it takes all memory.
JOB = """
import ctypes, sys, time
driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
error = driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0)
if "fill" in sys.argv:
    driver.cuCtxSetCurrent(handle)
    for size in (1 << 33, 1 << 27):
        while not driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(size)):
            pass
print(error, flush=True)
sys.stdin.read() if "hold" in sys.argv else time.sleep(2)
sys.exit(error)
"""
PROGRAM = [sys.executable, "-S", "-c", JOB]
MOST_HOLDERS = 64


def is_refused(holders: contextlib.ExitStack, *words: str) -> bool:
    pipe = subprocess.PIPE
    holder = subprocess.Popen([*PROGRAM, "hold", *words], stdin=pipe, stdout=pipe)
    holders.enter_context(holder)
    assert holder.stdout
    return int(holder.stdout.readline()) != 0


def says(bench: Bench, name: str, words: str) -> bool:
    done = subprocess.run([*bench.under_gpuwhy(name), *PROGRAM], capture_output=True, text=True)
    is_right = words in " ".join(done.stderr.split())
    print(f"{done.stderr}\n{'pass' if is_right else 'FAIL'}  {name}", flush=True)
    return is_right


def main() -> int:
    bench = Bench("contexts", argparse.ArgumentParser(description=__doc__))
    # With this many channels for each, an H200 refuses about the fifteenth context.
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
    with contextlib.ExitStack() as holders:
        is_refused(holders, "fill")
        full = says(bench, "full", "another process, pid")
    with contextlib.ExitStack() as holders:
        if not any(is_refused(holders) for _ in range(MOST_HOLDERS)):
            raise SystemExit(f"this GPU takes more than {MOST_HOLDERS} contexts")
        crowded = says(bench, "crowded", "were free, with")
    return 0 if full and crowded else 1


if __name__ == "__main__":
    sys.exit(main())
