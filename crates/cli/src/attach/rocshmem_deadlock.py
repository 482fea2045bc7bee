"""Adds `rocshmem-deadlock-analyze` to rocgdb. It only collects: gpuwhy does the analysis.

    (rocgdb) source rocshmem_deadlock.py
    (rocgdb) rocshmem-deadlock-analyze

With ROCSHMEM_DEADLOCK_AUTO_ANALYZE=1 it runs by itself, at the first stop or crash.
gpuwhy must be on PATH, or be named by GPUWHY_PROGRAM.
"""

import json
import os
import subprocess

import gdb


def answer(command: str) -> str:
    try:
        return gdb.execute(command, to_string=True) or ""
    except gdb.error as error:
        return str(error)


def analyze(options: "list[str]") -> None:
    inferior = gdb.selected_inferior()
    if not inferior.threads():
        raise gdb.GdbError("There is no process: attach to one, or run the program.")
    if any(thread.is_running() for thread in inferior.threads()):
        raise gdb.GdbError("The program is running: stop it first, with `interrupt -a`.")
    program = os.environ.get("GPUWHY_PROGRAM") or "gpuwhy"
    command = [program, "inside-debugger", f"--inferior={inferior.pid}"]
    command += ["--terminal"] * os.isatty(1) + options
    pipe = subprocess.PIPE
    try:
        gpuwhy = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise gdb.GdbError(
            f"Cannot run {program}: {error.strerror}. Put it on PATH, or set GPUWHY_PROGRAM."
        ) from None
    with gpuwhy:
        assert gpuwhy.stdin and gpuwhy.stdout and gpuwhy.stderr
        for line in gpuwhy.stdout:
            message = json.loads(line) if line.startswith(b"{") else {"say": line.decode()}
            if "ask" in message:
                gpuwhy.stdin.write(json.dumps(answer(message["ask"])).encode() + b"\n")
                gpuwhy.stdin.flush()
            else:
                encoding = gdb.host_charset() if hasattr(gdb, "host_charset") else "ascii"
                text = message["say"]
                gdb.write(text if encoding == "UTF-8" else plain(text))
        complaint = gpuwhy.stderr.read().decode(errors="replace").strip()
    if complaint:
        raise gdb.GdbError(plain(complaint))


def plain(text: str) -> str:
    """For a debugger that runs in an ASCII locale."""
    return text.replace("\N{EM DASH}", "-").encode("ascii", "replace").decode()


class Analyze(gdb.Command):  # type: ignore[misc]
    """Group the GPU's waves by backtrace, and say what they wait for in rocSHMEM.

    Usage: rocshmem-deadlock-analyze [OPTION]... [FILE]

      --cull[=PATTERN,...]  Leave out waves at the GPU's own barriers, or with these frames.
      --check-lanes         Compare the lanes' arguments in _wg and _wave calls.
      --stats               Add rocSHMEM's counts of calls.
      --color, --no-color   Override ROCSHMEM_DEADLOCK_COLOR.
      FILE                  Write the report there."""

    def __init__(self) -> None:
        super().__init__("rocshmem-deadlock-analyze", gdb.COMMAND_USER, gdb.COMPLETE_FILENAME)

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.dont_repeat()
        analyze([os.path.expanduser(word) for word in gdb.string_to_argv(argument)])


def analyze_unasked() -> None:
    try:
        analyze([])
    except gdb.GdbError as error:
        gdb.write(f"{error}\n", gdb.STDERR)


def at_first_stop(event: object) -> None:
    gdb.events.stop.disconnect(at_first_stop)
    analyze_unasked()


Analyze()
if os.environ.get("ROCSHMEM_DEADLOCK_AUTO_ANALYZE") == "1":
    if gdb.selected_inferior().threads():
        analyze_unasked()
    else:
        gdb.events.stop.connect(at_first_stop)
