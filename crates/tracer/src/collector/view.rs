//! What a collector has counted, at one moment.

use std::ffi::CStr;

use gpuwhy_ring::trace::KINDS;

use crate::tally::Counts;

/// `CuptiKindInfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KindRow {
    pub kind: u32,
    pub status: u32,
    pub result: u32,
    pub records: u64,
}

pub struct PhaseRow<'a> {
    pub name: &'a CStr,
    pub start_ns: u64,
    /// 0 while it is open.
    pub end_ns: u64,
    /// With the overhead in nanoseconds.
    pub counts: Counts,
}

pub struct View<'a> {
    pub is_gb10: bool,
    pub now_ns: u64,
    pub kinds: [KindRow; KINDS.len()],
    pub phases: Vec<PhaseRow<'a>>,
    pub current: Option<usize>,
}
