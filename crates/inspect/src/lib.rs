//! Looks at live processes without disturbing them. `docs/stacks.md` says what is read, and how.
//!
//! Nothing here signals or writes to a process: it uses `/proc` and `process_vm_readv`. Only [`look_closely`]
//! stops a thread.
#![deny(unsafe_code)]

mod access;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod look;
mod memory;
mod native;
pub mod parallel;
#[allow(unsafe_code)]
mod pause;
pub mod proc;
mod pthread;
mod python;
mod sample;
#[allow(unsafe_code)]
mod sys;
mod waits;

use gpuwhy_recording::snapshot::{Gap, HostProcess};
use serde::{Deserialize, Serialize};

pub use access::access;
pub use look::{look, look_closely};
pub use native::{build_id, frames_in_file, is_black_box};
pub use python::source::source_text;

/// Enough of a thread's registers to unwind its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// A process to look at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub pid: u32,
    /// By thread id, registers that a thread saved in a function from which it has not yet returned.
    /// `/proc` has none for a running thread.
    pub seeds: Vec<(u32, Registers)>,
}

/// What [`look`] saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Look {
    /// In the order of the targets. One that was reaped before the first look is left out.
    pub processes: Vec<HostProcess>,
    pub gaps: Vec<Gap>,
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
