"""Sets and removes variables, then takes its first argument as its title."""

import ctypes
import os
import sys
import threading

from setproctitle import setproctitle

os.environ["LATE"] = "x" * 5000
del os.environ["REMOVED"]
setproctitle(sys.argv[1])
# A thread that Python has no name for.
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
print("ready", flush=True)
threading.Event().wait()
