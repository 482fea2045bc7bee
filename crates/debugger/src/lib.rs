//! Reads a live process's warps through cuda-gdb or rocgdb, and arms and triggers GPU core dumps. `docs/reference/warps.md`
//! is the manual.
#![deny(unsafe_code)]

mod attach;
mod cupti;
pub mod dump;
mod find;
mod freeze;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod launch;
mod mi;
mod mps;
mod proof;
mod reading;
mod registers;
pub mod rocgdb;
mod session;
mod stacks;
#[allow(unsafe_code)]
mod sys;
mod tables;
mod turns;
mod warps;

pub use cupti::{Signs, cupti_signs};
pub use find::{Debugger, find};
pub use mps::serves as is_client_of_mps;
pub use proof::SafeToAttach;
pub use warps::{read_warps, timed_read_warps};

use gpuwhy_recording::snapshot::Gap;

pub const AS_ROOT: &str = "run gpuwhy as root; in Docker, add --cap-add SYS_PTRACE";
/// Advice for `gpuwhy run`.
pub const DUMP_INSTEAD: &str =
    "with --kill-after and --dump-on-fault, a core dump shows every warp's line and wait as the job is ended";

fn no_warps(why: impl Into<String>) -> Gap {
    Gap::new(Gap::WARPS, why)
}

/// A guard must not take a variable for unset where none can be read, or `setproctitle` has overwritten them.
fn check_environment(pid: u32) -> Result<(), &'static str> {
    let known = gpuwhy_inspect::proc::known_environment(pid, &[]);
    known.map(drop).ok_or("its variables cannot be read, so MPS and injected tools cannot be ruled out")
}

/// An empty one counts as not set.
fn variable_of(pid: u32, name: &str) -> Option<String> {
    gpuwhy_inspect::proc::environment(pid, &[name]).pop().map(|(_, value)| value).filter(|v| !v.is_empty())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
