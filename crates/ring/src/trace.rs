//! The tracer's shared memory. It is apart from the black box's, so that its bursts push out no call.

mod sampling;

use core::ffi::CStr;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::Ring;
pub use sampling::*;

/// The kinds to enable, as a bit for each row of [`KINDS`], then `:nodes` if graphs are traced node by node.
pub const TRACE_VARIABLE: &CStr = c"GPUWHY_TRACER";
/// The word of a [`Tier`].
pub const TIER_VARIABLE: &str = "GPUWHY_TRACER_PC";

/// One of CUPTI's kinds of activity.
pub struct Kind {
    pub name: &'static str,
    /// Its `CUpti_ActivityKind`.
    pub code: u32,
}

const fn kind(name: &'static str, code: u32) -> Kind {
    Kind { name, code }
}

/// The first [`COMMON_KINDS`] work on every GPU. GB10 lacks the others.
pub const KINDS: [Kind; 16] = [
    kind("KERNEL", 3),
    kind("MEMCPY", 1),
    kind("MEMSET", 2),
    kind("DEVICE", 8),
    kind("CONTEXT", 9),
    kind("RUNTIME", 5),
    kind("DRIVER", 4),
    kind("OVERHEAD", 17),
    kind("SYNCHRONIZATION", 38),
    kind("MEMORY2", 49),
    kind("NVLINK", 40),
    kind("PCIE", 46),
    kind("ENVIRONMENT", 20),
    kind("UNIFIED_MEMORY_COUNTER", 25),
    kind("CONCURRENT_KERNEL", 10),
    kind("INSTRUCTION_EXECUTION", 24),
];
pub const COMMON_KINDS: usize = 13;

/// Rows of [`KINDS`].
pub mod row {
    pub const KERNEL: usize = 0;
    pub const MEMCPY: usize = 1;
    pub const RUNTIME: usize = 5;
    pub const DRIVER: usize = 6;
    pub const NVLINK: usize = 10;
    pub const UNIFIED_MEMORY_COUNTER: usize = 13;
    pub const CONCURRENT_KERNEL: usize = 14;
    pub const INSTRUCTION_EXECUTION: usize = 15;
}

crate::op::codes! {
    /// What a span is. The numbers are part of the recording format.
    SpanKind {
        /// `a` is the grid and `b` the block.
        Kernel = 1,
        /// `a` is the size in bytes.
        Copy = 2,
        /// As `Copy`.
        Set = 3,
        /// A whole graph.
        Graph = 4,
        /// An NVTX range, or a phase of the C API.
        Phase = 5,
        Runtime = 6,
        Driver = 7,
        Synchronization = 8,
        /// An allocation or a release, which takes no time. `a` is the size.
        Memory = 9,
        /// Time that CUPTI or the driver spent on their own business.
        Overhead = 10,
    }
}

impl SpanKind {
    /// Whether it ran on the GPU.
    pub const fn is_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Set | Self::Graph)
    }
}

crate::op::codes! {
    /// The numbers are those of `cupti_collector.h`.
    KindStatus {
        Enabled = 0,
        Skipped = 1,
        Failed = 2,
        Disabled = 3,
    }
}

impl KindStatus {
    pub const fn word(self) -> &'static str {
        ["enabled", "skipped", "failed", "disabled"][self as usize]
    }

    /// As a table shows it.
    pub const fn label(self) -> &'static str {
        ["OK", "SKIPPED", "FAILED", "OFF"][self as usize]
    }
}

crate::op::codes! {
    TracerState {
        Starting = 0,
        Tracing = 1,
        /// [`Report::detail`] says why.
        Failed = 2,
        /// It has left CUPTI to the job's own profiler.
        Yielded = 3,
    }
}

crate::op::codes! {
    /// The exit report's counters.
    Counter {
        Buffers = 0,
        Flushes = 1,
        ForcedFlushes = 2,
        FlushFailed = 3,
        FlushUnderGuard = 4,
        /// Records for which CUPTI had no room.
        CuptiDropped = 5,
        /// Records of work that came without times.
        Untimed = 6,
        /// The flush at exit did not return in time.
        ExitFlushLate = 7,
        /// Graphs that were traced whole.
        Graphs = 8,
        /// Records for whose names there was no room.
        Unnamed = 9,
        TierRefused = 10,
        CtxEnabled = 11,
        /// Instructions with samples, summed over the drains.
        Pcs = 12,
        /// In the contexts that are sampled continuously.
        ModuleUnloads = 13,
        ModuleUnloadDrains = 14,
        GetdataFailed = 15,
        Bursts = 16,
        StartFailed = 17,
        StopFailed = 18,
        /// All of them, the next two included.
        Samples = 19,
        SamplesDropped = 20,
        /// Samples in kernels for which CUPTI gives no PCs.
        SamplesUnattributed = 21,
        LaunchesSampled = 22,
        /// Launches that a burst was due for, but that were not safe to serialise.
        LaunchesHeldBack = 23,
        CubinBytes = 24,
    }
}

pub const COUNTER_NAMES: [&str; 25] = [
    "buffers",
    "flushes",
    "forced_flushes",
    "flush_failed",
    "cupti_flush_under_guard",
    "cupti_dropped",
    "untimed",
    "exit_flush_late",
    "graphs",
    "unnamed",
    "tier_refused",
    "ctx_enabled",
    "pcs",
    "module_unloads",
    "module_unload_drains",
    "getdata_failed",
    "bursts",
    "start_failed",
    "stop_failed",
    "samples",
    "samples_dropped",
    "samples_unattributed",
    "launches_sampled",
    "launches_held_back",
    "cubin_bytes",
];

#[repr(C)]
pub struct KindReport {
    pub status: AtomicU32,
    /// The `CUptiResult` of enabling it.
    pub result: AtomicU32,
    /// Why it is not enabled, as a name of the region, or 0.
    pub reason: AtomicU32,
    pub records: AtomicU64,
}

#[repr(C)]
pub struct Report {
    pub state: AtomicU32,
    /// Why the tracer failed, as a name of the region.
    pub detail: AtomicU32,
    pub cupti_version: AtomicU32,
    /// The newest CUDA that the driver supports.
    pub driver_version: AtomicU32,
    pub is_gb10: AtomicU32,
    pub counters: [AtomicU64; COUNTER_NAMES.len()],
    pub kinds: [KindReport; KINDS.len()],
    pub sampling: SamplingReport,
}

/// A [`Record`](crate::Record) here has a [`SpanKind`] as its `function` and the device as its `result`. Its
/// `tid` is CUPTI's stream for work and else the thread, and its `stream` is the correlation id, with
/// [`IN_GRAPH`]. One whose `function` is [`NEW_BUFFER`] has only a `start`: no record that follows it in
/// the same buffer was launched before that.
pub type TraceRing = Ring<{ 1 << 18 }>;
pub const IN_GRAPH: u64 = 1 << 32;
pub const NEW_BUFFER: u8 = 0;

#[repr(C)]
pub struct TraceRegion {
    pub report: Report,
    /// The watcher counts this up to ask for a forced flush. It writes nothing else.
    pub flushes_asked: AtomicU32,
    /// The tracer sets this to the former when that flush has returned.
    pub flushes_done: AtomicU32,
    pub names_used: AtomicU32,
    pub names: [AtomicU8; 8 << 20],
    pub ring: TraceRing,
}

pub const BAD_EVENT_TIMING: &str = "CUDA 13.1 gives wrong event times on GB10; use CUDA 13.0 there";

pub fn has_bad_event_timing(report: &Report) -> bool {
    let is_13_1 =
        report.driver_version.load(Relaxed) == 13010 || report.cupti_version.load(Relaxed) / 100 == 1301;
    is_13_1 && report.is_gb10.load(Relaxed) != 0
}
