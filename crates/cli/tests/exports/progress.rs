//! The progress bar.

use std::process::Command;

use crate::support::{succeeded, text};
use crate::synthetic::*;

/// The segment is a pipe, which gets its bytes only once the terminal has shown something.
#[test]
fn long_work_shows_its_progress_on_a_terminal_and_then_clears_it() {
    const SCRIPT: &str = r#"
import os, pty, subprocess, sys
gpuwhy, segment = sys.argv[1:]
records = open(segment, "rb").read()
os.remove(segment)
os.mkfifo(segment)
screen, terminal = pty.openpty()
report = subprocess.Popen([gpuwhy, "report", "job"], stderr=terminal, env={"TERM": "xterm"})
os.close(terminal)
shown = b""
while b"Reading" not in shown:
    shown += os.read(screen, 4096)
with open(segment, "wb") as pipe:
    pipe.write(records)
try:
    while more := os.read(screen, 4096):
        shown += more
except OSError:
    pass
assert report.wait() == 0 and shown.endswith(b"\x1b[2K"), shown
"#;
    let folder = record(&[Script { spans: Vec::new(), ..Script::steps(1) }]);
    let mut python = Command::new("timeout");
    python
        .args(["120", "python3", "-c", SCRIPT, env!("CARGO_BIN_EXE_gpuwhy")])
        .arg(&segments(folder.path())[0]);
    assert!(
        text(&succeeded(python.current_dir(&folder).output().unwrap()).stdout).contains("6 driver calls")
    );
}
