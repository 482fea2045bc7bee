"""What the cases of four ranks share. The ranks take turns on one GPU, and talk through sockets."""

import datetime
import os
import time

import hang
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
# `cpu` runs a case on Gloo, to try it without a GPU.
DEVICE = os.environ.get("ZOO_DEVICE", "cuda")
TIMEOUT = datetime.timedelta(seconds=float(os.environ.get("ZOO_TIMEOUT_SECONDS", "600")))
BAD_STEP = 3
CULPRIT = int(os.environ.get("ZOO_CULPRIT", "2"))
# A twin goes on for longer than the default --stall.
STEPS = range(24 if hang.TWIN else 6)
ABANDONED = 3


def start() -> None:
    # NCCL refuses two ranks of one host on one GPU.
    os.environ.update(NCCL_HOSTID=f"zoo-{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo", timeout=TIMEOUT)


def group(members: list[int], backend: str | None = None) -> dist.ProcessGroup:
    return dist.new_group(members, timeout=TIMEOUT, backend=backend)


def gradients(count: int = 1 << 16, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Stands for a step's work."""
    if hang.TWIN:
        time.sleep(0.5)
    return torch.ones(count, dtype=dtype, device=DEVICE)


def goes_wrong(step: int) -> bool:
    return not hang.TWIN and (step, RANK) == (BAD_STEP, CULPRIT)


def will_not_recover(step: int) -> None:
    """Every rank calls it in a case that has no way out but to end."""
    if not hang.TWIN and step == BAD_STEP:
        hang.begin(lambda: os._exit(ABANDONED))


def finish(right: bool) -> None:
    dist.barrier()
    dist.destroy_process_group()
    hang.finish(right)
