"""Plant one hang or fault in each of many random jobs, and score the kernel that is named."""

import argparse
import importlib.util
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import HERE, Bench

# In turn, so that any ten seeds have this mix.
FRAMEWORKS = ("torch", "cuda", "cupy", "torch", "jax", "torch", "cupy", "cuda", "torch", "cupy")
HANGS = 0.25
# Each of its processes holds a context, and an H200 began to refuse them at about 38.
WAVE = 28
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


def bare(kernel: str) -> str:
    return kernel.partition("<")[0].rpartition("::")[2]


def outcome(planted: dict[str, Any], verdict: dict[str, Any]) -> str:
    place = f"planted_job.py:{planted['line']}"
    kernel, at = verdict.get("kernel"), verdict.get("at")
    if kernel is None:
        suspects = [launch["kernel"] or "" for launch in verdict.get("launches", [])]
        return "one of several" if planted["kernel"] in map(bare, suspects) else "missed"
    if planted["kernel"] != bare(kernel):
        return "wrong, as certain" if verdict["confidence"] == "certain" else "wrong"
    return "exact" if place == at else "right kernel, other line"


class Case:
    def __init__(self, bench: Bench, library: str, seed: int, deed: str) -> None:
        self.bench, self.seed, self.name = bench, seed, f"case-{seed}"
        self.framework = FRAMEWORKS[seed % len(FRAMEWORKS)]
        self.output = bench.folder / f"{self.name}.txt"
        job = [
            sys.executable,
            str(HERE / "planted_job.py"),
            self.framework,
            str(seed),
            library,
            deed,
        ]
        self.deadline = time.monotonic() + bench.options.timeout
        with self.output.open("wb") as file:
            self.process = subprocess.Popen(
                [*bench.under_gpuwhy(self.name), *job],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=os.environ | ENVIRONMENT,
            )
        while "warm" not in self.lines() and self.process.poll() is None and self.time_left():
            time.sleep(0.1)

    def lines(self) -> list[str]:
        return self.output.read_text(errors="replace").splitlines()

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def finish(self) -> dict[str, Any]:
        try:
            self.process.communicate(timeout=self.bench.options.timeout)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            self.process.wait()
        verdict = json.loads(self.bench.explain(self.name, "--json") or "{}")
        plants = [json.loads(line) for line in self.lines() if line.startswith('{"kernel"')]
        result = {"seed": self.seed, "framework": self.framework, "outcome": "not planted"}
        result |= {key: verdict.get(key) for key in ("summary", "at", "confidence")}
        if plants:
            result |= {"planted": plants[0], "outcome": outcome(plants[0], verdict)}
        print(json.dumps(result), file=sys.stderr)
        return result


def run_all(bench: Bench, library: str) -> list[dict[str, Any]]:
    """A hang slows every process on its GPU, so hangs come in waves that begin warm."""
    options = bench.options
    seeds = options.seeds or range(options.first_seed, options.first_seed + options.cases)
    hangs = [seed for seed in seeds if random.Random(-1 - seed).random() < HANGS]
    faults = [seed for seed in seeds if seed not in hangs]
    with ThreadPoolExecutor(options.jobs) as pool, ThreadPoolExecutor(WAVE) as wave_pool:
        results = list(pool.map(lambda seed: Case(bench, library, seed, "fault").finish(), faults))
        for start in range(0, len(hangs), WAVE):
            wave = pool.map(lambda it: Case(bench, library, it, "hang"), hangs[start:][:WAVE])
            results += wave_pool.map(Case.finish, list(wave))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--seeds", type=int, nargs="+", help="only these, to repeat or finish a run"
    )
    parser.add_argument("--jobs", type=int, default=16, help="cases at a time")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one case")
    bench = Bench("planted", parser)
    jaxlib = importlib.util.find_spec("jaxlib")
    if not jaxlib or not jaxlib.origin:
        parser.error("this needs JAX, PyTorch and CuPy")
    headers = Path(jaxlib.origin).with_name("include")
    flags = ["-arch=native", "-std=c++17", "-shared", "-Xcompiler=-fPIC", "-w", "-DWITH_XLA"]
    library = bench.compile("planted.cu", "planted.so", *flags, f"-I{headers}")

    results = run_all(bench, library)
    print("| Outcome | Hangs | Faults |\n|---|---|---|")
    counts = Counter((it["outcome"], it.get("planted", {}).get("hangs", False)) for it in results)
    for name in sorted({name for name, _ in counts}):
        print(f"| {name} | {counts[name, True]} | {counts[name, False]} |")
    bench.save(results)
    sys.exit(any(name.startswith(("wrong", "missed", "not")) for name, _ in counts))


if __name__ == "__main__":
    main()
