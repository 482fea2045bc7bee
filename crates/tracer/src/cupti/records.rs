//! Decodes activity records. They only ever grow at the end, so the oldest layouts serve every release.

use std::ffi::CStr;

use gpuwhy_ring::pack_dimensions;
use gpuwhy_ring::trace::SpanKind;

pub const MEMCPY2: u32 = 22;
pub const GRAPH_TRACE: u32 = 51;

/// What a field is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Start,
    End,
    /// The time of something that takes none.
    Time,
    Device,
    /// The stream of work, or the thread of anything else.
    Lane,
    Correlation,
    GraphNode,
    Bytes,
    /// The first of three.
    Grid,
    Block,
    Name,
    /// Up to three numbers from which a name is made.
    Detail(usize),
}

pub struct Layout {
    pub kinds: &'static [u32],
    pub span: SpanKind,
    /// The struct's name in the headers, after `CUpti_Activity` and without its version.
    pub c_name: &'static str,
    /// Each with its name in the headers, its offset and its size. A test holds them against three releases.
    pub fields: &'static [(Use, &'static str, usize, usize)],
}

#[rustfmt::skip]
pub const LAYOUTS: [Layout; 10] = {
    use Use::*;
    const API: &[(Use, &str, usize, usize)] = &[
        (Detail(0), "cbid", 4, 4), (Start, "start", 8, 8), (End, "end", 16, 8), (Lane, "threadId", 28, 4),
        (Correlation, "correlationId", 32, 4),
    ];
    [
        Layout { kinds: &[3, 10], span: SpanKind::Kernel, c_name: "Kernel", fields: &[
            (Start, "start", 16, 8), (End, "end", 24, 8), (Device, "deviceId", 40, 4), (Lane, "streamId", 48, 4),
            (Grid, "gridX", 52, 4), (Block, "blockX", 64, 4), (Correlation, "correlationId", 92, 4),
            (Name, "name", 104, 8), (GraphNode, "graphNodeId", 144, 8),
        ] },
        Layout { kinds: &[1], span: SpanKind::Copy, c_name: "Memcpy", fields: &[
            (Detail(0), "copyKind", 4, 1), (Detail(1), "srcKind", 5, 1), (Detail(2), "dstKind", 6, 1),
            (Bytes, "bytes", 8, 8), (Start, "start", 16, 8), (End, "end", 24, 8), (Device, "deviceId", 32, 4),
            (Lane, "streamId", 40, 4), (Correlation, "correlationId", 44, 4), (GraphNode, "graphNodeId", 64, 8),
        ] },
        Layout { kinds: &[MEMCPY2], span: SpanKind::Copy, c_name: "MemcpyPtoP", fields: &[
            (Detail(0), "copyKind", 4, 1), (Detail(1), "srcKind", 5, 1), (Detail(2), "dstKind", 6, 1),
            (Bytes, "bytes", 8, 8), (Start, "start", 16, 8), (End, "end", 24, 8), (Device, "deviceId", 32, 4),
            (Lane, "streamId", 40, 4), (Correlation, "correlationId", 60, 4), (GraphNode, "graphNodeId", 72, 8),
        ] },
        Layout { kinds: &[2], span: SpanKind::Set, c_name: "Memset", fields: &[
            (Bytes, "bytes", 8, 8), (Start, "start", 16, 8), (End, "end", 24, 8), (Device, "deviceId", 32, 4),
            (Lane, "streamId", 40, 4), (Correlation, "correlationId", 44, 4), (GraphNode, "graphNodeId", 64, 8),
        ] },
        Layout { kinds: &[GRAPH_TRACE], span: SpanKind::Graph, c_name: "GraphTrace", fields: &[
            (Correlation, "correlationId", 4, 4), (Start, "start", 8, 8), (End, "end", 16, 8),
            (Device, "deviceId", 24, 4), (Detail(0), "graphId", 28, 4), (Lane, "streamId", 36, 4),
        ] },
        Layout { kinds: &[5], span: SpanKind::Runtime, c_name: "API", fields: API },
        Layout { kinds: &[4], span: SpanKind::Driver, c_name: "API", fields: API },
        Layout { kinds: &[38], span: SpanKind::Synchronization, c_name: "Synchronization", fields: &[
            (Detail(0), "type", 4, 4), (Start, "start", 8, 8), (End, "end", 16, 8),
            (Correlation, "correlationId", 24, 4),
        ] },
        Layout { kinds: &[49], span: SpanKind::Memory, c_name: "Memory", fields: &[
            (Detail(0), "memoryOperationType", 4, 4), (Correlation, "correlationId", 12, 4),
            (Bytes, "bytes", 24, 8), (Time, "timestamp", 32, 8), (Device, "deviceId", 52, 4),
        ] },
        Layout { kinds: &[17], span: SpanKind::Overhead, c_name: "Overhead", fields: &[
            (Detail(0), "overheadKind", 4, 4), (Detail(1), "objectKind", 8, 4), (Lane, "objectId.pt.threadId", 16, 4),
            (Start, "start", 24, 8), (End, "end", 32, 8),
        ] },
    ]
};

/// One record. What its kind does not have is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity<'a> {
    pub kind: u32,
    /// `None` for the kinds that are only counted.
    pub span: Option<SpanKind>,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    pub lane: u32,
    pub correlation: u32,
    pub in_graph: bool,
    pub a: u64,
    pub b: u64,
    pub name: Option<&'a CStr>,
    pub details: [u32; 3],
}

/// # Safety
/// `record` points to a whole activity record, which lives for `'a`.
pub(super) unsafe fn decode<'a>(record: *const u8) -> Activity<'a> {
    const OBJECT_THREAD: u32 = 2;
    // SAFETY: only fields that this kind of record has are read.
    let read = |offset: usize, size| unsafe {
        match size {
            1 => record.add(offset).read().into(),
            4 => record.add(offset).cast::<u32>().read_unaligned().into(),
            _ => record.add(offset).cast::<u64>().read_unaligned(),
        }
    };
    let mut it = Activity { kind: read(0, 4) as u32, ..Activity::default() };
    let Some(layout) = LAYOUTS.iter().find(|layout| layout.kinds.contains(&it.kind)) else { return it };
    it.span = Some(layout.span);
    for &(purpose, _, offset, size) in layout.fields {
        let value = read(offset, size);
        let dimensions = || pack_dimensions([0, 4, 8].map(|next| read(offset + next, 4) as u32));
        match purpose {
            Use::Start => it.start = value,
            Use::End => it.end = value,
            Use::Time => (it.start, it.end) = (value, value),
            Use::Device => it.device = value as u32,
            Use::Lane => it.lane = value as u32,
            Use::Correlation => it.correlation = value as u32,
            Use::GraphNode => it.in_graph = value != 0,
            Use::Bytes => it.a = value,
            Use::Grid => it.a = dimensions(),
            Use::Block => it.b = dimensions(),
            // SAFETY: a kernel's name is null or a C string that CUPTI keeps.
            Use::Name => it.name = unsafe { crate::sys::text(value as *const _) },
            Use::Detail(index) => it.details[index] = value as u32,
        }
    }
    if layout.span == SpanKind::Overhead && it.details[1] != OBJECT_THREAD {
        it.lane = 0;
    }
    it
}

impl Activity<'_> {
    /// Unfinished work has no times, and neither has work for which CUPTI ran out of device buffers.
    pub fn is_timed(&self) -> bool {
        self.start != 0 && self.end >= self.start
    }

    /// For the kinds that have no name of their own. Copies are named as torch.profiler names them.
    pub fn description(&self) -> Option<String> {
        let word =
            |words: &'static str, index: u32| words.split(',').nth(index as usize).unwrap_or("Unknown");
        let [first, from, to] = self.details;
        Some(match self.span? {
            SpanKind::Copy => {
                let memory = |kind| {
                    word("Unknown,Pageable,Pinned,Device,Array,Managed,Device Static,Managed Static", kind)
                };
                format!(
                    "Memcpy {} ({} -> {})",
                    word("Unknown,HtoD,DtoH,HtoA,AtoH,AtoA,AtoD,DtoA,DtoD,HtoH,PtoP", first),
                    memory(from),
                    memory(to)
                )
            }
            SpanKind::Set => "Memset".into(),
            SpanKind::Graph => format!("graph {first}"),
            SpanKind::Synchronization => {
                word("Unknown,Event Sync,Stream Wait Event,Stream Sync,Context Sync", first).into()
            }
            SpanKind::Memory => word("Unknown,Allocation,Release", first).into(),
            SpanKind::Overhead if first == 1 => "Compiling PTX".into(),
            SpanKind::Overhead => {
                const WORDS: &str = "Unknown,Buffer flush,Instrumentation,CUPTI resource,Module loading,Lazy function loading,\
                                     Command buffer full,Buffer request,Unified memory set-up";
                word(WORDS, first >> 16).into()
            }
            _ => return None,
        })
    }
}
