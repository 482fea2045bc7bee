//! One driver call, as it lies in shared memory.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{FUNCTIONS, Function};

/// `CU_STREAM_LEGACY`. A null stream is recorded as this or as [`PER_THREAD_STREAM`].
pub const LEGACY_STREAM: u64 = 1;
/// `CU_STREAM_PER_THREAD`.
pub const PER_THREAD_STREAM: u64 = 2;
/// `CUDA_ERROR_NOT_READY`, with which a poll fails.
pub const NOT_READY: u16 = 600;

/// Whether a `CUresult` says that the GPU faulted, which ruins the context.
pub const fn is_fault(result: u16) -> bool {
    matches!(result, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// In [`ticks`](crate::ticks).
    pub start: u64,
    pub end: u64,
    /// A row of [`FUNCTIONS`].
    pub function: u8,
    /// The `CUresult`: 10 bits.
    pub result: u16,
    /// Where the kernel's name is among the region's names, or 0: 24 bits.
    pub name: u32,
    /// 22 bits, which is the kernel's own limit.
    pub tid: u32,
    /// In a call's record, the stream's [packed](pack_handle) handle with the call's site above it.
    pub stream: u64,
    pub a: u64,
    pub b: u64,
}

/// That leaves room for [`MAX_SITES`](crate::site::MAX_SITES). No user-space address of x86_64 has more bits.
const HANDLE_BITS: u32 = 47;
const HANDLE: u64 = (1 << HANDLE_BITS) - 1;
/// Those of aarch64 have one more. It goes here, since a handle is 1, 2 or an aligned pointer.
const SPARE_BIT: u64 = 4;
const IS_WIDER: bool = cfg!(target_arch = "aarch64");

#[inline(always)]
pub fn pack_handle(handle: u64) -> u64 {
    if IS_WIDER && handle >> HANDLE_BITS & 1 != 0 { handle | SPARE_BIT } else { handle }
}

impl Record {
    #[inline(always)]
    pub fn handle(&self) -> u64 {
        let packed = self.stream & HANDLE;
        if IS_WIDER && packed & SPARE_BIT != 0 { packed & !SPARE_BIT | 1 << HANDLE_BITS } else { packed }
    }

    /// Among the region's [sites](crate::site), or 0.
    #[inline(always)]
    pub fn site(&self) -> u32 {
        (self.stream >> HANDLE_BITS) as u32
    }

    #[inline(always)]
    pub fn with_site(self, site: u32) -> Self {
        Self { stream: self.stream & HANDLE | u64::from(site) << HANDLE_BITS, ..self }
    }

    /// `None` only if the job has scribbled over the record.
    pub fn function(&self) -> Option<&'static Function> {
        FUNCTIONS.get(usize::from(self.function))
    }
}

#[derive(Debug, Default)]
#[repr(C)]
pub struct Slot([AtomicU64; 6]);
const _: () = assert!(size_of::<Slot>() == 48);

impl Slot {
    #[inline(always)]
    pub(crate) fn store(&self, r: &Record) {
        let packed = u64::from(r.function)
            | u64::from(r.result.min(0x3ff)) << 8
            | u64::from(r.name & 0xff_ffff) << 18
            | u64::from(r.tid) << 42;
        for (word, value) in self.0.iter().zip([r.start, r.end, packed, r.stream, r.a, r.b]) {
            word.store(value, Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn load(&self) -> Record {
        let [start, end, packed, stream, a, b] = self.0.each_ref().map(|word| word.load(Relaxed));
        let (function, result) = (packed as u8, (packed >> 8) as u16 & 0x3ff);
        let (name, tid) = ((packed >> 18) as u32 & 0xff_ffff, (packed >> 42) as u32);
        Record { start, end, function, result, name, tid, stream, a, b }
    }
}

/// CUDA allows 31 bits for x and 16 each for y and z.
#[inline(always)]
pub fn pack_dimensions([x, y, z]: [u32; 3]) -> u64 {
    u64::from(x) | u64::from(y.min(0xffff)) << 32 | u64::from(z.min(0xffff)) << 48
}

pub fn unpack_dimensions(packed: u64) -> [u32; 3] {
    [packed as u32, (packed >> 32) as u32 & 0xffff, (packed >> 48) as u32]
}
