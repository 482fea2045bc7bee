//! Finds a call's site. A stack is hashed at every call, and described only when its hash is new.

mod native;
mod python;
pub mod stack;
mod tree;
mod unwind;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuwhy_ring::site::Place;
use gpuwhy_ring::{Caller, Ring};

use crate::loaded::UNLOADS;
use crate::process::{self, ALL_SITES, PRIVATE, Region, SITES_OFF};
use crate::{memo, threads};
use tree::{frame, remembered};

/// The site of this thread's call, or 0.
///
/// # Safety
/// The ring is this thread's, and `caller` has the registers of one of this function's callers.
#[inline(never)]
pub unsafe fn here(region: Region, ring: &Ring, caller: Caller, is_launch: bool) -> u32 {
    // What NCCL does for one call has that call's site.
    let inside = ring.inside_nccl();
    if inside.is_open || SITES_OFF.load(Relaxed) {
        return inside.site;
    }
    let outer = if ring.is_autograd() { PRIVATE.backward.load(Acquire) } else { 0 };
    match python::stack() {
        Some(stack) => {
            stack.site(region, outer, (is_launch && !ALL_SITES.load(Relaxed)).then(|| ring.sequence()))
        }
        None if outer != 0 => outer,
        None if SITES_OFF.load(Relaxed) => 0,
        // SAFETY: as the caller promises.
        None => unsafe { native::site(region, ring, caller) },
    }
}

/// PyTorch asks for the state of the primary context as each backward pass begins, in the thread that called
/// `backward()`. That thread's stack cannot be read safely later, from the autograd threads that do the work.
#[inline(never)]
pub fn notice_backward() {
    if process::existing_region().is_some()
        && !SITES_OFF.load(Relaxed)
        && let Some(stack) = python::stack().filter(python::Stack::is_in_autograd)
        && let Some((region, _)) = threads::ring().filter(|(_, ring)| !ring.is_autograd())
        && let site @ 1.. = stack.site(region, 0, None)
    {
        PRIVATE.backward.store(frame(region, site, 0, || Place::Backward).unwrap_or(0), Release);
    }
}

/// What `find` gives for a string constant, which is asked only once.
#[inline(always)]
pub fn of_constant(address: usize, find: impl FnOnce() -> u32) -> u32 {
    let era = u64::from(UNLOADS.load(Relaxed)) << 48;
    remembered(memo::mix(memo::CONSTANT ^ era, address as u64), || Some(find()))
}
