"""The jobs of memory_checks.py, `lines`, `many` and `profiled`. Each prints one line of JSON."""

import collections
import contextlib
import json
import re
import sys
import time
from pathlib import Path

import torch
from switches import helpers
from training import Training

MILLION = 1_000_000


def lines() -> None:
    """Prints what PyTorch's own snapshot has for each line, and runs out of memory."""
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=1)
    training = Training(1024).start(8, 512)
    for step in range(6):
        loss = training.model(training.batch).square().mean()
        if step < 5:
            # PyTorch has no Python frames for what its autograd threads allocate.
            backward, _ = f"memory_job.py:{sys._getframe().f_lineno}", loss.backward()
            training.optimizer.step()
    held: collections.Counter[str] = collections.Counter()
    for segment in torch.cuda.memory._snapshot()["segments"]:
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                own = [it for it in block["frames"] if "site-packages" not in it["filename"]]
                at = f"{Path(own[0]['filename']).name}:{own[0]['line']}" if own else backward
                held[at] += block["size"]
    print(json.dumps(held), flush=True)
    loss.new_empty(1 << 40)


def mebibytes(pid: int | str, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def many() -> None:
    """Prints the watcher's peak memory and this process's shared memory as tensors pile up."""
    kept = [torch.empty(1, device="cuda")]
    words = {pid: Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0") for pid in helpers()}
    (watcher,) = (pid for pid, its in words.items() if its[1:2] == [b"watch"])
    figures = {}
    for count in (1, MILLION // 2, MILLION, 2 * MILLION):
        kept += [torch.empty(1, device="cuda") for _ in range(count - len(kept))]
        time.sleep(0.3)
        figures[count] = [mebibytes(watcher, "VmHWM"), mebibytes("self", "RssShmem")]
    print(json.dumps(figures), flush=True)
    kept[0].new_empty(1 << 40)


def profiled() -> None:
    """Prints what torch.profiler hears of tensors in three steps, and runs out of memory."""
    training = Training(256).start(4, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        for _ in range(3):
            training.model(training.batch).square().mean().backward()
            training.optimizer.step()
            training.optimizer.zero_grad()
        kept = training.batch.new_empty(1 << 28)
        with contextlib.suppress(torch.OutOfMemoryError):
            kept.new_empty(1 << 40)
    assert profile.profiler and profile.profiler.kineto_results
    events = [it for it in profile.profiler.kineto_results.events() if it.name().startswith("[")]
    heard = sorted((it.name(), it.device_type().name, it.nbytes()) for it in events)
    print(json.dumps({"events": heard, "kept": kept.nbytes}), flush=True)
    kept.new_empty(1 << 40)


if __name__ == "__main__":
    {"lines": lines, "many": many, "profiled": profiled}[sys.argv[1]]()
