//! Text on stdout and stderr.

use std::io::{self, Write};

use gpuwhy_present::render::as_text;

/// `gpuwhy … | head` is no error.
pub fn is_unread(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// One line on stderr, which may be closed or full.
pub fn say(line: &str) {
    let _ = io::stderr().write_all(format!("gpuwhy: {}\n", as_text(line)).as_bytes());
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let text: String = lines.into_iter().map(|line| as_text(&line) + "\n").collect();
    io::stdout().write_all(text.as_bytes())
}
