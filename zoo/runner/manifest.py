"""Reads cases.toml, resolves its line markers, and adds each case's plain run and fixed twin."""

import shlex
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

ZOO = Path(__file__).resolve().parent.parent
SOURCES = ZOO / "cases"
SUITES = ("host", "warps", "profilers", "trace", "ranks", "memory", "crashes")
LAUNCHERS = (None, "torchrun", "each")
ACTIONS = (None, "stop", "type-continue", "interrupt-attach")
STALL_SECONDS = 3
DEFAULT_STALL_SECONDS = 10


class ZooError(Exception):
    """A case cannot be read, built or started."""


@dataclass(frozen=True)
class Case:
    name: str
    suite: str
    command: str
    gpu_look: str
    hang_seconds: float
    alone: bool
    twin: bool = False
    kinds: list[str] = field(default_factory=list)
    contains: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    exit: list[int] = field(default_factory=lambda: [0])
    options: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    action: str | None = None
    line_info: bool = True
    nvshmem: bool = False
    nsys: bool = False
    core: bool = False
    refuses_debugger: bool = False
    progresses: bool = False
    max_pause: float | None = None
    known_miss: str | None = None
    launcher: str | None = None
    patience: int = 1
    beside: str | None = None
    values: dict[str, str] = field(default_factory=dict)
    plain: dict[str, str] = field(default_factory=dict)
    plain_miss: str | None = None
    culprits: list[int] = field(default_factory=list)
    stall_seconds: float = STALL_SECONDS
    # It is a case without its options, and is over with its first verdict.
    headline_only: bool = False

    @property
    def is_plain(self) -> bool:
        return not self.options and self.gpu_look == "never"

    @property
    def program(self) -> tuple[str, bool, bool]:
        return self.command, self.line_info, self.nsys

    @property
    def source(self) -> Path:
        return SOURCES / shlex.split(self.command)[0]

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.command)[1:]


def load(plain_stall: float = DEFAULT_STALL_SECONDS) -> list[Case]:
    entries = tomllib.loads((ZOO / "cases.toml").read_text())["case"]
    cases = [_parse(entry) for entry in entries]
    for case in list(cases):
        if not any(other.is_plain and other.program == case.program for other in cases):
            cases.append(_without_options(case))
    cases += [_fixed_twin(case) for case in cases if not case.twin and case.suite != "profilers"]
    cases = [
        _with_stall(it, plain_stall) if it.is_plain and not it.launcher else it for it in cases
    ]
    names = [case.name for case in cases]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ZooError(f"cases.toml: names are used twice: {', '.join(sorted(repeated))}")
    return cases


def _parse(entry: dict[str, Any]) -> Case:
    host = entry.get("suite") not in ("warps", "profilers")
    stops_gpu = not host and not entry.get("refuses_debugger")
    defaults: dict[str, Any] = {
        "gpu_look": "never" if host else "4s",
        "hang_seconds": 25 if stops_gpu else 18 if "launcher" in entry else 7 if host else 10,
        "alone": stops_gpu,
        "stall_seconds": DEFAULT_STALL_SECONDS if "launcher" in entry else STALL_SECONDS,
    }
    try:
        case = Case(**(defaults | entry))
    except TypeError as error:
        raise ZooError(f"cases.toml: {entry.get('name')}: {error}") from error
    if case.suite not in SUITES or case.action not in ACTIONS or case.launcher not in LAUNCHERS:
        raise ZooError(f"cases.toml: {case.name}: unknown suite, action or launcher")
    if not case.source.is_file():
        raise ZooError(f"cases.toml: {case.name}: {case.source} does not exist")
    values = {path: resolve(text, case.source) for path, text in case.values.items()}
    contains = [resolve(text, case.source) for text in case.contains]
    return replace(case, contains=contains, values=values)


def resolve(text: str, source: Path) -> str:
    """Turn `@name` or `file@name` into the `file:line` that ends in `mark: name`."""
    file, at, marker = text.partition("@")
    if not at:
        return text
    path = SOURCES / file if file else source
    lines = enumerate(path.read_text().splitlines(), 1)
    found = [number for number, line in lines if line.endswith(f" mark: {marker}")]
    if len(found) != 1:
        raise ZooError(f"{path.name} has {len(found)} lines marked {marker}, not one")
    return f"{path.name}:{found[0]}"


def _with_stall(case: Case, seconds: float) -> Case:
    """Its silences grow with --stall, so that those of a healthy job still outlast that."""
    hang_seconds = case.hang_seconds * seconds / case.stall_seconds
    return replace(case, stall_seconds=seconds, hang_seconds=hang_seconds)


def _without_options(case: Case) -> Case:
    return Case(
        f"{case.name}-plain",
        case.suite,
        case.command,
        gpu_look="never",
        hang_seconds=7,
        alone=False,
        twin=case.twin,
        kinds=case.kinds,
        env=case.env,
        line_info=case.line_info,
        nvshmem=case.nvshmem,
        nsys=case.nsys,
        values={path: resolve(text, case.source) for path, text in case.plain.items()},
        known_miss=case.plain_miss,
        headline_only=not case.twin,
    )


def _fixed_twin(case: Case) -> Case:
    return replace(
        case,
        name=f"{case.name}-twin",
        command=f"{case.command} --twin",
        twin=True,
        # Only one process can sample a GPU.
        alone="--pc" in case.options,
        kinds=[],
        culprits=[],
        contains=[],
        values={},
        waits=[],
        exit=[0],
        core=False,
        max_pause=None,
        known_miss=None,
        headline_only=False,
    )
