"""Time a call of real NCCL alone, under gpuwhy and under nsys."""

import argparse

import turns
from harness import Bench, nccl_flags

SENDS = 250


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for taking turns")
    bench = Bench("collective-cost", parser)
    program = bench.compile("collective_cost.cu", "collective_cost", *nccl_flags())
    commands = bench.commands([program])
    commands = {key: words for key, words in commands.items() if key[0] != "gpuwhy --trace"}
    for copy in range(bench.options.copies):
        wrapper = ["env", "GPUWHY_CALL_SITES=0", *bench.under_gpuwhy(f"no-sites-{copy}")]
        commands["gpuwhy without sites", copy] = [*wrapper, *commands["nothing", copy]]
    with turns.warm_workers(commands, bench.folder, SENDS) as workers:
        medians = turns.take_turns(workers, SENDS, bench.options.seconds)
    turns.print_table(medians, "ns", 1e9)
    bench.save({"seconds_per_call": medians})


if __name__ == "__main__":
    main()
