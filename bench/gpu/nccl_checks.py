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
from typing import Any

from harness import HERE, Bench

JOB = HERE / "nccl_job.py"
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


def place(mark: str) -> str:
    lines = JOB.read_text().splitlines()
    return next(f"{JOB.name}:{n}" for n, line in enumerate(lines, 1) if line.endswith(mark))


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
        command = [bench.gpuwhy, "explain", str(bench.folder / name), *options]
        text = subprocess.run(command, capture_output=True, text=True).stdout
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


def main() -> None:
    bench = Bench("nccl-checks", argparse.ArgumentParser(description=__doc__))
    cases = {"default": {}, "no-nvtx": {"NCCL_NVTX_DISABLE": "1"}}
    for version in range(1, 6):
        plugin = str(bench.folder / f"plugin-{version}.so")
        flags = ["-shared", "-fPIC", f"-I{TESTKIT}", f"-DVERSION={version}", "-o", plugin]
        subprocess.run(["cc", *flags, TESTKIT / "programs/nccl_plugin.c"], check=True)
        cases[f"plugin-{version}"] = {"NCCL_PROFILER_PLUGIN": plugin}
    with ThreadPoolExecutor(len(cases)) as pool:
        results = dict(zip(cases, pool.map(lambda c: check(bench, *c), cases.items()), strict=True))
    for name, checks in results.items():
        failed = [check for check, passed in checks.items() if not passed]
        print(f"{name}: {len(checks) - len(failed)} of {len(checks)}", *failed, sep="; ")
    bench.save(results)
    sys.exit(not all(all(checks.values()) for checks in results.values()))


if __name__ == "__main__":
    main()
