//! The other end of `rocshmem_deadlock.py`: it runs the commands that this asks for, and prints what this says.
//!
//! Each message is a line of JSON: `{"ask": COMMAND}`, which is answered with a string, or `{"say": TEXT}`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use gpuwhy_attach::{Depth, rocgdb_failure, waves};
use gpuwhy_debugger::rocgdb::Failure;
use gpuwhy_present::render::{as_text, not_seen};
use gpuwhy_present::rocshmem::report;
use gpuwhy_recording::json;

use crate::args::{HintOption, ReportOptions};
use crate::hints;

#[derive(clap::Args)]
#[group(id = "inside")]
pub struct Options {
    /// Write the report here, and not to the terminal
    #[arg(id = "report", value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    depth: Depth,
    #[command(flatten)]
    reports: ReportOptions,
    #[command(flatten)]
    hints: HintOption,
    #[arg(long, hide = true, default_value = "0")]
    inferior: u32,
    /// The debugger writes to a terminal.
    #[arg(long, hide = true)]
    terminal: bool,
}

pub fn analyse(options: &Options) -> Result<()> {
    let hints = hints::table(options.hints.file.as_ref())?;
    let mut ask = |command: &str| {
        let mut answer = String::new();
        let talked = send("ask", command).and_then(|()| io::stdin().read_line(&mut answer));
        talked.ok().and_then(|_| serde_json::from_str(&answer).ok()).ok_or(Failure::Cancelled)
    };
    let mut process = waves::collect(&mut ask, options.depth, &hints)
        .map_err(|failure| anyhow!(rocgdb_failure(&failure, None)))?;
    process.host.pid = options.inferior;
    options.reports.cull(std::slice::from_mut(&mut process), &hints);
    let text = report(
        &process,
        &hints,
        options.reports.colour.in_report(options.terminal && options.file.is_none()),
    );
    match &options.file {
        Some(file) => {
            std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?
        }
        None => send("say", &text)?,
    }
    Ok(process
        .gpu
        .iter()
        .flat_map(|gpu| &gpu.gaps)
        .try_for_each(|gap| send("say", &(as_text(&not_seen(gap)) + "\n")))?)
}

fn send(kind: &str, text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    json::to_writer(&mut out, &serde_json::json!({ kind: text }))?;
    writeln!(out)
}
