//! Whether there is colour, and a verdict in it.

use std::io::{self, IsTerminal, Write};

use gpuwhy_present::render::as_text;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Choice {
    /// Use colour, on a terminal or not
    #[arg(long, overrides_with = "no_color")]
    color: bool,
    /// Use no colour, in report files either
    #[arg(long)]
    no_color: bool,
}

impl Choice {
    fn flag(self) -> Option<bool> {
        (self.color || self.no_color).then_some(self.color)
    }

    /// rocSHMEM's reports are coloured unless their own variable says otherwise.
    pub fn in_report(self, is_terminal: bool) -> bool {
        let variable = std::env::var("ROCSHMEM_DEADLOCK_COLOR").unwrap_or_default();
        self.flag().unwrap_or(match variable.trim().to_lowercase().as_str() {
            "" | "always" | "1" | "yes" | "true" => true,
            "never" | "0" | "no" | "false" => false,
            _ => is_terminal && is_welcome(),
        })
    }
}

fn is_welcome() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

/// The summary is bold, and the words that begin advice and gaps are coloured.
pub fn print(choice: Choice, heading: &[String], verdict: &[String], footer: &[String]) -> io::Result<()> {
    let colours = choice.flag().unwrap_or_else(|| io::stdout().is_terminal() && is_welcome());
    let summary = 1 + verdict.iter().skip(1).take_while(|line| line.starts_with("  ")).count();
    let paint = |(at, line): (usize, &String)| match as_text(line) {
        line if !colours => line,
        line if at < summary => format!("\x1b[1m{line}\x1b[0m"),
        line => {
            let marked =
                |(start, style)| Some(format!("\x1b[{style}m{start}\x1b[0m{}", line.strip_prefix(start)?));
            [("Try:", 32), ("Not seen:", 33)].into_iter().find_map(marked).unwrap_or(line)
        }
    };
    let plain = |lines: &[String]| lines.iter().map(|line| as_text(line) + "\n").collect::<String>();
    let parts =
        [plain(heading), verdict.iter().enumerate().map(|line| paint(line) + "\n").collect(), plain(footer)];
    io::stdout().write_all(
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n").as_bytes(),
    )
}
