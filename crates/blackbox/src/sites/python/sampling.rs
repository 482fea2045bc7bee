//! Keeps a launch cheap however deep its stack is, by reading the outer frames only now and then.
//!
//! That begins once they have been the same many times in a row, and ends for good once they have differed.

use crate::memo::{TURN, mix};
use crate::process::PRIVATE;

/// These are read at every launch.
pub const INNER_FRAMES: usize = 16;
const ONE_IN: u64 = 16;

/// A note is a site, and above it how often in a row that was found.
const SITE_BITS: u32 = 17;
const SETTLED: u32 = 32;
const VARIES: u32 = SETTLED + 1;

/// `key` stands for the inner frames, and `whole` reads all.
#[inline(always)]
pub fn site(key: u64, turn: u64, whole: impl FnOnce() -> u32) -> u32 {
    let note = PRIVATE.memo.get(key).unwrap_or(0);
    let (last, times) = (note & ((1 << SITE_BITS) - 1), note >> SITE_BITS);
    if times == SETTLED && !mix(TURN, turn).is_multiple_of(ONE_IN) {
        return last;
    }
    let site = whole();
    let now = if times == VARIES || (times > 0 && site != last) { VARIES } else { SETTLED.min(times + 1) };
    if now != times {
        PRIVATE.memo.put(key, now << SITE_BITS | site);
    }
    site
}
