//! What a caller asks to have sampled.

use serde::{Deserialize, Serialize};

/// Enough of a thread's registers to unwind its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// A process to sample.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub pid: u32,
    /// By thread id, registers that a thread saved in a function from which it has not yet returned.
    /// `/proc` has none for a running thread.
    pub seeds: Vec<(u32, Registers)>,
}
