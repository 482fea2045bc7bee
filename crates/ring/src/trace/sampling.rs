//! What the tracer shares of PC sampling: its state, the samples, and the cubins that they point into.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::TraceRegion;
use crate::{Record, Ring};

crate::op::codes! {
    Tier {
        Off = 0,
        Continuous = 1,
        Serialized = 2,
    }
}

impl Tier {
    pub const fn word(self) -> &'static str {
        ["off", "continuous", "serialized"][self as usize]
    }

    /// Each multiprocessor takes a sample every 2 to the power of this many cycles. A burst has few kernels, and
    /// each must be sampled well.
    pub const fn period(self) -> u32 {
        if matches!(self, Self::Serialized) { 14 } else { 16 }
    }
}

crate::op::codes! {
    /// What became of pinning `libnvperf_host.so`.
    Nvperf {
        Unchecked = 0,
        Pinned = 1,
        Matched = 2,
        Mismatched = 3,
        NoSibling = 4,
        PinFailed = 5,
    }
}

impl Nvperf {
    pub const fn word(self) -> &'static str {
        ["unchecked", "pinned", "matched", "mismatched", "no-sibling", "pin-failed"][self as usize]
    }
}

crate::op::codes! {
    /// What has kept the tracer from sampling. Each has a text, whose lines are given here.
    Trouble {
        /// The copy of `libnvperf_host.so` that is loaded, and libcupti's own.
        Mismatched = 0,
        /// The loader's error.
        PinFailed = 1,
        /// The libcupti.
        NoSibling = 2,
        NoPermission = 3,
        /// CUPTI's error.
        Contended = 4,
        /// What went wrong.
        Failed = 5,
        Overflow = 6,
        /// The kernel.
        Collectives = 7,
        Graphs = 8,
        /// The kernels whose launches cannot be serialised are too many to keep track of.
        SideBySide = 9,
        /// Another process under gpuwhy, or another context of this one, samples the GPU.
        Taken = 10,
        /// The serialized tier has had samples in a cubin that was unloaded before.
        Reloaded = 11,
    }
}

pub const TROUBLES: usize = 12;
pub const MOST_REASONS: usize = 64;

#[repr(C)]
pub struct SamplingReport {
    pub tier: AtomicU32,
    pub nvperf: AtomicU32,
    /// The text of each [`Trouble`] as a name of the region, or 0.
    pub troubles: [AtomicU32; TROUBLES],
    /// The stall reasons, as names of the region.
    pub reasons: [AtomicU32; MOST_REASONS],
    /// 1 while a launch is being serialised.
    pub is_serializing: AtomicU32,
}

/// The region that is shared under `--pc`. Only the pages that are written take memory.
#[repr(C)]
pub struct SamplingRegion {
    pub trace: TraceRegion,
    pub ring: Ring<{ 1 << 17 }>,
    pub cubins: Cubins<{ 256 << 17 }>,
}

/// One entry of [`SamplingRegion::ring`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampled {
    Cubin { hash: u64, place: Place },
    Pc(Pc),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pc {
    pub cubin: u64,
    /// A name of the region.
    pub function: u32,
    pub offset: u32,
    /// The launch, in the serialized tier; else 0.
    pub correlation: u32,
    /// Rows of [`SamplingReport::reasons`], each with its samples, which may be 0.
    pub stalls: [(u8, u32); 3],
}

impl From<Sampled> for Record {
    fn from(sampled: Sampled) -> Self {
        match sampled {
            Sampled::Cubin { hash, place } => {
                Self { function: 1, start: hash, a: place.word, b: place.bytes, ..Self::default() }
            }
            Sampled::Pc(pc) => {
                let [stream, a, b] =
                    pc.stalls.map(|(reason, count)| u64::from(reason) << 32 | u64::from(count));
                let end = u64::from(pc.correlation) << 32 | u64::from(pc.offset);
                Self { start: pc.cubin, end, name: pc.function, stream, a, b, ..Self::default() }
            }
        }
    }
}

impl From<Record> for Sampled {
    fn from(Record { function, start, end, name, stream, a, b, .. }: Record) -> Self {
        if function == 1 {
            return Self::Cubin { hash: start, place: Place { word: a, bytes: b } };
        }
        let stalls = [stream, a, b].map(|word| ((word >> 32) as u8, word as u32));
        Self::Pc(Pc {
            cubin: start,
            function: name,
            offset: end as u32,
            correlation: (end >> 32) as u32,
            stalls,
        })
    }
}

/// The cubins that the process has loaded. Few are ever sampled, so they wait here, and new ones overwrite the oldest.
#[repr(C)]
pub struct Cubins<const WORDS: usize> {
    /// Counts up before the words are written.
    claimed: AtomicU64,
    words: [AtomicU64; WORDS],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    word: u64,
    bytes: u64,
}

impl<const WORDS: usize> Cubins<WORDS> {
    /// For one writer at a time. `None` if it can never fit.
    pub fn add(&self, cubin: &[u8]) -> Option<Place> {
        let words = Some(cubin.len().div_ceil(8)).filter(|words| *words <= WORDS)?;
        let first = self.claimed.fetch_add(words as u64, Relaxed);
        fence(Release);
        let (whole, rest) = cubin.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for (at, word) in (first..).zip(whole.iter().chain([&last]).take(words)) {
            self.words[at as usize % WORDS].store(u64::from_le_bytes(*word), Relaxed);
        }
        Some(Place { word: first, bytes: cubin.len() as u64 })
    }

    pub fn holds(&self, place: Place) -> bool {
        let since = self.claimed.load(Relaxed).checked_sub(place.word);
        since.is_some_and(|since| (place.bytes.div_ceil(8)..=WORDS as u64).contains(&since))
    }

    /// Passes on the bytes, and gives whether they were the cubin's all the while.
    pub fn read(&self, place: Place, mut each: impl FnMut(&[u8])) -> bool {
        if !self.holds(place) {
            return false;
        }
        for (at, done) in (place.word..).zip((0..place.bytes).step_by(8)) {
            let word = self.words[at as usize % WORDS].load(Relaxed).to_le_bytes();
            each(&word[..(place.bytes - done).min(8) as usize]);
        }
        fence(Acquire);
        self.holds(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cubin_comes_back_whole_across_the_end_until_it_is_overwritten() {
        let cubins = Cubins::<8> { claimed: AtomicU64::new(0), words: Default::default() };
        let bytes: [u8; 65] = core::array::from_fn(|at| at as u8);
        let holds = |place, cubin: &[u8]| {
            let mut rest = Some(cubin);
            cubins.read(place, |part| rest = rest.and_then(|rest| rest.strip_prefix(part)))
                && rest == Some(&[])
        };
        let first = cubins.add(&bytes[..37]).unwrap();
        let second = cubins.add(&bytes[1..17]).unwrap();
        assert!(holds(first, &bytes[..37]) && holds(second, &bytes[1..17]));
        let third = cubins.add(&bytes[2..29]).unwrap();
        assert!(!holds(first, &bytes[..37]) && holds(second, &bytes[1..17]) && holds(third, &bytes[2..29]));
        assert_eq!(cubins.add(&bytes), None);
        assert!(!cubins.holds(Place { word: 7, bytes: u64::MAX }));
    }
}
