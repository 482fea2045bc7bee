"""Count the samplers of ranks that start at once, and measure a sampler beside node_exporter."""

import argparse
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "gpu"))
from footprint import Footprint, family

RANKS = 16


def running(folder: Path, *hidden: str) -> list[int]:
    """The processes in a folder that run one of gpuwhy's hidden commands."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            if words[0] == "gpuwhy" and words[1] in hidden and (process / "cwd").samefile(folder):
                found.append(int(process.name))
    return found


def wait_until(is_so: Callable[[], object], seconds: float = 30) -> bool:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def links(sampler: int) -> int:
    with contextlib.suppress(OSError):
        names = Path(f"/proc/{sampler}/task").glob("*/comm")
        return sum(name.read_text() == "link\n" for name in names)
    return 0


def one_round(gpuwhy: str, folder: Path, kills_watchers: bool) -> tuple[bool, float | None]:
    """Whether all ranks had one and the same sampler, and how long it outlived SIGKILL."""
    # Every rank waits at a gate, which opens when the pipe closes.
    script = f'exec 3<&0; for _ in $(seq {RANKS}); do (read _ <&3; exec "$@") & done; wait'
    command = ["sh", "-c", script, "sh", gpuwhy, "run", "-o", "out", "--", "sleep", "600"]
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
    ) as job:
        time.sleep(0.05)
        if job.stdin:
            job.stdin.close()
        joined = wait_until(lambda: [links(pid) for pid in running(folder, "sampler")] == [RANKS])
        watchers = running(folder, "watch") if kills_watchers else []
        killed = time.monotonic()
        os.killpg(job.pid, signal.SIGKILL)
        for pid in watchers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    is_gone = wait_until(lambda: not running(folder, "sampler", "source"), 10)
    lasted = time.monotonic() - killed
    wait_until(lambda: not running(folder, "watch"))
    # Each sampler that ever ran has left a folder.
    ever = len(list(folder.glob("out/telemetry/*")))
    return joined and ever == 1, lasted if is_gone else None


def election(gpuwhy: str, rounds: int) -> None:
    results = []
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            results.append(one_round(gpuwhy, Path(folder), number % 2 == 1))
    lasted = sorted(seconds for _, seconds in results if seconds is not None)
    print(f"Exactly one sampler for {RANKS} ranks: {sum(one for one, _ in results)} of {rounds}.")
    print(f"None left after SIGKILL: {len(lasted)} of {rounds}.")
    print(f"Gone after {lasted[len(lasted) // 2]:.2f} s in the median, {lasted[-1]:.2f} s at most.")


def cost(gpuwhy: str, exporter: str | None, sysfs: str, seconds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(*command: str) -> int:
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            return process.pid

        holder = start(gpuwhy, "sample", "-o", folder, "--sysfs", sysfs)
        if exporter:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                address = f"127.0.0.1:{probe.getsockname()[1]}"
            alike = ["cpu", "meminfo", "pressure", "vmstat", "infiniband", "drm", "hwmon"]
            flags = [f"--collector.{name}" for name in ["disable-defaults", *alike]]
            peer = start(exporter, f"--web.listen-address={address}", "--path.sysfs", sysfs, *flags)
        time.sleep(2)
        footprints = {"gpuwhy's sampler": Footprint(family(holder)[1:])}
        if exporter:
            footprints["node_exporter, asked once a second"] = Footprint([peer])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(seconds):
            time.sleep(1)
            if exporter:
                direct.open(f"http://{address}/metrics").read()
        for name, footprint in footprints.items():
            print(f"{name}: {footprint}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["election", "cost"])
    parser.add_argument("--gpuwhy", default="gpuwhy", help="the executable to measure")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--sysfs", default="/sys")
    parser.add_argument("--node-exporter", default="prometheus-node-exporter", help="the peer")
    options = parser.parse_args()
    gpuwhy = shutil.which(options.gpuwhy)
    if not gpuwhy:
        parser.error(f"{options.gpuwhy} is not an executable; see --gpuwhy")
    if options.what == "election":
        election(os.path.abspath(gpuwhy), options.rounds)
    else:
        cost(gpuwhy, shutil.which(options.node_exporter), options.sysfs, options.seconds)


if __name__ == "__main__":
    main()
