"""Under MPS, a hang has its kernel, and no kernel is blamed for another client's fault."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import HERE, Bench

CONTROL = "nvidia-cuda-mps-control"
ZOO = HERE.parent.parent / "zoo/cases"
# The zoo's programs, and their kernels.
KERNELS = {
    "endless_kernel.cu": "consume_batch",
    "endless_triton.py": "receive_value",
    "illegal_address.cu": "mark_rows",
    "device_assert.cu": "count_labels",
}
# Each has a client that hangs, and perhaps a neighbour that faults meanwhile.
CASES = {
    "hang": ("endless_kernel.cu", None),
    "terminated": ("endless_kernel.cu", None),
    "assertion": ("endless_kernel.cu", "device_assert.cu"),
    "fault": ("endless_kernel.cu", "illegal_address.cu"),
    "fault-beside-pytorch": ("endless_triton.py", "illegal_address.cu"),
}


def ask(env: dict[str, str], request: str) -> list[str]:
    return subprocess.check_output(CONTROL, input=f"{request}\n", env=env, text=True).split()


@contextlib.contextmanager
def own_daemon() -> Iterator[dict[str, str]]:
    """Gives the environment of its clients. No other process is served by it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        subprocess.run([CONTROL, "-d"], env=env, check=True)
        try:
            # The default --stall is 10 s.
            yield env | {"ZOO_HANG_SECONDS": "13"}
        finally:
            ask(env, "quit -t 5")


class Client:
    """It is started, and waited for until its hang or fault has begun."""

    def __init__(self, bench: Bench, case: str, program: str, env: dict[str, str]) -> None:
        name, _, language = program.partition(".")
        self.bench, self.recording = bench, f"{case}-{name}"
        is_python = language == "py"
        words = [sys.executable, str(ZOO / program)] if is_python else [str(bench.folder / name)]
        command = [*bench.under_gpuwhy(self.recording), *words]
        self.job = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        assert self.job.stdout
        self.pid = self.job.stdout.readline().split()[-1]
        time.sleep(1)

    def verdict(self) -> dict[str, Any]:
        self.job.communicate(timeout=40)
        return dict(json.loads(self.bench.explain(self.recording, "--json")))


def check(bench: Bench, case: str) -> dict[str, bool]:
    program, neighbour = CASES[case]
    with own_daemon() as env:
        client = Client(bench, case, program, env)
        (server,) = ask(env, "get_server_list")
        checks = {"it is a client": client.pid in ask(env, f"get_client_list {server}")}
        if case == "terminated":
            ask(env, f"terminate_client {server} {client.pid}")
        if neighbour:
            theirs, kernel = Client(bench, case, neighbour, env).verdict(), KERNELS[neighbour]
            checks["the neighbour's suspect"] = theirs["launches"][0]["kernel"] == kernel
            is_known = case == "assertion"
            checks["the neighbour's kernel"] = theirs["kernel"] == (kernel if is_known else None)
        ours = client.verdict()
    # An assertion stays in its own client.
    if case in ("hang", "assertion"):
        return checks | {
            "the result": client.job.returncode == 0,
            "the kernel": (ours["kind"], ours["kernel"]) == ("gpu-wait", KERNELS[program]),
        }
    if case == "terminated":
        return checks | {"the cause": "MPS server has cut" in ours["summary"]}
    return checks | {
        "the kind": ours["kind"] == "gpu-fault",
        "no blame": (ours["kernel"], ours["at"], ours["culprits"]) == (None, None, []),
        "the doubt": "another client of its MPS server" in ours["summary"],
    }


def main() -> int:
    bench = Bench("mps", argparse.ArgumentParser(description=__doc__))

    def build(program: str) -> None:
        bench.compile(str(ZOO / program), program.removesuffix(".cu"), "-g", "-arch=native")

    with ThreadPoolExecutor(len(CASES)) as pool:
        list(pool.map(build, (program for program in KERNELS if program.endswith(".cu"))))
        results = list(pool.map(lambda case: check(bench, case), CASES))
    for case, checks in zip(CASES, results, strict=True):
        failed = [check for check, is_right in checks.items() if not is_right]
        print(f"FAIL  {case}: {', '.join(failed)}" if failed else f"pass  {case}")
    return not all(all(checks.values()) for checks in results)


if __name__ == "__main__":
    sys.exit(main())
