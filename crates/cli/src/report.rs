//! `gpuwhy report`.

use std::path::PathBuf;

use anyhow::Result;
use gpuwhy_present::render::Detail;
use gpuwhy_profile::report::{Report, render};

use crate::console::print_lines;
use crate::explain::latest;
use crate::output::print_json;
use crate::{page, progress, selection};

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
    /// Write one page for a browser, with a timeline and a flame graph, that needs no other file
    #[arg(long, group = "form", value_name = "FILE")]
    html: Option<PathBuf>,
    /// How large the page may be; beyond it, parts of the timeline keep only their outline
    #[arg(long, requires = "html", value_name = "SIZE", default_value = "20MB", value_parser = page::limit)]
    html_limit: u64,
    #[command(flatten)]
    selection: selection::Options,
}

pub fn report(options: &Options) -> Result<()> {
    let (folder, mut recording) = latest(&options.folder)?;
    options.selection.apply(&folder, &mut recording)?;
    if let Some(output) = &options.html {
        return page::page(&folder, &recording, output, options.html_limit);
    }
    let report = progress::showing("Reading", &recording, Report::PASSES, || Report::of(&recording));
    if options.json {
        return print_json(&report);
    }
    let mut lines = render(&report, if options.all { Detail::Everything } else { Detail::OneScreen });
    lines.splice(1..1, selection::sentence(&recording));
    if !report.processes.is_empty() || report.telemetry.is_some() {
        let folder = options.selection.arguments(&folder, &recording);
        lines.push(String::new());
        lines.extend(
            (!options.all).then(|| format!("More: gpuwhy report {folder} --all, --json, --html page.html")),
        );
        lines.push(format!("Timeline: gpuwhy export {folder} --format perfetto -o trace.pftrace"));
    }
    Ok(print_lines(lines)?)
}
