"""Compare gpuwhy's count of kernel launches with CUPTI's, taken in the same run of each job."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import HERE, Bench
from workloads import COUNTED

WORKLOAD = [sys.executable, str(HERE / "workloads.py")]
ENV = {
    # Kernels inside a graph are not launches, and XLA's tuner times kernels by its own means.
    "XLA_FLAGS": "--xla_gpu_enable_command_buffer= --xla_gpu_autotune_level=0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def build_counter(bench: Bench) -> str:
    """Link to the CUPTI that PyTorch loads anyway, so that a process has only one."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec.submodule_search_locations or []) if spec else []
    found = [path for root in roots for path in sorted(Path(root).glob("*/lib/libcupti.so.*"))]
    library = bench.options.cupti or (found[-1] if found else None)
    if not library:
        raise SystemExit("no libcupti among Python's packages; see --cupti")
    folder = library.resolve().parent
    flags = ["-shared", "-cudart", "none", "-Xcompiler", "-fPIC", f"-I{folder.parent}/include"]
    flags += [f"-L{folder}", "-Xlinker", f"-l:{library.name},-rpath,{folder}"]
    return bench.compile("cupti_count.c", "libcupti_count.so", *flags)


def run(bench: Bench, name: str, command: list[str], env: dict[str, str]) -> bytes:
    with (bench.folder / f"{name}.log").open("wb") as log:
        return subprocess.check_output(command, stderr=log, env=os.environ | ENV | env, timeout=120)


def count(bench: Bench, counter: str, name: str) -> dict[str, int]:
    if name == "static":
        command = [bench.compile("launch_kinds.cu", "kinds", "-arch=native", "-cudart", "static")]
    else:
        command = [*WORKLOAD, name]
    counts = bench.folder / f"{name}-cupti"
    counts.mkdir()
    env = {"CUDA_INJECTION64_PATH": counter, "CUPTI_COUNT_DIR": str(counts)}
    run(bench, name, bench.under_gpuwhy(name) + command, env)
    processes = [json.loads(path.read_text()) for path in counts.iterdir()]
    keys = ("kernels", "launches", "dropped")
    return bench.totals(name) | {f"cupti_{k}": sum(each[k] for each in processes) for k in keys}


def profiler_kernels(bench: Bench, name: str, wrapper: list[str]) -> dict[str, int]:
    return {"kernels": int(run(bench, name, [*wrapper, *WORKLOAD, "profiled"], {}).split()[-1])}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cupti", type=Path, help="libcupti.so; default: that of PyTorch's wheels")
    bench = Bench("launch-counts", parser)
    counter = build_counter(bench)
    counted = [*COUNTED, "static"]
    profiled = {"profiler-alone": [], "profiler-gpuwhy": bench.under_gpuwhy("profiler")}
    with ThreadPoolExecutor(len(counted) + len(profiled)) as pool:
        jobs = {name: pool.submit(count, bench, counter, name) for name in counted}
        jobs |= {k: pool.submit(profiler_kernels, bench, k, v) for k, v in profiled.items()}
    results = {name: job.result() for name, job in jobs.items() if not job.exception()}
    for name in jobs.keys() - results.keys():
        print(f"{name} failed: {jobs[name].exception()}", file=sys.stderr)

    columns = {
        "gpuwhy": "kernel_launches",
        "CUPTI kernels": "cupti_kernels",
        "CUPTI launch calls": "cupti_launches",
        "Graph launches": "graph_launches",
        "Unnamed": "unnamed_launches",
        "Dropped": "dropped",
    }
    print(f"| Workload | {' | '.join(columns)} | Equal |\n{'|---' * (len(columns) + 2)}|")
    right = len(results) == len(jobs)
    for name in counted:
        if result := results.get(name):
            equal = result["kernel_launches"] == result["cupti_kernels"] > 0
            cells = " | ".join(str(result[key]) for key in columns.values())
            print(f"| {name} | {cells} | {'yes' if equal else 'NO'} |")
            right &= equal
    if profiled.keys() <= results.keys():
        alone, beside = (results[name]["kernels"] for name in profiled)
        print(f"\ntorch.profiler got {alone} kernels alone and {beside} under gpuwhy.")
        right &= alone == beside > 0
    bench.save(results)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
