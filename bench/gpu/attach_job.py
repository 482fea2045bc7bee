"""Jobs for `attach_checks.py`: each may start CUPTI, and then hangs for a while.

attach_job.py plain|torch|torch-cpu|proton|jax-plain|jax|nccl
attach_job.py cupti LIBRARY loaded|started|finalized
"""

import ctypes
import os
import sys
import tempfile
import threading

import hang


def rest() -> None:
    released = threading.Event()
    hang.begin(released.set)
    released.wait()


def with_cupti(path: str, stage: str) -> bool:
    cupti, cuda = ctypes.CDLL(path), ctypes.CDLL("libcuda.so.1")
    context, subscriber = ctypes.c_void_p(), ctypes.c_void_p()
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    results = [cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)]
    results.append(cuda.cuCtxSetCurrent(context))
    if stage != "loaded":
        results.append(cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None))
    if stage == "finalized":
        results += [cupti.cuptiUnsubscribe(subscriber), cupti.cuptiFinalize()]
    rest()
    return not any([*results, cuda.cuCtxSynchronize()])


def with_jax(profiles: bool) -> bool:
    import jax

    array = jax.numpy.ones((64, 64))
    (array @ array).block_until_ready()
    if profiles:
        with jax.profiler.trace(tempfile.mkdtemp()):
            (array + 1).block_until_ready()
    rest()
    return bool((array + 1).sum() == 2 * 64 * 64)


def with_nccl() -> bool:
    import torch

    rank = int(os.environ["RANK"])
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    store = f"file://{os.environ['ZOO_ID_FILE']}.store"
    torch.distributed.init_process_group("nccl", store, rank=rank, world_size=2)
    values = torch.ones(1024, device="cuda")
    torch.distributed.all_reduce(values)
    torch.cuda.synchronize()
    if rank == 1:
        rest()
    torch.distributed.all_reduce(values)
    right = bool(values[0].item() == 4)
    torch.distributed.destroy_process_group()
    return right


def with_torch(profiler: str) -> bool:
    import torch
    from inbox import Inbox

    def work() -> None:
        image = torch.ones(1, 8, 64, 64, device="cuda")
        torch.fft.fft(torch.nn.functional.conv2d(image, image[:, :, :3, :3]) @ image[0, 0, :62])
        torch.cuda.synchronize()

    work()
    if profiler == "proton":
        import triton.profiler as proton

        proton.start(tempfile.mkdtemp() + "/profile")
        work()
        proton.finalize()
    elif profiler != "plain":
        kinds = torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CUDA if profiler == "torch" else kinds.CPU]):
            work()
    inbox = Inbox()
    inbox.receive()
    torch.cuda.synchronize()
    return bool(inbox.received())


match sys.argv[1:]:
    case ["cupti", library, stage]:
        hang.finish(with_cupti(library, stage))
    case ["jax" | "jax-plain" as mode]:
        hang.finish(with_jax(mode == "jax"))
    case ["nccl"]:
        hang.finish(with_nccl())
    case [mode]:
        hang.finish(with_torch(mode))
