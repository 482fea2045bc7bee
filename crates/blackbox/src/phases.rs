//! Records where phases begin and end. Their names travel in the ring, so there can be any number of them.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpuwhy_ring::Ring;
use gpuwhy_ring::phase::{self, BY_ID};

use crate::arch::ticks;
use crate::{early_phases, process, sys, threads};

fn ring() -> Option<&'static Ring> {
    process::existing_region().and_then(|_| threads::ring()).map(|(_, ring)| ring)
}

fn depth(ring: Option<&Ring>) -> u64 {
    ring.map_or_else(early_phases::depth, Ring::depth)
}

fn begin(ring: Option<&Ring>, key: u64, name: &[u8]) {
    match ring {
        Some(ring) => phase::begin(ring, key, ticks(), name),
        None => early_phases::begin(key, name),
    }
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
        _ => early_phases::pop(depth),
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
        && !early_phases::end(id)
        && let Some(ring) = ring()
    {
        phase::end(ring, id, ticks());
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
