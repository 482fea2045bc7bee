//! `gpuwhy report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use gpuwhy_diagnose::render::Detail;
use gpuwhy_profile::report::{Report, render};

use crate::explain::latest;
use crate::{print_lines, progress, selection};

#[derive(clap::Args)]
pub struct Options {
    /// A recording's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Show every row, and whole names
    #[arg(long, group = "form")]
    all: bool,
    /// Print everything as JSON
    #[arg(long, group = "form")]
    json: bool,
    #[command(flatten)]
    selection: selection::Options,
}

pub fn report(options: &Options) -> Result<()> {
    let (folder, mut recording) = latest(&options.folder)?;
    options.selection.apply(&folder, &mut recording)?;
    let report = progress::showing("Reading", &recording, 2, || Report::of(&recording));
    if options.json {
        let mut out = BufWriter::new(io::stdout().lock());
        serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
        return Ok(writeln!(out).and_then(|()| out.flush())?);
    }
    let mut lines = render(&report, if options.all { Detail::Everything } else { Detail::OneScreen });
    lines.splice(1..1, selection::sentence(&recording));
    if !report.processes.is_empty() || report.telemetry.is_some() {
        let folder = options.selection.arguments(&folder, &recording);
        lines.push(String::new());
        lines.extend((!options.all).then(|| format!("More: gpuwhy report {folder} --all, --json")));
        lines.push(format!("Timeline: gpuwhy export {folder} --format perfetto -o trace.pftrace"));
    }
    Ok(print_lines(lines)?)
}
