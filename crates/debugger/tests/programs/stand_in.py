#!/usr/bin/env python3
"""A stand-in for cuda-gdb, started through a link.

The file `plan` beside the link has a line for each launch:

    replay FILE [COMMAND ACTION]   answer from a recording; at COMMAND, `crash`, `garble`,
                                   `empty` or `hold`
    gdb [hold]                     be plain gdb, and perhaps hold once it has attached

To hold is to create `held` and wait for `go`. Launches and ends of input are noted in `log`.
"""

import contextlib
import os
import re
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).parent
RECORDED = Path(__file__).resolve().parent.parent / "recorded"
FOCUS = "-cuda-focus-switch"


def note(line: str) -> None:
    with (HERE / "log").open("a") as log:
        print(line, file=log)


def hold() -> None:
    (HERE / "held").write_text("")
    while HERE.exists() and not (HERE / "go").exists():
        time.sleep(0.01)


def be_gdb(holds: bool) -> None:
    arguments = sys.argv[1:]
    if holds:
        after = (
            next(at for at, argument in enumerate(arguments) if argument.startswith("attach ")) + 1
        )
        arguments[after:after] = ["-ex", f"shell {sys.argv[0]} --hold"]
    os.execvp("gdb", ["gdb", *arguments])


def replay(name: str, at: str | None = None, action: str | None = None) -> None:
    text = re.sub(
        r" of /tmp/cuda-dbg/\S+", f" of {RECORDED}/roles.cubin", (RECORDED / name).read_text()
    )
    greeting, *exchanges = text.split("\n> ")
    # A reply depends on the lane that the debugger was turned to.
    replies, focus = {}, ""
    for command, _, reply in (exchange.partition("\n") for exchange in exchanges):
        focus = command if FOCUS in command else focus
        replies[focus, command] = reply.partition("\nDetaching")[0]

    def run(command: str) -> None:
        nonlocal focus
        focus = command if FOCUS in command else focus
        reply = (
            greeting
            if command.startswith("attach ")
            else replies.get((focus, command), "Not recorded.")
        )
        if at and at in command:
            if action == "crash":
                print("Fatal signal: Segmentation fault\n#0 main", flush=True)
                os._exit(139)
            if action == "hold":
                hold()
            if action == "garble":
                reply = reply[: len(reply) // 2]
            if action == "empty":
                reply = "^done,Table={body=[]}"
        if command.startswith("echo "):
            reply = command[5:].replace("\\n", "\n")[:-1]
        elif command.startswith("dump binary value "):
            Path(command.split()[3]).write_text("\n")
            return
        with contextlib.suppress(BrokenPipeError):
            os.write(1, f"{reply}\n".encode())

    focus = ""
    for option, command in zip(sys.argv, sys.argv[1:], strict=False):
        if option == "-ex":
            run(command)
    for line in sys.stdin:
        run(line.strip())
    note("detached")


if sys.argv[1] == "--hold":
    hold()
else:
    note("launched")
    launches = (HERE / "log").read_text().count("launched")
    kind, *rest = (HERE / "plan").read_text().splitlines()[launches - 1].split()
    be_gdb(bool(rest)) if kind == "gdb" else replay(*rest)
