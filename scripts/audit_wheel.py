"""Checks a wheel's executable, and the libraries inside it, which auditwheel alone does not see."""

import io
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

NEWEST_GLIBC = (2, 17)
LARGEST_PAGE = {"x86_64": 4 << 10, "aarch64": 64 << 10}
# The black box in two builds, the tracer, and THAPI's library.
CARRIED = 4


def carried(executable: bytes) -> Iterator[bytes]:
    """Each library begins as the executable does, and ends with its section headers."""
    for match in re.finditer(re.escape(executable[:7]) + b".{9}\3\0", executable[1:], re.DOTALL):
        start = match.start() + 1
        headers_at, size, count = struct.unpack_from("<Q10xHH", executable, start + 40)
        yield executable[start : start + headers_at + size * count]


def faults(file: Path, arch: str) -> Iterator[str]:
    text = subprocess.check_output(["readelf", "-WldV", file], text=True)
    versions = [tuple(map(int, found.split("."))) for found in re.findall(r"GLIBC_([\d.]+)", text)]
    newest = max(versions, default=())
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", text)
    glibc = ".".join(map(str, newest)) or "any"
    print(f"{file.name:12}{file.stat().st_size:>10} bytes  glibc {glibc:6} {' '.join(needed)}")
    if newest > NEWEST_GLIBC or re.search(r"GLIBC_[A-Z]", text):
        yield "needs a newer glibc"
    if "RPATH" in text or "RUNPATH" in text:
        yield "looks for libraries in a folder of the machine that built it"
    if min(int(align, 16) for align in re.findall(r"LOAD .* (\w+)\n", text)) < LARGEST_PAGE[arch]:
        yield "cannot be loaded where pages are large"


def main(wheel: Path) -> None:
    arch = next(arch for arch in LARGEST_PAGE if wheel.stem.endswith(arch))
    original = zipfile.ZipFile(wheel)
    executable = original.read(next(name for name in original.namelist() if "/scripts/" in name))
    libraries = sorted(set(carried(executable)), key=len)
    files = {f"carried{n}.so": library for n, library in enumerate(libraries)}
    found = [] if len(files) == CARRIED else [f"{len(files)} libraries are carried, not {CARRIED}"]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"gpuwhy": executable, **files}.items():
            Path(folder, name).write_bytes(content)
            found += [f"{name} {fault}" for fault in faults(Path(folder, name), arch)]

        # auditwheel gets a copy of the wheel in which they are files.
        opened = io.BytesIO()
        with zipfile.ZipFile(opened, "w") as copy:
            for name in original.namelist():
                rows = "".join(f"{file},,\n" for file in files) if name.endswith("/RECORD") else ""
                copy.writestr(name, original.read(name) + rows.encode())
            for name, content in files.items():
                copy.writestr(name, content)
        Path(folder, wheel.name).write_bytes(opened.getvalue())
        show = [sys.executable, "-m", "auditwheel", "show", str(Path(folder, wheel.name))]
        said = " ".join(subprocess.check_output(show, text=True).split())
    if f'platform tag: "manylinux_2_17_{arch}"' not in said:
        found.append(f"auditwheel says: {said}")
    if found:
        sys.exit("\n".join(found))
    print(f"{wheel.name} needs no more than glibc 2.17.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
