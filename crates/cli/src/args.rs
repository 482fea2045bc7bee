//! The options that several commands share.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_recording::snapshot::Process;

use crate::colour;
use crate::hints::HintFile;

#[derive(Args)]
pub struct Explain {
    /// A recording's folder; GPU core dumps; or logs, Flight Recorder dumps and saved backtraces, as files or a folder
    /// with one for each rank; - for stdin
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Explain this incident, counted from 1 [default: the latest, or a mismatch that led to it]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub incident: Option<u32>,
    /// List the recorded driver calls, one JSON object on each line
    #[arg(long, group = "form", conflicts_with = "incident")]
    pub calls: bool,
    #[command(flatten)]
    pub showing: Showing,
}

/// How `explain` and `attach` give their verdict.
#[derive(Args, Default)]
pub struct Showing {
    /// Show every thread, every group of warps and whole stacks
    #[arg(long, group = "form")]
    pub all: bool,
    /// Print the verdict as JSON
    #[arg(long, group = "form")]
    pub json: bool,
    /// Print the evidence behind the verdict, as JSON
    #[arg(long, group = "form")]
    pub snapshot: bool,
    #[command(flatten)]
    pub reports: ReportOptions,
    #[command(flatten)]
    pub hints: HintOption,
}

#[derive(Args, Default)]
pub struct HintOption {
    /// A TOML file that extends what gpuwhy knows about libraries
    #[arg(long = "hints", value_name = "FILE", env = "GPUWHY_HINTS", value_parser = PathBufValueParser::new().try_map(HintFile::read))]
    pub file: Option<HintFile>,
}

/// The options that `explain` shares with `attach`.
#[derive(Args, Clone, Default)]
pub struct ReportOptions {
    /// Leave out waves at the GPU's own barriers, or those whose backtrace contains one of the patterns
    #[arg(long, value_name = "PATTERN,...", num_args = 0..=1, require_equals = true, default_missing_value = "1", env = "ROCSHMEM_DEADLOCK_CULL")]
    cull: Option<String>,
    #[command(flatten)]
    pub colour: colour::Choice,
}

impl ReportOptions {
    pub fn cull(&self, processes: &mut [Process], hints: &Hints) {
        let patterns = match self.cull.as_deref().map(str::trim) {
            None | Some("0") => return,
            Some("1") => Vec::new(),
            Some(list) => {
                list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(String::from).collect()
            }
        };
        gpuwhy_diagnose::waves::cull(processes, &patterns, hints);
    }
}
