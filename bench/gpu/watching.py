"""What the watcher costs beside one rank and eight, and whether `top` is right about them."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from footprint import Footprint, family
from harness import HERE, Bench

# Each rank takes the launch-bound step, and says when it has begun and how fast it was lately.
JOB = """
import select, sys, time, torch, training
job = training.Training().start()
job.seconds_per_step(20)
sys.stdout.write("warm\\n")
sys.stdout.flush()
ends = []
while not select.select([0], [], [], 0)[0]:
    job.step()
    ends.append(time.monotonic())
rate = sum(end > ends[-1] - 10 for end in ends) / 10
sys.stdout.write(f"{rate} {torch.cuda.max_memory_allocated()}\\n")
"""
RANKS = 'exec 3<&0; for r in $(seq 0 $(($0 - 1))); do RANK=$r WORLD_SIZE=$0 "$@" <&3 & done; wait'
MOST_ERROR = 0.15


def watch(bench: Bench, ranks: int) -> dict[str, Any]:
    name, pipe = f"ranks-{ranks}", subprocess.PIPE
    words = [*bench.under_gpuwhy(name), "sh", "-c", RANKS, str(ranks), sys.executable, "-c", JOB]
    top = [bench.gpuwhy, "top", str(bench.folder / name)]
    with subprocess.Popen(words, cwd=HERE, stdin=pipe, stdout=pipe, text=True) as run:
        assert run.stdout
        if any(run.stdout.readline() != "warm\n" for _ in range(ranks)):
            raise SystemExit("a rank did not start")
        names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in family(run.pid)}
        ours = ("gpuwhy-watch", "gpuwhy-stacks")
        cost = Footprint([pid for pid, its in names.items() if its.startswith(ours)])
        time.sleep(max(bench.options.seconds, 10))
        print(f"The watcher of {ranks}: {cost}.", flush=True)
        subprocess.run([*top, "--once"], check=True)
        shown = json.loads(subprocess.check_output([*top, "--json"]))
        rates, peaks = zip(*map(str.split, run.communicate()[0].splitlines()), strict=True)
    rate, peak = statistics.median(map(float, rates)), max(map(int, peaks))
    shown_peak = max(rank["memory"]["peak"] for rank in shown["ranks"])
    dropped = bench.totals(name)["dropped"]
    print(f"Steps a second: {shown['steps_per_second']:.1f} for top, {rate:.1f} for the job.")
    print(f"Peak bytes: {shown_peak} for top, {peak} for PyTorch. {dropped} records dropped.\n")
    is_right = (
        (shown["state"], len(shown["ranks"])) == ("running", ranks)
        and abs(shown["steps_per_second"] / rate - 1) < MOST_ERROR
        and abs(shown_peak / peak - 1) < MOST_ERROR
    )
    return {"top": shown, "rate": rate, "peak": peak, "is_right": is_right}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each job")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 8])
    bench = Bench("watching", parser)
    results = {ranks: watch(bench, ranks) for ranks in bench.options.ranks}
    bench.save(results)
    return 0 if all(result["is_right"] for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
