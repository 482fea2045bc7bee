"""Time an empty kernel launch on the real driver: alone, under gpuwhy and under nsys."""

import argparse

import turns
from harness import Bench

# Few enough to fit the launch queue, so that the host's time is measured and not the GPU's.
LAUNCHES = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for taking turns")
    bench = Bench("empty-launch", parser)
    program = bench.compile("empty_launch.cu", "empty_launch", "-arch=native")
    commands = {name: [*wrapper, program] for name, wrapper in bench.wrappers().items()}
    with turns.warm_workers(commands, bench.folder, 20 * LAUNCHES) as workers:
        samples = turns.take_turns(workers, LAUNCHES, bench.options.seconds)
    turns.print_table(samples, "µs", 1e6)

    if {"nsys", "gpuwhy --trace"} <= samples.keys():
        rounds = zip(samples["nothing"], samples["gpuwhy --trace"], samples["nsys"], strict=True)
        shares = [(ours - alone) / (theirs - alone) for alone, ours, theirs in rounds]
        share = "{:.2f} ({:.2f} to {:.2f})".format(*turns.median_with_interval(shares))
        print(f"--trace adds {share} of what nsys adds.")

    totals = bench.totals("recording")
    # Each turn starts with one launch that is not timed, and the warm-up is a turn too.
    made = workers["gpuwhy"].units + len(samples["gpuwhy"]) + 1
    print(f"gpuwhy counted {totals['kernel_launches']} of {made} launches.")
    bench.save({"seconds_per_launch": samples, "launches": made, "totals": totals})


if __name__ == "__main__":
    main()
