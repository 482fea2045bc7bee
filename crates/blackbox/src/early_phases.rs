//! The phases that began before the process had used a GPU, and so had no ring to go to.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use gpuwhy_ring::Ring;
use gpuwhy_ring::phase::{self, BY_ID, MAX_PHASE_BYTES};

use crate::arch::ticks;
use crate::sys;

struct Early {
    /// The thread that began it, or 0 in a free entry.
    thread: AtomicUsize,
    /// 0 until the rest is written.
    key: AtomicU64,
    start: AtomicU64,
    name: [AtomicU8; MAX_PHASE_BYTES],
}

static EARLY: [Early; 64] = [const {
    Early {
        thread: AtomicUsize::new(0),
        key: AtomicU64::new(0),
        start: AtomicU64::new(0),
        name: [const { AtomicU8::new(0) }; MAX_PHASE_BYTES],
    }
}; 64];

fn own_early() -> impl Iterator<Item = &'static Early> {
    let thread = sys::pthread_self();
    EARLY.iter().filter(move |early| early.thread.load(Relaxed) == thread)
}

pub fn depth() -> u64 {
    own_early().filter(|early| early.key.load(Relaxed) < BY_ID).count() as u64
}

pub fn begin(key: u64, name: &[u8]) {
    let thread = sys::pthread_self();
    if let Some(early) =
        EARLY.iter().find(|early| early.thread.compare_exchange(0, thread, Acquire, Relaxed).is_ok())
    {
        early.name.iter().zip(name.iter().chain(&[0])).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
        early.start.store(ticks(), Relaxed);
        early.key.store(key, Release);
    }
}

/// Whether this thread is the one to free it.
fn release(early: &Early, key: u64) -> bool {
    early.key.compare_exchange(key, 0, Acquire, Relaxed).map(|_| early.thread.store(0, Release)).is_ok()
}

pub fn pop(depth: u64) {
    own_early().any(|early| release(early, depth));
}

/// Gives whether it was one of these.
pub fn end(id: u64) -> bool {
    EARLY.iter().any(|early| early.key.load(Relaxed) == id && release(early, id))
}

/// Moves this thread's early phases to the ring that it has just got.
pub fn catch_up(ring: &Ring) {
    while let Some(early) =
        own_early().filter(|early| early.key.load(Relaxed) != 0).min_by_key(|early| early.start.load(Relaxed))
    {
        let (key, start) = (early.key.load(Relaxed), early.start.load(Relaxed));
        let name: [u8; MAX_PHASE_BYTES] = core::array::from_fn(|at| early.name[at].load(Relaxed));
        if release(early, key) {
            phase::begin(ring, key, start, name.split(|byte| *byte == 0).next().unwrap_or_default());
        }
    }
}
