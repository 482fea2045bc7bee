//! Enables the kinds that are wanted, each by itself, and notes what became of it.

use std::sync::atomic::Ordering::{Relaxed, Release};

use gpuwhy_ring::trace::{COMMON_KINDS, KINDS, KindStatus, TraceRegion, row};

use crate::cupti::records::{GRAPH_TRACE, MEMCPY2};
use crate::cupti::{Error, Guard};
use crate::sink::add_name;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Wanted {
    /// A bit for each row of [`KINDS`].
    pub rows: u32,
    pub graph_nodes: bool,
}

impl Wanted {
    pub const COLLECTOR: Self = Self { rows: (1 << COMMON_KINDS) - 1, graph_nodes: true };

    pub fn parse(text: &str) -> Option<Self> {
        let (rows, graph_nodes) = text.strip_suffix(":nodes").map_or((text, false), |rows| (rows, true));
        Some(Self { rows: rows.parse().ok()?, graph_nodes })
    }

    pub fn and(self, other: Self) -> Self {
        Self { rows: self.rows | other.rows, graph_nodes: self.graph_nodes || other.graph_nodes }
    }

    /// Without the kinds that describe devices, which cannot be asked until `cuInit` has returned.
    pub fn early(self) -> Self {
        Self {
            rows: self.rows & ((1 << row::NVLINK) - 1) | self.rows & (1 << row::CONCURRENT_KERNEL),
            ..self
        }
    }

    fn has(self, row: usize) -> bool {
        self.rows & (1 << row) != 0
    }

    fn has_kernels(self) -> bool {
        self.has(row::KERNEL) || self.has(row::CONCURRENT_KERNEL)
    }

    fn has_whole_graphs(self) -> bool {
        self.has_kernels() && !self.graph_nodes
    }
}

pub struct Kinds<'a> {
    pub guard: &'a Guard<'a>,
    pub region: &'static TraceRegion,
}

impl Kinds<'_> {
    /// A kind that is no longer wanted keeps its status and count, which describe the run.
    pub fn change(&self, from: Wanted, to: Wanted) {
        let Self { guard, .. } = self;
        if from.has_whole_graphs() && !to.has_whole_graphs() {
            guard.disable(GRAPH_TRACE).ok();
        }
        for row in (0..KINDS.len()).filter(|row| ![row::KERNEL, row::CONCURRENT_KERNEL].contains(row)) {
            match (from.has(row), to.has(row)) {
                (false, true) => self.enable(row),
                (true, false) => self.disable(row),
                _ => {}
            }
        }
        match (from.has_kernels(), to.has_kernels()) {
            (false, true) => self.enable_kernels(),
            (true, false) if self.status(row::CONCURRENT_KERNEL) == KindStatus::Enabled as u32 => {
                self.disable(row::CONCURRENT_KERNEL)
            }
            (true, false) => self.disable(row::KERNEL),
            _ => {}
        }
        // Where that fails, graphs are traced node by node.
        if !from.has_whole_graphs() && to.has_whole_graphs() {
            guard.enable(GRAPH_TRACE).ok();
        }
    }

    fn status(&self, row: usize) -> u32 {
        self.region.report.kinds[row].status.load(Relaxed)
    }

    fn note(&self, row: usize, status: KindStatus, error: Option<Error>, reason: Option<&str>) {
        let report = &self.region.report.kinds[row];
        report.result.store(error.map_or(0, |error| error.0), Relaxed);
        report.reason.store(reason.map_or(0, |reason| add_name(self.region, reason.as_bytes())), Release);
        report.status.store(status as u32, Relaxed);
    }

    /// Marks what GB10 lacks, whether or not it was asked for.
    pub fn skip_what_gb10_lacks(&self) {
        self.note(
            row::UNIFIED_MEMORY_COUNTER,
            KindStatus::Skipped,
            None,
            Some("GB10's memory is coherent, so nothing migrates"),
        );
        self.note(row::INSTRUCTION_EXECUTION, KindStatus::Skipped, None, Some("GB10 does not support it"));
    }

    fn enable(&self, row: usize) {
        let prepared = match row {
            _ if self.status(row) == KindStatus::Skipped as u32 => return,
            row::RUNTIME | row::DRIVER => self.guard.use_system_thread_ids(),
            row::UNIFIED_MEMORY_COUNTER => self.guard.configure_unified_memory(),
            _ => Ok(()),
        };
        match prepared.and_then(|()| self.guard.enable(KINDS[row].code)) {
            Ok(()) => self.note(row, KindStatus::Enabled, None, None),
            Err(error) => self.note(
                row,
                KindStatus::Failed,
                Some(error),
                Some(&format!("CUPTI answered {}", self.guard.describe(error))),
            ),
        }
        if row == row::MEMCPY {
            self.guard.enable(MEMCPY2).ok();
        }
    }

    fn disable(&self, row: usize) {
        self.guard.disable(KINDS[row].code).ok();
        if row == row::MEMCPY {
            self.guard.disable(MEMCPY2).ok();
        }
    }

    /// The two kinds exclude each other, and `KERNEL` can deadlock kernels that wait for one another.
    fn enable_kernels(&self) {
        match self.guard.enable(KINDS[row::CONCURRENT_KERNEL].code) {
            Ok(()) => [row::KERNEL, row::CONCURRENT_KERNEL]
                .into_iter()
                .for_each(|row| self.note(row, KindStatus::Enabled, None, None)),
            Err(error) => {
                self.enable(row::KERNEL);
                let instead = if self.status(row::KERNEL) == KindStatus::Enabled as u32 {
                    ", so kernels now run one at a time"
                } else {
                    ""
                };
                let reason = format!("the device refuses it ({}){instead}", self.guard.describe(error));
                self.note(row::CONCURRENT_KERNEL, KindStatus::Skipped, Some(error), Some(&reason));
            }
        }
    }
}
