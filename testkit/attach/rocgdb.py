#!/usr/bin/env python3
"""A stand-in for rocgdb. It stops nothing, and makes up the waves that the process asks for.

Its names, headings and commands follow ROCgdb's `gdb/amd-dbgapi-target.c` and, in its
`gdb/testsuite/gdb.rocm`, `lane-info.exp` and `cluster.exp`.

The process's variable WAVES holds JSON:

    names    "wave", "late", "cluster" or "old": how waves are named
    groups   each with `frames`, `workgroups` and `waves`, and perhaps `agent`. In a frame,
             `{wave}`, `{lane}` and `{odd}` stand for numbers.
    delay    seconds that an attach takes
    fault    "exit" to fail after the last answer, "crash" in the backtraces, "hang" in them,
             "dispatches" to crash in their list
    warning  what an attach prints
    again    a `file` that the first attach makes, and keys that replace these in later ones
    moves    each attach finds a new launch
    log      a file that gets each command
"""

import json
import os
import re
import runpy
import sys
import time
import types
from pathlib import Path

LANES = 64


class Debugger:
    def __init__(self):
        self.pid, self.job, self.waves = 0, {}, {}

    def attach(self, pid):
        variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
        found = [text[6:] for text in variables if text.startswith("WAVES=")]
        self.pid, self.job = pid, json.loads(found[0]) if found else {}
        if again := self.job.get("again"):
            if Path(again["file"]).exists():
                self.job |= again
            Path(again["file"]).touch()
        time.sleep(self.job.get("delay", 0))
        places = [
            (group, workgroup, wave)
            for group in self.job.get("groups", [])
            for workgroup in group["workgroups"]
            for wave in group["waves"]
        ]
        self.waves = dict(enumerate(places, 2))

    def name(self, thread, lane=None):
        group, workgroup, wave = self.waves[thread]
        names, agent = self.job.get("names", "wave"), group.get("agent", 1)
        ids = f"{agent}:1:{'?' if names == 'late' else 1}:{thread - 1}"
        place = {"late": "(?,?,?)", "cluster": f"({workgroup // 2},0,0)/({workgroup % 2},0,0)"}
        place = place.get(names, f"({workgroup},0,0)")
        if lane is not None:
            item = "?,?,?" if names == "late" else f"{wave * LANES + lane},0,0"
            return f"AMDGPU Lane {ids}/{lane} {place}[{item}]"
        if names == "old":
            return f"AMDGPU Thread {agent}.{thread} (GPU, WG {place}, WF ({wave}))"
        return f'AMDGPU Wave {ids} {place}/{"?" if names == "late" else wave} "kernel"'

    def frames(self, thread, lane=0):
        group, _, wave = self.waves[thread]
        for level, frame in enumerate(group["frames"]):
            address = f"{0x7F0000001000 + 4 * thread:#018x} in " if level % 2 else ""
            for name, value in {"wave": wave, "lane": lane, "odd": lane % 2}.items():
                frame = frame.replace(f"{{{name}}}", str(value))
            yield f"#{level:<2} {address}{frame}\n"

    def backtraces(self):
        yield f'\nThread 1 (Thread 0x7f00 (LWP {self.pid}) "job"):\n'
        yield "#0  0x0000000000401000 in main ()\n"
        for thread in self.waves:
            if thread == 4 and self.job.get("fault") == "hang":
                time.sleep(1000)
            if thread == 4 and self.job.get("fault") == "crash":
                os._exit(139)
            yield f"\nThread {thread} ({self.name(thread)}):\n" + "".join(self.frames(thread))

    def lanes(self, threads, level):
        for thread in threads:
            yield f"\nThread {thread} ({self.name(thread)}):\n"
            for lane in range(LANES):
                yield f"\nLane {lane} ({self.name(thread, lane)}):\n"
                yield list(self.frames(thread, lane))[level]

    def run(self, command):
        if "log" in self.job and not command.startswith(("echo ", "dump ")):
            with open(self.job["log"], "a") as log:
                print(command, file=log)
        command = re.sub(r"^(with .*? -- )+", "", command)
        lanes = r"thread apply ([\d ]+) -c lane apply all -active frame apply level (\d+) echo$"
        if command.startswith("echo "):
            yield command[5:].replace("\\n", "\n")
        elif command.startswith("attach "):
            self.attach(int(command[7:]))
            yield self.job.get("warning", "")
        elif command.startswith("dump binary value "):
            Path(command.split()[3]).write_text("\n")
        elif command.startswith("thread apply all -ascending -c backtrace "):
            yield from self.backtraces()
        elif found := re.match(lanes, command):
            yield from self.lanes(map(int, found[1].split()), int(found[2]))
        elif command == "info dispatches":
            if self.job.get("fault") == "dispatches":
                os._exit(139)
            packet = time.time_ns() if self.job.get("moves") else 7
            yield f"* 1    AMDGPU Dispatch 1:1:1 (PKID {packet}) [256,1,1] [128,1,1] kernel()\n"
        elif not command.startswith("file "):
            yield 'No symbol "rocshmem" in current context.\n'


def source(debugger, script):
    """Runs a script with the little of gdb's Python API that ours uses."""
    thread = types.SimpleNamespace(is_running=lambda: False)
    inferior = types.SimpleNamespace(pid=debugger.pid, threads=lambda: [thread])
    sys.modules["gdb"] = types.SimpleNamespace(
        Command=type("Command", (), {"__init__": lambda *_: None}),
        COMMAND_USER=0,
        COMPLETE_FILENAME=0,
        error=RuntimeError,
        GdbError=RuntimeError,
        execute=lambda command, to_string: "".join(debugger.run(command)),
        selected_inferior=lambda: inferior,
        STDERR=1,
        write=lambda text, stream=0: print(text, end=""),
    )
    runpy.run_path(script)


def main():
    debugger = Debugger()

    def run(command):
        for text in debugger.run(command):
            print(text, end="", flush=True)

    for option, value in zip(sys.argv, sys.argv[1:], strict=False):
        if option == "-ex":
            run(value)
        elif option == "-p":
            debugger.attach(int(value))
        elif option == "-x":
            source(debugger, value)
    if "-batch" not in sys.argv:
        for line in sys.stdin:
            run(line.strip())
    sys.exit(debugger.job.get("fault") == "exit")


main()
