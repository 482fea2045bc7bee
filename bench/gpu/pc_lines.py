"""Compare the hottest line and stall reason of three kernels with Nsight Compute's."""

import argparse
import importlib
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from harness import Bench

PREFIX = "smsp__pcsamp_warps_issue_stalled_"
# The line, its share of the kernel's samples, its commonest reason, and that reason's share of it.
Top = tuple[int, float, str, float]


def read_ncu(path: Path) -> dict[str, Top]:
    """The module is the one that comes with Nsight Compute."""
    kernels = importlib.import_module("ncu_report").load_report(str(path)).range_by_idx(0)
    found = {}
    for kernel in map(kernels.action_by_idx, range(kernels.num_actions())):
        lines: dict[int, Counter[str]] = {}
        for name in kernel.metric_names():
            if not name.startswith(PREFIX) or name.endswith("_not_issued"):
                continue
            metric = kernel.metric_by_name(name)
            for at in range(metric.num_instances()):
                if source := kernel.source_info(metric.correlation_ids().as_uint64(at)):
                    stalls = lines.setdefault(source.line(), Counter())
                    stalls[name.removeprefix(PREFIX)] += metric.as_uint64(at)
        line, stalls = max(lines.items(), key=lambda item: item[1].total())
        reason, samples = stalls.most_common(1)[0]
        share = stalls.total() / sum(each.total() for each in lines.values())
        found[kernel.name()] = (line, share, reason, samples / stalls.total())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ncu", default="ncu", help="the peer")
    parser.add_argument("--ncu-python", type=Path, help="its folder extras/python")
    bench = Bench("pc-lines", parser)
    ncu = shutil.which(bench.options.ncu) or parser.error("there is no ncu; see --ncu")
    installed = [Path(ncu).resolve().parent, *Path("/opt/nvidia/nsight-compute").glob("*")]
    sys.path += map(str, [bench.options.ncu_python, *(at / "extras/python" for at in installed)])
    program = bench.compile("pc_bound.cu", "pc_bound", "-arch=native", "-lineinfo")

    tops: dict[str, dict[str, Top]] = {}
    for tier in ("continuous", "serialized"):
        subprocess.run([*bench.under_gpuwhy(tier, "--pc", tier), program, "2"], check=True)
        tops[f"--pc {tier}"] = {}
        for kernel in bench.report(tier)["pc_sampling"]["kernels"]:
            line, stall = kernel["lines"][0], kernel["lines"][0]["stalls"][0]
            top = (line["line"], line["share"], stall["reason"], stall["share"])
            tops[f"--pc {tier}"][kernel["name"]] = top
    peer = bench.folder / "peer.ncu-rep"
    options = ["--section", "SourceCounters", "--clock-control", "none", "-o", str(peer)]
    subprocess.run([ncu, *options, program, "0"], check=True, stdout=subprocess.DEVNULL)
    tops["Nsight Compute"] = theirs = read_ncu(peer)

    print(f"| Kernel | {' | '.join(tops)} |\n{'|---' * (len(tops) + 1)}|")
    for kernel in theirs:
        cells = ["line {} ({:.0%}), {} ({:.0%})".format(*ours[kernel]) for ours in tops.values()]
        print(f"| {kernel} | {' | '.join(cells)} |")
    bench.save(tops)
    agree = all(
        ours[name][::2] == top[::2] for ours in tops.values() for name, top in theirs.items()
    )
    raise SystemExit(0 if agree and len(theirs) == 3 else "They disagree.")


if __name__ == "__main__":
    main()
