//! What the formats have in common.

use std::io;

use gpuwhy_recording::SpanKind;
use gpuwhy_recording::snapshot::Gap;

use crate::names::Names;
use crate::survey::{Row, Survey};
use crate::totals::Totals;

/// A format takes one process after another.
pub trait Format {
    /// Begins a process, and writes its phases.
    fn process(&mut self, survey: &Survey, host: &str, names: &Names) -> io::Result<()>;
    fn row(&mut self, survey: &Survey, row: Row) -> io::Result<()>;
}

#[derive(Debug, Default)]
pub struct Written {
    pub totals: Totals,
    pub phases: u64,
    pub pc_samples: u64,
    /// Of telemetry.
    pub samples: u64,
    pub gaps: Vec<Gap>,
}

/// The category of a span that is neither work nor a phase.
pub fn category_of_cupti(kind: SpanKind) -> &'static str {
    match kind {
        SpanKind::Runtime => "cupti_runtime",
        SpanKind::Driver => "cupti_driver",
        SpanKind::Synchronization => "cupti_synchronization",
        SpanKind::Memory => "cupti_memory",
        _ => "cupti_overhead",
    }
}
