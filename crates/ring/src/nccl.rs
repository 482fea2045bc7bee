//! What NCCL tells the black box: its communicators, their collectives, and the call that a thread is inside.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::{FUNCTION_COUNT, Record, pack_handle};

/// The `function` of a record that holds a [`Message`].
pub const MESSAGE: u8 = 252;
const _: () = assert!(FUNCTION_COUNT <= MESSAGE as usize);

/// How many a process may have at one time.
pub const MAX_COMMUNICATORS: usize = 512;

/// What NCCL calls each, and what we do. The first eight are in the order of its enum.
pub const OPERATIONS: [(&str, &str); 11] = [
    ("Broadcast", "broadcast"),
    ("Reduce", "reduce"),
    ("AllGather", "all_gather"),
    ("ReduceScatter", "reduce_scatter"),
    ("AllReduce", "all_reduce"),
    ("SendRecv", "send_recv"),
    ("Send", "send"),
    ("Recv", "recv"),
    ("Gather", "gather"),
    ("Scatter", "scatter"),
    ("AlltoAll", "all_to_all"),
];
pub const SEND: u8 = 6;
pub const RECEIVE: u8 = 7;

/// As [`OPERATIONS`]. `uint8` is the one type that NCCL has no name for.
pub const DATATYPES: [(&str, &str); 13] = [
    ("ncclInt8", "int8"),
    ("Unknown", "uint8"),
    ("ncclInt32", "int32"),
    ("ncclUint32", "uint32"),
    ("ncclInt64", "int64"),
    ("ncclUint64", "uint64"),
    ("ncclFloat16", "float16"),
    ("ncclFloat32", "float32"),
    ("ncclFloat64", "float64"),
    ("ncclBfloat16", "bfloat16"),
    ("ncclFloat8e4m3", "float8_e4m3"),
    ("ncclFloat8e5m2", "float8_e5m2"),
    ("ncclUint8", "uint8"),
];

/// An operation or a type that is not in its table.
pub const UNKNOWN: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Enqueue,
    /// Does whatever the group's calls asked for.
    EndGroup,
    Create,
    Destroy,
}

/// The functions of NCCL that can block. One is known by its index plus one.
pub const CALLS: [(&str, Deed); 23] = [
    ("ncclAllReduce", Deed::Enqueue),
    ("ncclAllGather", Deed::Enqueue),
    ("ncclReduceScatter", Deed::Enqueue),
    ("ncclBroadcast", Deed::Enqueue),
    ("ncclReduce", Deed::Enqueue),
    ("ncclAlltoAll", Deed::Enqueue),
    ("ncclGather", Deed::Enqueue),
    ("ncclScatter", Deed::Enqueue),
    ("ncclSend", Deed::Enqueue),
    ("ncclRecv", Deed::Enqueue),
    ("ncclGroupSimulateEnd", Deed::EndGroup),
    ("ncclGroupEnd", Deed::EndGroup),
    ("ncclCommInitRank", Deed::Create),
    ("ncclCommInitRankConfig", Deed::Create),
    ("ncclCommInitRankScalable", Deed::Create),
    ("ncclCommInitAll", Deed::Create),
    ("ncclCommSplit", Deed::Create),
    ("ncclCommShrink", Deed::Create),
    ("ncclCommGrow", Deed::Create),
    ("ncclCommFinalize", Deed::Destroy),
    ("ncclCommDestroy", Deed::Destroy),
    ("ncclCommAbort", Deed::Destroy),
    ("ncclCommRevoke", Deed::Destroy),
];

/// How the names of the calls begin in which a rank joins a new communicator. While a thread is inside one, its
/// ring's `called_communicator` has the size in its high half and the rank in its low one, or is 0.
pub const JOINS: &str = "ncclCommInitRank";

/// One of [`CALLS`] that a thread is inside, or was last inside. It fits a word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inside {
    pub is_open: bool,
    pub call: u8,
    /// The thread's call before this one.
    pub previous: u8,
    /// 20 bits.
    pub site: u32,
    /// Differs from call to call.
    pub sequence: u32,
}

impl Inside {
    #[inline(always)]
    pub(crate) fn pack(self) -> u64 {
        u64::from(self.is_open)
            | u64::from(self.call & 31) << 1
            | u64::from(self.previous & 31) << 6
            | u64::from(self.site & 0xf_ffff) << 12
            | u64::from(self.sequence) << 32
    }

    #[inline(always)]
    pub(crate) fn unpack(word: u64) -> Self {
        let (call, previous) = ((word >> 1) as u8 & 31, (word >> 6) as u8 & 31);
        Self {
            is_open: word & 1 != 0,
            call,
            previous,
            site: word as u32 >> 12,
            sequence: (word >> 32) as u32,
        }
    }
}

/// When NCCL tells of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told {
    /// As it is called, from 2.28.
    AtCall,
    /// As it is called, for a stream that is being captured.
    AtCapture,
    /// After its thread has launched the kernel. The stream is not told.
    AfterLaunch,
    /// From a host callback, as the GPU gets to it.
    InCallback,
}

/// A collective, a send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The [`Facts::number`].
    pub communicator: u32,
    /// Counted in the job, so that dropped records do not change the order. It wraps.
    pub sequence: u32,
    pub operation: u8,
    pub datatype: u8,
    pub count: u64,
    /// Or the root: 24 bits.
    pub peer: u32,
    pub told: Told,
    pub stream: u64,
}

impl Message {
    #[inline(always)]
    pub fn record(self, ticks: u64, tid: u32, site: u32) -> Record {
        let result =
            u16::from(self.operation & 15) | u16::from(self.datatype & 15) << 4 | (self.told as u16) << 8;
        let (name, stream, a) = (self.peer, pack_handle(self.stream), self.count);
        let b = u64::from(self.communicator) << 32 | u64::from(self.sequence);
        Record { start: ticks, end: ticks, function: MESSAGE, result, name, tid, stream, a, b }
            .with_site(site)
    }

    pub fn of(record: &Record) -> Option<Self> {
        let told = [Told::AtCall, Told::AtCapture, Told::AfterLaunch, Told::InCallback];
        (record.function == MESSAGE).then(|| Self {
            communicator: (record.b >> 32) as u32,
            sequence: record.b as u32,
            operation: record.result as u8 & 15,
            datatype: record.result as u8 >> 4,
            count: record.a,
            peer: record.name,
            told: told[usize::from(record.result >> 8) % 4],
            stream: record.handle(),
        })
    }

    pub fn has_peer(&self) -> bool {
        matches!(self.operation, 0 | 1 | SEND | RECEIVE | 8 | 9)
    }
}

/// What is known of a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// Counts the process's communicators from 1. Its entry is this modulo [`MAX_COMMUNICATORS`].
    pub number: u32,
    /// 0 until it is told.
    pub id: u64,
    /// 0 if it is not told.
    pub size: u32,
    pub rank: u32,
    /// Among the region's names.
    pub name: u32,
    pub created_ticks: u64,
    pub is_destroyed: bool,
    /// NCCL may leave out some of its collectives, or tell of some that never run.
    pub is_miscounted: bool,
    /// One of its collectives was captured into a graph. Unlike the record of that, this cannot be dropped.
    pub is_captured: bool,
}

#[derive(Default)]
#[repr(C)]
pub struct Entry {
    /// 0 while the rest is being written.
    number: AtomicU32,
    words: [AtomicU64; 4],
}

impl Entry {
    pub fn set(&self, facts: &Facts) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair(
                facts.name,
                u32::from(facts.is_destroyed)
                    | u32::from(facts.is_miscounted) << 1
                    | u32::from(facts.is_captured) << 2,
            ),
            pair(facts.size, facts.rank),
            facts.created_ticks,
            facts.id,
        ];
        if self.number.load(Relaxed) != facts.number {
            self.number.store(0, Relaxed);
            fence(Release);
        }
        // The id comes last: once it is there, so is the rank.
        self.words.iter().rev().zip(words).for_each(|(cell, word)| cell.store(word, Release));
        self.number.store(facts.number, Release);
    }

    pub fn get(&self) -> Option<Facts> {
        let number = self.number.load(Acquire);
        let [id, created_ticks, place, more] = self.words.each_ref().map(|word| word.load(Acquire));
        let (size, rank, name) = (place as u32, (place >> 32) as u32, more as u32);
        let [is_destroyed, is_miscounted, is_captured] = [32, 33, 34].map(|bit| more >> bit & 1 != 0);
        let facts =
            Facts { number, id, size, rank, name, created_ticks, is_destroyed, is_miscounted, is_captured };
        (number != 0 && self.number.load(Relaxed) == number).then_some(facts)
    }
}
