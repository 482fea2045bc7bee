//! A verdict with its place in the recording. The caller diagnoses, and the page and the database show it.

use gpuwhy_present::verdict::Verdict;

#[derive(Debug)]
pub struct DatedVerdict {
    /// From 1. `None` for the job's last state, which is judged if there is no incident.
    pub incident: Option<u32>,
    pub unix_ms: u64,
    /// How long the stall had lasted when progress resumed.
    pub resumed_after_ms: Option<u64>,
    pub verdict: Verdict,
}
