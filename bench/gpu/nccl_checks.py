"""Check what gpuwhy records of real NCCL under PyTorch, in each version of the profiler plugin.

NCCL translates for a user's plugin of an older version, so one NCCL gives every older descriptor.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import HERE, Bench

JOB = HERE / "nccl_job.py"
CASES = HERE / "nccl_cases.py"
TESTKIT = HERE.parent.parent / "testkit"
# Rank 0's, as operation, order, count, type, and root or peer.
COLLECTIVES = [
    ["all_reduce", 1, 5, "bfloat16", None],
    ["broadcast", 2, 6, "int8", 1],
    ["reduce", 3, 7, "int64", 1],
    ["all_gather", 4, 8, "int8", None],
    ["reduce_scatter", 5, 9, "uint8", None],
    *(["all_reduce", order, 12, "float32", None] for order in range(6, 12)),
]
EXCHANGES = [
    [operation, order, count, datatype, peer]
    for operation in ("recv", "send")
    for order, count, datatype, peer in [
        (1, 10, "float32", 1),
        (1, 11, "float16", 0),
        (2, 11, "float16", 1),
    ]
]


def place(mark: str, job: Path = JOB) -> str:
    lines = job.read_text().splitlines()
    return next(f"{job.name}:{n}" for n, line in enumerate(lines, 1) if line.endswith(mark))


def record(bench: Bench, name: str, variables: dict[str, str]) -> str:
    """Run the job, and give what it printed."""
    rank = shlex.join([sys.executable, str(JOB)])
    store = shlex.quote(str(bench.folder / f"{name}.store"))
    both = f"NCCL_HOSTID=1 {rank} 1 {store} & NCCL_HOSTID=0 {rank} 0 {store} && wait $!"
    options = ["--stall", "2s", "--gpu-look", "never", "--kill-after", "20s"]
    variables = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", **os.environ, **variables}
    with (bench.folder / f"{name}.log").open("w+") as log:
        command = [*bench.under_gpuwhy(name, *options), "sh", "-c", both]
        status = subprocess.run(command, env=variables, stdout=log, stderr=log).returncode
        log.seek(0)
        return f"{log.read()}status {status}"


def check(bench: Bench, name: str, variables: dict[str, str]) -> dict[str, bool]:
    def explain(*options: str) -> list[Any]:
        text = bench.explain(name, *options)
        return list(map(json.loads, text.splitlines() if "--calls" in options else [text or "{}"]))

    printed = record(bench, name, variables)
    calls = explain("--calls")
    own = [call for call in calls if call.get("communicator_rank") == 0 and call["order"]]
    rows = [[c[key] for key in ("function", "order", "count", "datatype", "peer")] for c in own]
    if name == "plugin-1":
        # NCCL's translation for this version takes uint8 for float64.
        rows = [["uint8" if value == "float64" else value for value in row] for row in rows]
    snapshots = [explain("--snapshot", "--incident", str(n))[0] for n in range(1, 7)]
    processes = [process for snapshot in snapshots for process in snapshot.get("processes", [])]
    waits = [wait for process in processes for wait in (process["activity"] or {}).get("waits", [])]
    awaited = [each["collective"] for w in waits for each in w["behind"].get("collectives", [])]
    tied = {call["at"] for call in calls if call.get("site", {}).get("tie") == "backward"}
    results = {
        "the job ends well": printed.endswith("status 0"),
        "collectives": [row for row in rows if row[0] not in ("send", "recv")] == COLLECTIVES,
        "sends and receives": sorted(row for row in rows if row[0] in ("send", "recv"))
        == EXCHANGES,
        "ranks": {call["rank"] for call in calls if "communicator" in call} == {0, 1},
        "lines": place("mark: late") in [call.get("at") for call in own],
        "behind the late one": 6 in [collective["order"] for collective in awaited],
        "backward": tied == {place("mark: backward"), place("mark: backward with a gradient")},
    }
    if "NCCL_NVTX_DISABLE" not in variables:
        results |= {k: k in [wait["kind"] for wait in waits] for k in ("creating", "destroying")}
    if "NCCL_PROFILER_PLUGIN" in variables:
        results["the user's plugin"] = printed.count(", kind 2 ") >= 2 * len(COLLECTIVES)
    if name in ("default", "no-nvtx", "plugin-5"):
        results["behind the replay"] = (10, True) in [(c["order"], c["replayed"]) for c in awaited]
    return results


def check_case(bench: Bench, name: str) -> dict[str, bool]:
    """Run one of nccl_cases.py under torchrun, and judge what gpuwhy says."""
    case, size = name.split("-")[0], 3 if name == "mismatch" else 2
    variables = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", **os.environ}
    if case == "healthy":
        variables["CUDA_LAUNCH_BLOCKING"] = "1"
    if name == "healthy-plugin-4":
        variables["NCCL_PROFILER_PLUGIN"] = str(bench.folder / "plugin-4.so")
    options = ["--stall", "4s", "--kill-after", "6s"] if case == "lacking" else []
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    job = ["timeout", "-k", "3", "52", *torchrun, f"--nproc-per-node={size}", str(CASES), case]
    log = bench.folder / f"{name}.log"
    with log.open("w") as file:
        command = [*bench.under_gpuwhy(name, *options), *job]
        status = subprocess.run(command, env=variables, stdout=file, stderr=file).returncode
    printed = " ".join(log.read_text().split())
    verdict = json.loads(bench.explain(name, "--json") or "{}")
    found = (verdict.get("kind"), verdict.get("culprits"))
    if case == "lacking":
        return {
            "the missing ranks": found == ("rank-absent", [2, 3]),
            "the words": "Ranks 2-3 have not joined a group of 4 ranks" in printed,
            "no false comfort": "every rank has come" not in printed,
        }
    if case == "mismatch":
        return {
            "the job ends well": status == 0,
            "the odd rank": found == ("collective-mismatch", [1]),
            "once": printed.count("on the type of all_reduce #21") == 1,
            "as it runs": "wrong data from a collective" in printed,
            "the line": verdict.get("at") == place("mark: odd", CASES),
        }
    return {"the job ends well": status == 0, "no mismatch": "disagree" not in printed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases to run; by default all")
    bench = Bench("nccl-checks", parser)
    cases = {"default": {}, "no-nvtx": {"NCCL_NVTX_DISABLE": "1"}}
    for version in range(1, 6):
        plugin = str(bench.folder / f"plugin-{version}.so")
        flags = ["-shared", "-fPIC", f"-I{TESTKIT}", f"-DVERSION={version}", "-o", plugin]
        subprocess.run(["cc", *flags, TESTKIT / "programs/nccl_plugin.c"], check=True)
        cases[f"plugin-{version}"] = {"NCCL_PROFILER_PLUGIN": plugin}
    names = bench.options.names or [*cases, "lacking", "mismatch", "healthy", "healthy-plugin-4"]

    def run(name: str) -> dict[str, bool]:
        return check(bench, name, cases[name]) if name in cases else check_case(bench, name)

    with ThreadPoolExecutor(len(names)) as pool:
        results = dict(zip(names, pool.map(run, names), strict=True))
    for name, checks in results.items():
        failed = [check for check, passed in checks.items() if not passed]
        print(f"{name}: {len(checks) - len(failed)} of {len(checks)}", *failed, sep="; ")
    bench.save(results)
    sys.exit(not all(all(checks.values()) for checks in results.values()))


if __name__ == "__main__":
    main()
