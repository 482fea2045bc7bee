//! The options of `attach`. Those that rocSHMEM's scripts have keep their names and their variables.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use serde::{Deserialize, Serialize};

use super::launchers::Launcher;
use crate::args::Showing;
use crate::values::{self, OrNever};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("job").required(true))]
pub struct Options {
    /// The job's program, Python script or Python module
    #[arg(group = "job", value_parser = NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// These processes, and those below them
    #[arg(short, long, group = "job", value_name = "PID", num_args = 1.., value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub pid: Vec<u32>,
    /// Run once on each node, through this launcher
    #[arg(long, value_name = "LAUNCHER", conflicts_with = "pid")]
    pub via: Option<Launcher>,
    /// Read NVIDIA warps with cuda-gdb, which stops the job for seconds, keeps profilers out afterwards, and can crash it
    #[arg(long)]
    pub gpu: bool,
    /// Read host stacks only, and do not start rocgdb either
    #[arg(long, conflicts_with_all = ["gpu", "dump", "assume_no_cupti"])]
    pub no_gpu: bool,
    /// As --gpu, even where it cannot be told whether CUPTI has started; if it has, the job dies
    #[arg(long)]
    pub assume_no_cupti: bool,
    /// Take a GPU core dump where that was armed, which ends the job
    #[arg(long)]
    pub dump: bool,
    /// How long a wait for the GPU must last to be a hang; a shorter one is watched until then
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration)]
    pub stall: std::time::Duration,
    /// How long the debugger may take for each process; 0 for no limit
    #[arg(long, value_name = "DURATION", env = "ROCSHMEM_GDB_TIMEOUT", default_value = "120s", value_parser = timeout)]
    pub timeout: OrNever,
    /// Where reports go [default: rocshmem_deadlock_analysis_TIME, or without rocgdb gpuwhy-out/attach_TIME]
    #[arg(long, value_name = "DIR")]
    pub directory: Option<PathBuf>,
    #[command(flatten)]
    pub depth: Depth,
    #[command(flatten)]
    pub showing: Showing,
    /// The scripts need this. Here it is always so.
    #[arg(long, hide = true)]
    no_shared_fs: bool,
    /// More for the launcher, such as --jobid=123 or --hostfile FILE
    #[arg(last = true, value_name = "LAUNCHER_OPTION", requires = "via")]
    pub launcher: Vec<OsString>,
}

/// What rocgdb is asked besides backtraces.
#[derive(clap::Args, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Depth {
    /// Compare the lanes' arguments in rocSHMEM's _wg and _wave calls
    #[arg(long, env = "ROCSHMEM_DEADLOCK_CHECK_LANES", value_parser = BoolishValueParser::new())]
    pub check_lanes: bool,
    /// Add rocSHMEM's counts of calls to each report
    #[arg(long, env = "ROCSHMEM_DEADLOCK_STATS", value_parser = BoolishValueParser::new())]
    pub stats: bool,
}

fn timeout(text: &str) -> Result<OrNever, String> {
    if text.trim() == "0" { Ok(OrNever(None)) } else { values::or_never(text) }
}
