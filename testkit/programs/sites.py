"""Launches from many kinds of frame, and prints the stack of each launch as Python sees it."""

from __future__ import annotations

import asyncio
import ctypes
import itertools
import json
import os
import runpy
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

PACKAGES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site-packages")
sys.dont_write_bytecode = True
sys.path.insert(0, PACKAGES)
framework: Any = __import__("framework")
labels = itertools.count(1)


def told() -> int:
    """Gives a label for a launch on the caller's line."""
    label, frames = next(labels), []
    frame: Any = sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    os.write(1, (json.dumps([label, frames]) + "\n").encode())
    return label


def deep(depth: int) -> None:
    deep(depth - 1) if depth else framework.launch(told())


def generator() -> Iterator[None]:
    for _ in range(2):
        yield framework.launch(told())


async def coroutine() -> None:
    await asyncio.sleep(0)
    framework.launch(told())


class Tensor:
    def __init__(self) -> None:
        framework.launch(told())

    def __del__(self) -> None:
        framework.launch(told())


def größe_形状() -> None:
    try:
        raise ValueError
    except ValueError:
        framework.launch(told())


def every_kind() -> None:
    # Often enough for the interpreter to specialise the calls.
    for _ in range(40):
        framework.launch(told())
        Tensor()
    deep(50)
    deep(400)
    list(generator())
    asyncio.run(coroutine())
    sorted([1], key=lambda _: framework.launch(told()) or 0)
    größe_形状()
    thread = threading.Thread(target=deep, args=(2,))
    thread.start()
    thread.join()
    # Each code object is freed, and the next takes its address. Long gaps vary the line table.
    for index, name in enumerate(["a.py", "é.py", "形.py", "🔥.py"] * 5):
        text = (
            "x = 1\n"
            + "\n" * 97 * index
            + "x += 1;" * 30 * index
            + "pass\nframework.launch(told())\n"
        )
        exec(compile(text, f"{index}{name}", "exec"), {"framework": framework, "told": told})
    if os.fork() == 0:
        deep(1)
        os._exit(0)
    os.wait()


def nested(depth: int, label: int) -> None:
    nested(depth - 1, label) if depth else framework.launch(label)


def two_callers() -> None:
    for _ in range(200):
        nested(40, 1)  # the first caller
    for _ in range(600):
        nested(40, 2)  # the second caller


def custom_backward() -> None:
    framework.launch(1003)


def backward() -> None:
    engine = runpy.run_path(os.path.join(PACKAGES, "torch/autograd/graph.py"))
    engine["backward"](sys.argv[2], custom_backward)  # the first backward
    engine["backward"](sys.argv[2], framework.synchronize)  # the second backward


def daemons() -> None:
    """The interpreter ends beneath threads that are launching."""

    def spin(depth: int) -> None:
        while not depth:
            framework.launch(1)
        spin(depth - 1)

    for _ in range(4):
        threading.Thread(target=spin, args=(200,), daemon=True).start()
    time.sleep(0.05)


def exchange(behaviour: int) -> None:
    framework.launch(1, behaviour)  # the launch


def hang() -> None:
    exchange(framework.HANGS)  # the hang
    framework.synchronize()


def fault() -> None:
    exchange(framework.FAULTS)
    framework.launch(1, function=framework.kernel("later"))  # the later launch
    framework.synchronize()


def graph() -> None:
    driver, handle = framework.driver, ctypes.c_void_p()
    driver.cuStreamBeginCapture_v2(framework.STREAM, 0)
    exchange(framework.HANGS)  # the capture
    driver.cuStreamEndCapture(framework.STREAM, ctypes.byref(handle))
    driver.cuGraphInstantiateWithFlags(ctypes.byref(handle), handle, 0)
    driver.cuGraphLaunch(handle, framework.STREAM)
    framework.synchronize()


globals()[sys.argv[1]]()
