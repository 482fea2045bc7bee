//! Records where phases begin and end. Their names travel in the ring, so there can be any number of them.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use gpuwhy_ring::Ring;
use gpuwhy_ring::phase::{self, BY_ID, MAX_PHASE_BYTES};

use crate::arch::ticks;
use crate::{process, sys, threads};

/// A phase that began before the process had used a GPU, and so had no ring to go to.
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

fn ring() -> Option<&'static Ring> {
    process::existing_region().and_then(|_| threads::ring()).map(|(_, ring)| ring)
}

fn own_early() -> impl Iterator<Item = &'static Early> {
    let thread = sys::pthread_self();
    EARLY.iter().filter(move |early| early.thread.load(Relaxed) == thread)
}

fn depth(ring: Option<&Ring>) -> u64 {
    ring.map_or_else(
        || own_early().filter(|early| early.key.load(Relaxed) < BY_ID).count() as u64,
        Ring::depth,
    )
}

fn begin(ring: Option<&Ring>, key: u64, name: &[u8]) {
    if let Some(ring) = ring {
        return phase::begin(ring, key, ticks(), name);
    }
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

/// Gives the depth at which it begins, from 0.
pub fn push(name: &[u8]) -> i32 {
    let ring = ring();
    let depth = depth(ring);
    begin(ring, depth + 1, name);
    depth as i32
}

/// Gives the depth of the phase that ends, or -1.
pub fn pop() -> i32 {
    let ring = ring();
    let depth = depth(ring);
    match ring {
        Some(ring) if depth > 0 => phase::end(ring, depth, ticks()),
        _ => _ = own_early().any(|early| release(early, depth)),
    }
    depth as i32 - 1
}

/// Begins a phase that any thread may end.
pub fn start(name: &[u8]) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(BY_ID);
    let id = NEXT.fetch_add(1, Relaxed);
    begin(ring(), id, name);
    id
}

pub fn end(id: u64) {
    if id >= BY_ID
        && !EARLY.iter().any(|early| early.key.load(Relaxed) == id && release(early, id))
        && let Some(ring) = ring()
    {
        phase::end(ring, id, ticks());
    }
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

/// The collector's library finds these two by name.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuwhy_phase_begin(name: usize) -> u64 {
    // SAFETY: it is a C string.
    start(unsafe { sys::text(name) }.unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn gpuwhy_phase_end(id: u64) {
    end(id);
}
