"""What cuda-gdb and a core dump take on a GPU full of warps, and what armed dumps add to a wait."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import turns
from harness import HERE, Bench

ARMED = ["--dump-on-fault", "--kill-after", "10m", "--stall", "5m"]


def look(bench: Bench, command: list[str], option: str) -> tuple[float, str]:
    """The seconds that `attach` takes on the hung job, and the rest of the job's output."""
    release = bench.folder / "release"
    os.mkfifo(release)
    env = os.environ | {"ZOO_RELEASE": str(release), "ZOO_HANG_SECONDS": "40"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout
        pid, began = job.stdout.readline().split()[-1], time.monotonic()
        attach = [bench.gpuwhy, "attach", "--pid", pid, "--stall", "100ms", option]
        said = subprocess.run(attach, cwd=bench.folder, stdout=subprocess.PIPE, text=True).stdout
        seconds = time.monotonic() - began
        with open(release, "r+b", buffering=0) as pipe:
            pipe.write(b"go")
            output = job.stdout.read()
    release.unlink()
    if "await_credit" not in said:
        raise SystemExit(f"attach {option} did not find the odd warp:\n{said}")
    return seconds, output


def wait_us(command: list[str]) -> float:
    return float(subprocess.check_output([*command, "waits"]).split()[0])


def main() -> int:
    bench = Bench("debugger-cost", argparse.ArgumentParser(description=__doc__))
    flags = ["-arch=native", "-lineinfo", "-std=c++17"]
    full = bench.compile("../../zoo/cases/full_chip.cu", "full_chip", *flags)
    waits = bench.compile("safety_job.cu", "safety_job", *flags)
    results = []
    for copy in range(max(bench.options.copies, 3)):
        seconds, output = look(bench, [full], "--gpu")
        (pause,) = re.findall(r"longest pause ([\d.]+)", output)
        figures = {"attach --gpu, s": seconds, "Its longest stop of the job, s": float(pause)}
        armed = bench.under_gpuwhy(f"dump-{copy}", *ARMED)
        figures["attach --dump, s"] = look(bench, [*armed, full], "--dump")[0]
        core = max(Path(bench.folder, f"dump-{copy}/cores").iterdir(), key=os.path.getsize)
        figures["The core, MB"] = core.stat().st_size / 1e6
        plain = wait_us([*bench.under_gpuwhy(f"plain-{copy}"), waits])
        held = wait_us([*bench.under_gpuwhy(f"waits-{copy}", "--dump-on-fault"), waits])
        results.append(figures | {"Added to a wait by --dump-on-fault, µs": held - plain})
        print(results[-1], file=sys.stderr)
    turns.print_means(results)
    bench.save(results)
    speed = [sys.executable, str(HERE.parent / "core_speed.py"), str(core)]
    return subprocess.run([*speed, "--gpuwhy", bench.gpuwhy], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
