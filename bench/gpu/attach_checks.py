"""Checks `gpuwhy attach` on an NVIDIA GPU: what it says, and that each job then finishes.

    attach_checks.py GPUWHY PROGRAMS OUT [LIBCUPTI...]

PROGRAMS holds the zoo's nvshmem_late_pe, spin_lock and full_launch_queue, compiled, and perhaps
static_cupti from this folder. Each case leaves what attach wrote in a folder under OUT.
$ONLY is a regular expression that chooses cases.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
CASES = HERE.parent.parent / "zoo" / "cases"
GPUWHY, PROGRAMS, OUT = (Path(argument).resolve() for argument in sys.argv[1:4])
PATIENCE = float(os.environ.get("PATIENCE", "120"))
ENVIRONMENT = {
    "PYTHONPATH": str(CASES),
    "OMP_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "ZOO_HANG_SECONDS": str(PATIENCE),
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
    "NVSHMEM_DISABLE_NCCL": "1",
    "NVSHMEM_DISABLE_NVLS": "1",
    "NVSHMEM_SYMMETRIC_SIZE": "64M",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
}
READ, REFUSED = "cuda-gdb has let go", "a profiler has started CUPTI"


@dataclass
class Case:
    name: str
    program: Path
    arguments: list[str]
    says: list[str]
    options: list[str] = field(default_factory=list)
    wrapper: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    attaches: int = 1


def cases() -> list[Case]:
    job, two = HERE / "attach_job.py", ["sh", str(CASES / "two_ranks.sh")]
    nvshmem, spin = PROGRAMS / "nvshmem_late_pe", PROGRAMS / "spin_lock"
    absent, run = ["Rank 1 (", "is not waiting"], [str(GPUWHY), "run", "--"]
    armed = {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1"}
    found = [
        Case("nvshmem", nvshmem, [], [*absent, "nvshmem_int_wait_until"], wrapper=two),
        Case("nvshmem-run", nvshmem, ["--barrier"], ["ank 1 (", READ], wrapper=run + two),
        Case("nccl", job, ["nccl"], [*absent, "NCCL"], wrapper=two),
        Case("twice", spin, [], [READ, "append_to_log"], attaches=2),
        Case("ctrl-c", spin, [], ["interrupted"]),
        Case("timeout", spin, [], ["TIMEOUT"], ["--timeout", "0.5"]),
        Case("dump", spin, [], ["ends the job", "append_to_log"], ["--dump"], environment=armed),
        Case(
            "queue", PROGRAMS / "full_launch_queue", [], ["room in its queue", "waits for its GPU"]
        ),
        Case("plain", job, ["plain"], [READ, "receive_value"]),
        Case("jax-plain", job, ["jax-plain"], [READ]),
        *(Case(name, job, [name], [REFUSED]) for name in ["torch", "torch-cpu", "proton", "jax"]),
        Case("torch-assumed", job, ["torch"], [REFUSED], ["--assume-no-cupti"]),
        Case("static-loaded", PROGRAMS / "static_cupti", [], [READ]),
        Case("static-started", PROGRAMS / "static_cupti", ["--start"], ["--assume-no-cupti"]),
    ]
    for library in (Path(argument).resolve() for argument in sys.argv[4:]):
        for stage, says in [("loaded", READ), ("started", REFUSED), ("finalized", REFUSED)]:
            found.append(
                Case(f"{library.name}-{stage}", job, ["cupti", str(library), stage], [says])
            )
    chosen = os.environ.get("ONLY", "")
    return [case for case in found if case.program.exists() and re.search(chosen, case.name)]


def check(case: Case) -> bool:
    folder = OUT / case.name
    folder.mkdir(parents=True)
    # Under a name of its own, so that attach finds this case's processes alone.
    program = folder / f"job-{case.name}{case.program.suffix}"
    program.symlink_to(case.program)
    os.mkfifo(folder / "release")
    command = [*case.wrapper, *[sys.executable] * (case.program.suffix == ".py"), str(program)]
    variables = os.environ | ENVIRONMENT | case.environment | {"ZOO_RELEASE": "release"}
    with (folder / "job.log").open("w") as log:
        job = subprocess.Popen(
            command + case.arguments, cwd=folder, env=variables, stdout=log, stderr=log
        )
    while "zoo: start" not in (folder / "job.log").read_text() and job.poll() is None:
        time.sleep(0.1)
    time.sleep(2.5 if "run" in case.wrapper or case.name == "queue" else 0.5)
    said, start = "", time.monotonic()
    for _ in range(case.attaches):
        words = [str(GPUWHY), "attach", program.name, "--directory", "seen", *case.options]
        words += ["--gpu", "--stall", "1s"]
        attach = subprocess.Popen(
            words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if case.name == "ctrl-c":
            interrupt_when_attached(attach, job.pid)
        said = attach.communicate()[0]
    took = time.monotonic() - start
    (folder / "said.txt").write_text(said)
    (folder / "files.txt").write_text(" ".join(path.name for path in folder.iterdir()))
    os.write(os.open(folder / "release", os.O_RDWR), b"go")
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(20)
    finished = job.returncode == (-signal.SIGABRT if case.name == "dump" else 0)
    job.kill()
    right = all(part in " ".join(said.split()) for part in case.says)
    result = {"case": case.name, "said_right": right, "status": job.returncode, "s": round(took, 1)}
    print(json.dumps(result), flush=True)
    return right and finished


def interrupt_when_attached(attach: "subprocess.Popen[str]", pid: int) -> None:
    def is_debugged() -> bool:
        tracer = Path(f"/proc/{pid}/status").read_text().split("TracerPid:")[1].split()[0]
        with contextlib.suppress(OSError):
            return "gdb" in Path(f"/proc/{tracer}/comm").read_text()
        return False

    while attach.poll() is None and not is_debugged():
        time.sleep(0.01)
    attach.send_signal(signal.SIGINT)


with ThreadPoolExecutor(64) as pool:
    sys.exit(not all(list(pool.map(check, cases()))))
