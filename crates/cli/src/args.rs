//! The command line. Its commands, flags and variables are a promise to scripts.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PathBufValueParser, TypedValueParser};
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, ValueHint};

use crate::help::with_examples;
use crate::hints::HintFile;
use crate::values::{self, OrNever};

/// Tells you why a GPU job hangs, crashes or is slow.
#[derive(Parser)]
#[command(name = "gpuwhy", version, max_term_width = 100)]
pub enum Command {
    /// Run a job under the recorder and the watcher
    Run(Box<Run>),
    /// Explain a job that is already running, under gpuwhy or not
    Attach(crate::attach::Options),
    /// Explain a recording, GPU core dumps, or saved backtraces
    Explain(Explain),
    /// Say where a recorded job's time went
    Report(crate::report::Options),
    /// Write a recording for Perfetto, HolisticTraceAnalysis, pprof or SQLite
    Export(crate::export::Options),
    /// Record this node's telemetry, without a job
    Sample(crate::sample::Options),
    /// Say what works on this machine, what does not, and how to fix it
    Check {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the C headers (DIR/include), libraries (DIR/lib) and examples
    Sdk {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Cause a real hang on the GPU and explain it; without a GPU, explain a recorded one
    Demo,
    /// Print a shell's completions
    Completions { shell: crate::completions::Shell },
    #[command(hide = true)]
    Watch { settings: i32, listener: i32 },
    #[command(flatten)]
    AttachHelper(crate::attach::Helper),
    #[command(flatten)]
    SampleHelper(crate::sample::Helper),
    #[command(hide = true)]
    Look,
    #[command(hide = true)]
    Warps,
    #[command(hide = true)]
    Hang { seconds: u64 },
}

#[derive(Args)]
pub struct Run {
    /// The recording's folder [default: gpuwhy-out/ plus the job's id, or the date and time]
    #[arg(short, long, value_name = "DIR", env = "GPUWHY_OUTPUT")]
    pub output: Option<PathBuf>,
    /// How long a wait may last before it is looked at
    #[arg(long, value_name = "DURATION", env = "GPUWHY_STALL", default_value = "10s", value_parser = values::duration)]
    pub stall: Duration,
    /// How long a stall may last before cuda-gdb reads the GPU's warps, at some risk to the job
    #[arg(long, value_name = "DURATION", env = "GPUWHY_GPU_LOOK", default_value = "never", value_parser = values::or_never)]
    pub gpu_look: OrNever,
    /// End a job that has been stuck this long, and exit with 124; one that is working is spared
    #[arg(long, value_name = "DURATION", env = "GPUWHY_KILL_AFTER", default_value = "never", value_parser = values::or_never)]
    pub kill_after: OrNever,
    /// A shell command that gets the verdict's JSON on stdin at a stall, a resume and a fault
    #[arg(long, value_name = "COMMAND", env = "GPUWHY_HOOK", hide_env_values = true)]
    pub hook: Option<OsString>,
    /// Make a GPU fault write a core dump and abort the job
    #[arg(long, env = "GPUWHY_DUMP_ON_FAULT", value_parser = BoolishValueParser::new())]
    pub dump_on_fault: bool,
    #[command(flatten)]
    pub tracing: crate::run::tracing::Options,
    /// Print each traced process's counters when it ends
    #[arg(short, long, env = "GPUWHY_VERBOSE", value_parser = BoolishValueParser::new())]
    pub verbose: bool,
    /// The most disk that each rank's recording may take
    #[arg(long, value_name = "SIZE", env = "GPUWHY_KEEP", default_value = "256MiB", value_parser = values::keep)]
    pub keep: u64,
    #[command(flatten)]
    pub telemetry: crate::sample::RunOptions,
    #[command(flatten)]
    pub hints: HintOption,
    /// The job
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Explain {
    /// A recording's folder; GPU core dumps; or saved backtraces and reports, as files or a folder with one
    /// for each rank; - for stdin
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Explain this incident, counted from 1 [default: the latest]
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
    pub reports: crate::explain::ReportOptions,
    #[command(flatten)]
    pub hints: HintOption,
}

#[derive(Args, Default)]
pub struct HintOption {
    /// A TOML file that extends what gpuwhy knows about libraries
    #[arg(long = "hints", value_name = "FILE", env = "GPUWHY_HINTS", value_parser = PathBufValueParser::new().try_map(HintFile::read))]
    pub file: Option<HintFile>,
}

pub fn definition() -> clap::Command {
    with_examples(Command::command()).mut_subcommands(with_examples)
}

pub fn parse_from(words: impl IntoIterator<Item: Into<OsString> + Clone>) -> Result<Command, clap::Error> {
    // Job scripts clear a variable by setting it to nothing.
    let unless_empty = |arg: Arg| match arg.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => arg.env(None),
        _ => arg,
    };
    let definition = definition().mut_subcommands(|command| command.mut_args(unless_empty));
    match Command::from_arg_matches(&definition.try_get_matches_from(words)?)? {
        Command::Run(run) if run.dump_on_fault && run.tracing.is_on() => {
            let why = "--dump-on-fault cannot be combined with --trace or --pc, because CUPTI turns core dumps off\n";
            Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, why))
        }
        command => Ok(command),
    }
}
