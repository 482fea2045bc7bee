"""What all of a default run adds to a training step, and to a tensor."""

import argparse
import json
import subprocess
import sys

import turns
from harness import HERE, Bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="for the step")
    parser.add_argument("--gpu-bound", action="store_true", help="and not launch-bound")
    bench = Bench("default-cost", parser)
    worker = [sys.executable, str(HERE / "default_worker.py"), str(bench.options.seconds)]
    worker += [str(bench.folder / "turn")] if bench.options.gpu_bound else []
    commands = [[*bench.under_gpuwhy(str(n)), *worker] for n in range(max(bench.options.copies, 3))]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    results = [json.loads(worker.communicate()[0]) for worker in workers]
    turns.print_means([result["figures"] for result in results])
    print(f"{sum(len(result['pairs']) for result in results)} pairs of turns.")
    for copy, result in enumerate(results):
        # This is the step's own count only if nothing reached the black box while it was off.
        totals = bench.totals(str(copy))
        launches = totals["kernel_launches"] / result["recorded_steps"]
        print(f"{launches:.1f} launches for each step with gpuwhy, {totals['dropped']} dropped.")
    bench.save(results)


if __name__ == "__main__":
    main()
