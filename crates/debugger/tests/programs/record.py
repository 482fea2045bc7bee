#!/usr/bin/env python3
"""Stands between gpuwhy and cuda-gdb, and records each attach for `stand_in.py`.

    RECORD=FOLDER GPUWHY_CUDA_GDB=record.py warps --never-profiled PID

FOLDER gets `1.txt` and `2.txt`, in which commands start with "> ", and the cubins that they name.
"""

import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

folder = Path(os.environ["RECORD"])
folder.mkdir(parents=True, exist_ok=True)
log = (folder / f"{len(list(folder.glob('*.txt'))) + 1}.txt").open("w", buffering=1)
debugger = subprocess.Popen(
    ["cuda-gdb", *sys.argv[1:]],
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
    bufsize=1,
    close_fds=False,
    restore_signals=False,
)


def forward_commands() -> None:
    assert debugger.stdin
    for line in sys.stdin:
        if not line.startswith("echo "):
            log.write(f"> {line}")
        debugger.stdin.write(line)
    debugger.stdin.close()


threading.Thread(target=forward_commands, daemon=True).start()
assert debugger.stdout
for reply in debugger.stdout:
    if cubin := re.search(r" in section \S+ of (.+)", reply):
        shutil.copy(cubin[1], folder / f"{Path(cubin[1]).name.rpartition('.o.')[0]}.cubin")
    if reply.strip() not in ("", "gpuwhy-end-of-reply"):
        log.write(reply)
    print(reply, end="", flush=True)
sys.exit(debugger.wait())
