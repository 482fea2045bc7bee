"""Runs one of overhead.c's loops beneath Python frames: `overhead_python.py FRAMES LOOP`."""

import ctypes
import sys

loop = ctypes.CDLL("./liboverhead.so")[sys.argv[2]]
loop.restype = ctypes.c_double
for index in range(int(sys.argv[1]) - 1):
    loop = eval(compile("lambda: inner()", f"layer{index}.py", "eval"), {"inner": loop})
print(loop())
