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
# Two reasons whose shares differ by less than this are level, as two runs of either tool are.
LEVEL = 0.02
# The line, its share of the kernel's samples, and each reason's share of it.
Top = tuple[int, float, dict[str, float]]


def commonest(top: Top) -> str:
    return max(top[2], key=top[2].__getitem__)


def agree(ours: Top, theirs: Top) -> bool:
    share = theirs[2].get(commonest(ours), 0)
    return ours[0] == theirs[0] and share > theirs[2][commonest(theirs)] - LEVEL


def cell(top: Top) -> str:
    return f"line {top[0]} ({top[1]:.0%}), {commonest(top)} ({top[2][commonest(top)]:.1%})"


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
        share = stalls.total() / sum(each.total() for each in lines.values())
        found[kernel.name()] = (line, share, {key: n / stalls.total() for key, n in stalls.items()})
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
            line = kernel["lines"][0]
            stalls = {stall["reason"]: stall["share"] for stall in line["stalls"]}
            # The peer's module gives inlined code the line of its outermost call.
            top = (line["frames"][-1]["line"], line["share"], stalls)
            tops[f"--pc {tier}"][kernel["name"]] = top
    peer = bench.folder / "peer.ncu-rep"
    options = ["--section", "SourceCounters", "--clock-control", "none", "-o", str(peer)]
    subprocess.run([ncu, *options, program, "0"], check=True, stdout=subprocess.DEVNULL)
    tops["Nsight Compute"] = theirs = read_ncu(peer)

    print(f"| Kernel | {' | '.join(tops)} |\n{'|---' * (len(tops) + 1)}|")
    for kernel in theirs:
        cells = [cell(each[kernel]) for each in tops.values()]
        print(f"| {kernel} | {' | '.join(cells)} |")
    bench.save(tops)
    same = all(agree(ours[name], top) for ours in tops.values() for name, top in theirs.items())
    raise SystemExit(0 if same and len(theirs) == 3 else "They disagree.")


if __name__ == "__main__":
    main()
