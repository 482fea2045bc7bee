//! What there is to explain, whichever kind of file it came from.

use gpuwhy_recording::snapshot::{Ending, Snapshot, Totals};
use serde::Serialize;

/// The evidence, and where it came from.
#[derive(Default)]
pub struct Case {
    pub snapshot: Snapshot,
    pub heading: Vec<String>,
    pub footer: Vec<String>,
    pub facts: Option<Facts>,
    /// The summary, should the snapshot show no trouble although there may have been some.
    pub doubt: Option<String>,
}

/// The keys that `explain --json` adds to a recording's verdict.
#[derive(Serialize)]
pub struct Facts {
    pub incident: Option<usize>,
    pub incidents: usize,
    /// Stalls and faults that were only counted, because they were like an earlier one.
    pub repeats: u64,
    pub resumed_after_seconds: Option<f64>,
    pub ending: Option<Ending>,
    pub totals: Totals,
}
