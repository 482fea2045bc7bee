"""Show what PyTorch's timeout and Flight Recorder say of the suite `ranks`. See docs/dev/zoo.md."""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from runner import manifest
from runner.build import Programs, environment, in_each_rank
from runner.execute import START_LINE
from runner.manifest import Case

COMPLAINT = re.compile(r"(?m)^.*(caught collective operation timeout|NCCL error|Timed out).*$")
RANK = re.compile(r"\[rank(\d+)\]")
TO_START = 90
# A rank takes about ten seconds to write its dump, and the culprit begins only when another has.
TO_DUMP = 32


def run(case: Case, command: list[str], folder: Path, timeout: float) -> str:
    """Run the case without gpuwhy until PyTorch complains, and give a row of the table."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "dumps").mkdir(parents=True)
    env = environment(replace(case, hang_seconds=timeout + TO_DUMP + 2)) | {
        "ZOO_TIMEOUT_SECONDS": str(timeout),
        "TORCH_FR_BUFFER_SIZE": "2000",
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
        "TORCH_FR_DUMP_TEMP_FILE": str(folder / "dumps" / "rank_"),
    }
    log = folder / "output"
    with log.open("wb") as output:
        job = subprocess.Popen(
            in_each_rank(case, command), stdout=output, stderr=output, env=env, process_group=0
        )
    began, after, first = time.time(), None, ""
    while after is None and time.time() < began + TO_START + timeout:
        has_ended = job.poll() is not None
        text = log.read_text(errors="replace")
        if (start := START_LINE.search(text)) and (found := COMPLAINT.search(text, start.end())):
            after, first = time.time() - float(start[1]), found[0]
        elif has_ended:
            break
        time.sleep(0.1)
    until = time.time() + TO_DUMP
    while job.poll() is None and time.time() < until and len(os.listdir(folder / "dumps")) < 4:
        time.sleep(0.1)
    # torchrun passes the first on to its ranks, which are in sessions of their own.
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, stop)

    analyser = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
    analyser += [str(folder / "dumps"), "-p", "rank_", "--allow-incomplete-ranks"]
    said = subprocess.run(analyser, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    (folder / "analysis").write_bytes(said.stdout)
    findings = re.findall(
        r"(?m)^.*(?:issing ranks|ulprit rank|cannot decide).*$", said.stdout.decode()
    )
    speaker = RANK.search(first)
    dumped = [dump.stat().st_mtime for dump in (folder / "dumps").iterdir()]
    cells = [
        case.name,
        "never" if after is None else f"{after:.0f} s",
        f"rank {speaker[1]}" if speaker else "",
        f"{len(dumped)}, after {max(dumped) - float(start[1]):.0f} s"
        if dumped and start
        else "none",
        "; ".join(finding.strip() for finding in list(dict.fromkeys(findings))[:2]) or "nothing",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=10, help="PyTorch's; its default is 600")
    parser.add_argument("--jobs", type=int, default=6, help="cases at a time")
    parser.add_argument("--out", type=Path, default="gpuwhy-out/peer", help="for logs and dumps")
    options = parser.parse_args()
    cases = [case for case in manifest.load() if case.suite == "ranks" and not case.twin]
    programs, out = Programs(cases, options.out, "nvcc", "native", "nsys"), options.out.resolve()

    def row(case: Case) -> str:
        return run(case, programs.command(case), out / case.name, options.timeout)

    print("| Case | First error after | From | Dumps | The analyser finds |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        for done in as_completed([pool.submit(row, case) for case in cases]):
            print(done.result(), flush=True)


if __name__ == "__main__":
    main()
