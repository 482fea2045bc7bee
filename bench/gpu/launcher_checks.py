"""Check that a plain `gpuwhy run` names the right rank and line under real launchers.

It needs PyTorch, Lightning and Accelerate. With `--backend gloo` it needs no GPU.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import HERE, Bench

JOB = HERE / "launcher_job.py"
LINES = enumerate(JOB.read_text().splitlines(), 1)
HANG = next(f"{JOB.name}:{number}" for number, line in LINES if line.endswith("# mark: hang"))


@dataclass
class Case:
    launcher: str
    fault: str
    rank: int = 0
    # Without a kind, gpuwhy must stay silent.
    kind: str | None = None
    culprits: list[int] = field(default_factory=list)
    says: str = ""

    @property
    def name(self) -> str:
        return f"{self.launcher}-{self.fault}"

    def is_right(self, verdict: dict[str, Any]) -> bool:
        found = (verdict.get("kind"), verdict.get("culprits"), verdict.get("busy"))
        return found == (self.kind, self.culprits, False) and self.says in json.dumps(verdict)


CASES = [
    *(
        case
        for launcher in ("spawn", "lightning", "accelerate")
        for case in (
            Case(launcher, "hang", 3, "rank-absent", [3], HANG),
            Case(launcher, "die", 1, "rank-exited", [1], "SIGKILL"),
            Case(launcher, "none"),
        )
    ),
    Case("too_large", "hang", 0, "rank-absent", [2, 3], "not joined a group of 4"),
    *(
        Case(f"loader-{method}", "hang", 0, "host-wait", [0], HANG)
        for method in ("fork", "spawn", "forkserver")
    ),
    Case("loader-forkserver", "none"),
]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def command(case: Case, backend: str, port: int) -> list[str]:
    job = [str(JOB), case.launcher, case.fault, str(case.rank), backend]
    launchers = {
        # `--cpu` would start one process. The job itself chooses the CPU.
        "accelerate": "-m accelerate.commands.launch --multi_gpu --num_processes 4"
        f" --main_process_port {port}",
        "too_large": f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}",
    }
    return [sys.executable, *launchers.get(case.launcher, "").split(), *job]


def verdict_in(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "status.json").read_text()))
    except (OSError, ValueError):
        return {}


def check(bench: Bench, case: Case) -> bool:
    port, options, folder = free_port(), bench.options, bench.folder / case.name
    words = [*bench.under_gpuwhy(case.name), *command(case, options.backend, port)]
    variables = {**os.environ, "JOB_PORT": str(port), "OMP_NUM_THREADS": "1"}
    log = folder.with_suffix(".log")
    with log.open("w") as output:
        job = subprocess.Popen(
            words, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    deadline = time.monotonic() + options.seconds
    while job.poll() is None and time.monotonic() < deadline:
        if case.is_right(verdict_in(folder)):
            break
        time.sleep(0.2)
    verdict, status = verdict_in(folder), job.poll()
    if status is None:
        # Ending the job replaces the last snapshot.
        with folder.with_suffix(".json").open("w") as snapshot:
            subprocess.run([bench.gpuwhy, "explain", str(folder), "--snapshot"], stdout=snapshot)
        os.killpg(job.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            job.wait(3)
    # Lightning's ranks catch SIGTERM.
    with suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGKILL)
    said = [line for line in log.read_text().splitlines() if line.startswith("gpuwhy:")]
    is_silent = status == 0 and all("no NVIDIA driver" in line for line in said)
    passed = case.is_right(verdict) if case.kind else is_silent
    outcome = f"{verdict.get('kind')} {verdict.get('culprits')} {verdict.get('summary')}"
    print(f"{'pass' if passed else 'FAIL'} {case.name}: {outcome} (status {status})", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--at-once", type=int, default=len(CASES))
    parser.add_argument("--seconds", type=float, default=120, help="the limit for each case")
    bench = Bench("launchers", parser)
    cases = [case for case in CASES if any(part in case.name for part in bench.options.only)]
    with ThreadPoolExecutor(bench.options.at_once) as pool:
        results = list(pool.map(lambda case: check(bench, case), cases))
    bench.save({case.name: passed for case, passed in zip(cases, results, strict=True)})
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
