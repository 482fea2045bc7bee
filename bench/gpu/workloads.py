"""Small jobs that launch kernels through different libraries: `workloads.py NAME`."""

import sys

ROUNDS = 50


def eager() -> None:
    import torch

    values = torch.randn(4096, device="cuda", requires_grad=True)
    for _ in range(ROUNDS):
        values.sin().softmax(0).sort().values.cumsum(0).sum().backward()
    torch.cuda.synchronize()


def cublas() -> None:
    import torch

    for dtype in (torch.float32, torch.bfloat16):
        matrix = torch.randn(512, 512, device="cuda", dtype=dtype)
        for _ in range(ROUNDS):
            torch.nn.functional.linear(matrix @ matrix, matrix, matrix[0])
    torch.cuda.synchronize()


def cudnn() -> None:
    import torch

    model = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32)).cuda()
    images = torch.randn(8, 16, 32, 32, device="cuda", requires_grad=True)
    for _ in range(ROUNDS):
        model(images).square().mean().backward()
    torch.cuda.synchronize()


def compiled() -> None:
    import torch

    function = torch.compile(lambda values: (values.sin() * 2).softmax(-1))
    values = torch.randn(64, 256, device="cuda")
    for _ in range(ROUNDS):
        values = function(values)
    torch.cuda.synchronize()


def triton_kernel() -> None:
    import torch
    from triton_increment import increment

    values = torch.zeros(1024, device="cuda")
    for _ in range(ROUNDS):
        increment[(8,)](values)
    torch.cuda.synchronize()


def jax_jit() -> None:
    import jax

    function = jax.jit(lambda matrix: jax.numpy.tanh(matrix @ matrix) + 1)
    matrix = jax.numpy.ones((256, 256))
    for _ in range(ROUNDS):
        matrix = function(matrix)
    matrix.block_until_ready()


def cupy_arrays() -> None:
    import cupy

    values = cupy.arange(4096, dtype=cupy.float32)
    for _ in range(ROUNDS):
        values = cupy.sin(values) + values
    cupy.cuda.Device().synchronize()


def profiled() -> None:
    """Print how many kernels torch.profiler gets."""
    import torch

    eager()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        eager()
        cublas()
    names = [e.name for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    print(sum(not name.startswith(("Memcpy", "Memset")) for name in names))


COUNTED = {
    "eager": eager,
    "cublas": cublas,
    "cudnn": cudnn,
    "compile": compiled,
    "triton": triton_kernel,
    "jax": jax_jit,
    "cupy": cupy_arrays,
}

if __name__ == "__main__":
    (COUNTED | {"profiled": profiled})[sys.argv[1]]()
