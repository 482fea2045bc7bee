//! Phases as records in a thread's ring. Their `function` lies beyond the table of driver functions.
//!
//! A phase is known by its key: for a nested one its depth from 1, so that a reader that has missed records
//! finds its place again; for any other an id from [`BY_ID`] on.

use crate::{FUNCTION_COUNT, Record, Ring};

/// Holds the next 32 bytes of the name of the phase that is about to begin.
pub const TEXT: u8 = 253;
/// `a` is the key and `b` the name's length.
pub const BEGIN: u8 = 254;
/// `a` is the key.
pub const END: u8 = 255;
const _: () = assert!(FUNCTION_COUNT <= TEXT as usize);

pub const BY_ID: u64 = 1 << 32;
pub const MAX_PHASE_BYTES: usize = 256;

pub fn begin<const N: usize>(ring: &Ring<N>, key: u64, ticks: u64, name: &[u8]) {
    let name = name.get(..MAX_PHASE_BYTES).unwrap_or(name);
    let record = Record { end: ticks, tid: ring.owner(), ..Record::default() };
    for part in name.chunks(32) {
        let mut words = [[0; 8]; 4];
        words.as_flattened_mut().iter_mut().zip(part).for_each(|(to, from)| *to = *from);
        let [start, stream, a, b] = words.map(u64::from_le_bytes);
        ring.push(&Record { function: TEXT, start, stream, a, b, ..record });
    }
    ring.push(&Record { function: BEGIN, a: key, b: name.len() as u64, ..record });
    if key < BY_ID {
        ring.set_depth(key);
    }
}

pub fn end<const N: usize>(ring: &Ring<N>, key: u64, ticks: u64) {
    ring.push(&Record { function: END, end: ticks, tid: ring.owner(), a: key, ..Record::default() });
    if key < BY_ID {
        ring.set_depth(key.saturating_sub(1));
    }
}

pub fn text(record: &Record) -> impl Iterator<Item = u8> {
    [record.start, record.stream, record.a, record.b].into_iter().flat_map(u64::to_le_bytes)
}
