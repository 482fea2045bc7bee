//! A stretch of time on the GPU or in a thread: what the tracer and NVTX add to the calls.

pub use gpuwhy_ring::trace::SpanKind;

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub kind: SpanKind,
    /// Since the Unix epoch, on the clock of the calls.
    pub start_ns: u64,
    pub duration_ns: u64,
    /// A kernel's symbol, a phase, an API function, or a description such as "Memcpy HtoD (Pinned -> Device)".
    pub name: Option<Name>,
    /// For work, the call that launched it: the [`Call`](crate::Call) with this thread and start. For any
    /// other span, its own thread and start. `None` if that is not known.
    pub origin: Option<Origin>,
    /// It is a node of a graph. All nodes of one launch have the same origin and correlation id.
    pub in_graph: bool,
    pub device: u32,
    /// CUPTI's number for the stream, which is not the handle that calls have.
    pub stream: u32,
    /// CUPTI's number for the API call. It wraps.
    pub correlation: u32,
    /// What these two mean depends on [`SpanKind`].
    pub a: u64,
    pub b: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Never 0.
    pub tid: u32,
    pub ns: u64,
}

impl Span {
    /// Something that a thread did.
    pub fn of_thread(kind: SpanKind, name: Option<Name>, origin: Origin, end_ns: u64) -> Self {
        Self {
            kind,
            start_ns: origin.ns,
            duration_ns: end_ns.saturating_sub(origin.ns),
            name,
            origin: Some(origin),
            in_graph: false,
            device: 0,
            stream: 0,
            correlation: 0,
            a: 0,
            b: 0,
        }
    }

    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}
