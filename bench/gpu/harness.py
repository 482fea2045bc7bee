"""What the GPU benchmarks share: options, compiling, and reading a recording's totals."""

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def nccl_flags() -> list[str]:
    """What nvcc needs to link with the NCCL that PyTorch uses."""
    wheel = importlib.util.find_spec("nvidia.nccl")
    if not wheel or not wheel.submodule_search_locations:
        raise SystemExit("NCCL's wheel is not installed; PyTorch brings it")
    folder = Path(wheel.submodule_search_locations[0], "lib")
    return ["-Xlinker", f"{folder}/libnccl.so.2,-rpath,{folder}"]


class Bench:
    """The common options, and a fresh folder under --out for this run's files."""

    def __init__(self, name: str, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--gpuwhy", default="gpuwhy", help="the executable to measure")
        parser.add_argument("--nvcc", default="nvcc")
        parser.add_argument("--nsys", default="nsys", help="the peer; left out if it is missing")
        parser.add_argument("--copies", type=int, default=4, help="processes for each method")
        parser.add_argument("--out", type=Path, default="gpuwhy-out/bench")
        self.options = parser.parse_args()
        gpuwhy = shutil.which(self.options.gpuwhy)
        if not gpuwhy:
            parser.error(f"{self.options.gpuwhy} is not an executable; see --gpuwhy")
        self.gpuwhy = str(Path(gpuwhy).resolve())
        self.options.out.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.options.out.resolve()))

    def compile(self, source: str, output: str, *flags: str) -> str:
        path = str(self.folder / output)
        command = [self.options.nvcc, "-O2", str(HERE / source), "-o", path, *flags]
        subprocess.run(command, check=True)
        return path

    def under_gpuwhy(self, recording: str, *options: str) -> list[str]:
        return [self.gpuwhy, "run", "-o", str(self.folder / recording), *options, "--"]

    def commands(self, program: list[str]) -> dict[tuple[str, int], list[str]]:
        """The program under each method. Processes differ in speed, so each has several copies."""
        nsys = shutil.which(self.options.nsys)
        if not nsys:
            print(f"{self.options.nsys} not found, so nsys is left out", file=sys.stderr)
        commands: dict[tuple[str, int], list[str]] = {}
        for copy in range(self.options.copies):
            wrappers = {
                "nothing": [],
                "gpuwhy": self.under_gpuwhy(f"recording-{copy}"),
                "gpuwhy --trace": self.under_gpuwhy(f"traced-{copy}", "--trace"),
            }
            if nsys:
                report = str(self.folder / f"nsys-{copy}")
                wrappers["nsys"] = [nsys, "profile", "-t", "cuda", "-s", "none", "-o", report]
            commands |= {(name, copy): [*words, *program] for name, words in wrappers.items()}
        return commands

    def explain(self, recording: str, *options: str) -> str:
        """Empty if there is nothing to explain."""
        command = [self.gpuwhy, "explain", str(self.folder / recording), *options]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def totals(self, recording: str) -> dict[str, int]:
        command = [self.gpuwhy, "explain", str(self.folder / recording), "--json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if done.returncode not in (0, 3):
            raise subprocess.CalledProcessError(done.returncode, command)
        return dict(json.loads(done.stdout)["totals"])

    def report(self, recording: str, *options: str) -> dict[str, Any]:
        command = [self.gpuwhy, "report", str(self.folder / recording), "--json", *options]
        return dict(json.loads(subprocess.check_output(command)))

    def save(self, results: object) -> None:
        path = self.folder / "results.json"
        path.write_text(json.dumps(results, indent=2) + "\n")
        print(f"\nAll figures: {path}")
