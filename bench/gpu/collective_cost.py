"""Time a call of real NCCL alone, under gpuwhy and under nsys."""

import argparse
import importlib.util
from pathlib import Path

import turns
from harness import Bench

SENDS = 250


def nccl_folder() -> Path:
    wheel = importlib.util.find_spec("nvidia.nccl")
    if not wheel or not wheel.submodule_search_locations:
        raise SystemExit("NCCL's wheel is not installed; PyTorch brings it")
    return Path(wheel.submodule_search_locations[0], "lib")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for taking turns")
    bench, nccl = Bench("collective-cost", parser), nccl_folder()
    flags = ["-Xlinker", f"{nccl}/libnccl.so.2,-rpath,{nccl}"]
    commands = bench.commands([bench.compile("collective_cost.cu", "collective_cost", *flags)])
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
