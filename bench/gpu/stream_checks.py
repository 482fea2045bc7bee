"""Follow a hang through green contexts, their events, an updated graph and batched waits."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import Bench, nccl_flags

# Each way of stream_waits.cu, a function that must be in its recording, and the kernel to blame.
WAYS = {
    "context-event": ("cuCtxRecordEvent", "await_reply"),
    "context-wait": ("cuCtxWaitEvent", "await_reply"),
    "green-wait": ("cuGreenCtxWaitEvent", "await_reply"),
    "update": ("cuGraphExecUpdate", "await_reply"),
    "batch-wait": ("cuStreamBatchMemOp", None),
    "batch-write": ("cuStreamBatchMemOp", "await_reply"),
    "window": ("ncclCommWindowRegister", "await_reply"),
    "multicast": ("cuMulticastBindMem", "await_reply"),
}
UNSUPPORTED = 77
# The default --stall is 10 s.
HANG_SECONDS = 13


def check(bench: Bench, program: str, way: str) -> str:
    alone = subprocess.run([program, way, "0.2"], capture_output=True, text=True)
    if alone.returncode == UNSUPPORTED:
        return f"skipped  {way}, which this machine refuses. {alone.stderr.strip()}"
    command = [*bench.under_gpuwhy(way), program, way, str(HANG_SECONDS)]
    watched = subprocess.run(command, capture_output=True, text=True)
    print(f"## {way}\n{alone.stderr}{watched.stderr}", file=sys.stderr)
    verdict = json.loads(bench.explain(way, "--json", "--incident", "1") or "{}")
    call, kernel = WAYS[way]
    checks = {
        "its result alone": alone.returncode == 0,
        "its result under gpuwhy": watched.returncode == 0,
        "the record of the call": call in bench.explain(way, "--calls"),
        "the kind": verdict.get("kind") == "gpu-wait",
        "the kernel": verdict.get("kernel") == kernel,
    }
    failed = [name for name, is_right in checks.items() if not is_right]
    return f"FAIL  {way}: {', '.join(failed)}" if failed else f"pass  {way}"


def main() -> int:
    bench = Bench("streams", argparse.ArgumentParser(description=__doc__))
    flags = ["-g", "-arch=native", "-lcuda", *nccl_flags()]
    program = bench.compile("stream_waits.cu", "stream_waits", *flags)
    with ThreadPoolExecutor(len(WAYS)) as pool:
        results = list(pool.map(lambda way: check(bench, program, way), WAYS))
    print(*results, sep="\n")
    return any(result.startswith("FAIL") for result in results)


if __name__ == "__main__":
    sys.exit(main())
