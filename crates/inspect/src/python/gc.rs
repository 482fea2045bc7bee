//! Finds the flag that is set during a garbage collection, in versions that do not publish it.

use std::ops::Range;

use crate::memory::Memory;

pub fn find_flag(memory: &Memory, minor: u64, runtime: Option<&Range<u64>>, interpreter: u64) -> Option<u64> {
    match minor {
        7 => beside_generations(memory, runtime?.start, 144, 136),
        8 => beside_generations(memory, runtime?.start, 72, 104),
        _ => beside_generations(memory, interpreter, 72, 104),
    }
}

/// The collector's state moves between patch releases, but is easy to recognise: `generation0` points to the
/// three generations just before itself, and each of those begins with the two links of a list.
fn beside_generations(memory: &Memory, base: u64, generations_bytes: u64, to_flag: u64) -> Option<u64> {
    let words = memory.words(base, 1200);
    let is_list = |head: u64| memory.u64(head, 0).and_then(|next| memory.u64(next, 8)).is_some();
    let (address, _) = (base..).step_by(8).zip(words).find(|&(address, word)| {
        word == address.wrapping_sub(generations_bytes)
            && (0..3).all(|n| is_list(word + n * generations_bytes / 3))
    })?;
    Some(address + to_flag)
}
