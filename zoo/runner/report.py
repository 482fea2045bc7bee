"""Writes the scoreboard and the fixtures."""

import gzip
import json
import subprocess
from dataclasses import asdict
from pathlib import Path

from .execute import explain
from .manifest import Case
from .score import Score


def machine() -> dict[str, str | None]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        gpu, driver = subprocess.check_output(query, text=True).splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.CalledProcessError, IndexError, ValueError):
        return {"gpu": None, "driver": None}
    return {"gpu": gpu, "driver": driver}


def write_scoreboard(scores: list[Score], hardware: dict[str, str | None], out: Path) -> str:
    lines = ["| Case | Verdict | Delay, s | Exit | Result |", "|---|---|---|---|---|"]
    for score in scores:
        delay = "" if score.delay is None else f"{score.delay:.2f}"
        result = "; ".join(score.misses).replace("|", "\\|").replace("\n", " ") or "right"
        if score.pause is not None:
            result += f" (paused {score.pause:.2f} s)"
        status = "" if score.exit is None else score.exit
        lines.append(f"| {score.name} | {score.kind or ''} | {delay} | {status} | {result} |")

    def tally(twin: bool) -> str:
        right = [not score.misses for score in scores if score.twin == twin]
        return f"{sum(right)} of {len(right)}"

    lines.append(f"\nRight: {tally(False)} failures and {tally(True)} healthy twins.")
    lines.append(f"GPU: {hardware['gpu']}, driver {hardware['driver']}.\n")
    text = "\n".join(lines)
    (out / "scoreboard.md").write_text(text)
    _write_json(out / "scoreboard.json", {**hardware, "cases": [asdict(s) for s in scores]})
    return text


def save_fixture(
    case: Case, gpuwhy: Path, folder: Path, fixtures: Path, hardware: dict[str, str | None]
) -> bool:
    """Save the case's snapshot and its entry in expected.json, keeping the other entries."""
    snapshot = explain(gpuwhy, folder, "--snapshot")
    if not snapshot:
        return False
    fixtures.mkdir(parents=True, exist_ok=True)
    (fixtures / f"{case.name}.json.gz").write_bytes(gzip.compress(snapshot, mtime=0))
    index = fixtures / "expected.json"
    expected = json.loads(index.read_text()) if index.exists() else {}
    expected[case.name] = {
        "kinds": case.kinds,
        "contains": case.contains + (["CUPTI"] if case.refuses_look else []),
        "waits": case.waits,
        **({"culprits": case.culprits} if case.culprits else {}),
        "twin": case.twin,
        **hardware,
    }
    _write_json(index, dict(sorted(expected.items())))
    return True


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")
