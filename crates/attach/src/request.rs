//! What a node is asked.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use gpuwhy_recording::snapshot::Gap;
use serde::{Deserialize, Serialize};

/// Set by Ctrl-C and its like. Every debugger then detaches.
pub static CANCEL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub name: Option<String>,
    pub pids: Vec<u32>,
    pub no_gpu: bool,
    /// What stands in for a process's warps unless the user has allowed cuda-gdb.
    pub offer: Option<Gap>,
    pub stall: Duration,
    pub assume_no_cupti: bool,
    pub dump: bool,
    /// For cuda-gdb, and for a core dump.
    pub timeout: Option<Duration>,
    pub rocgdb_timeout: Option<Duration>,
    pub depth: Depth,
    /// The text of the user's file.
    pub hints: Option<String>,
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
