//! Finds a call's site. A stack is hashed at every call, and described only when its hash is new.

mod memo;
mod native;
mod python;
pub mod stack;
mod unwind;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use gpuwhy_ring::site::Place;
use gpuwhy_ring::{Caller, Ring, flag};

pub use memo::Memo;

use crate::process::{self, PRIVATE, Region};
use crate::{names, threads};

/// Under `GPUWHY_CALL_SITES=0`, and in a Python that is not known.
pub static OFF: AtomicBool = AtomicBool::new(false);

/// Under `GPUWHY_CALL_SITES=all`, nothing is sampled.
pub static ALL: AtomicBool = AtomicBool::new(false);

/// Counts the calls of `dlclose`, after which an address may mean something else.
static UNLOADS: AtomicU32 = AtomicU32::new(0);

pub fn doubt_addresses() {
    UNLOADS.fetch_add(1, Relaxed);
}

/// The site of this thread's call, or 0.
///
/// # Safety
/// The ring is this thread's, and `caller` has the registers of one of this function's callers.
#[inline(never)]
pub unsafe fn here(region: Region, ring: &Ring, caller: Caller, is_launch: bool) -> u32 {
    // What NCCL does for one call has that call's site.
    let inside = ring.inside_nccl();
    if inside.is_open || OFF.load(Relaxed) {
        return inside.site;
    }
    let outer = if ring.is_autograd() { PRIVATE.backward.load(Acquire) } else { 0 };
    match python::stack() {
        Some(stack) => stack.site(region, outer, (is_launch && !ALL.load(Relaxed)).then(|| ring.sequence())),
        None if outer != 0 => outer,
        None if OFF.load(Relaxed) => 0,
        // SAFETY: as the caller promises.
        None => unsafe { native::site(region, ring, caller) },
    }
}

/// PyTorch asks for the state of the primary context as each backward pass begins, in the thread that called
/// `backward()`. That thread's stack cannot be read safely later, from the autograd threads that do the work.
#[inline(never)]
pub fn notice_backward() {
    if process::existing_region().is_some()
        && !OFF.load(Relaxed)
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

/// The site with this hash, which `describe` adds if it is new.
#[inline(always)]
fn remembered(hash: u64, describe: impl FnOnce() -> Option<u32>) -> u32 {
    PRIVATE.memo.get(hash).or_else(|| describe().inspect(|site| PRIVATE.memo.put(hash, *site))).unwrap_or(0)
}

/// The site that has one more frame than `outer`. `key` tells that frame from all others.
#[inline(always)]
fn frame(region: Region, outer: u32, key: u64, place: impl FnOnce() -> Place) -> Option<u32> {
    let hash = memo::mix(memo::mix(memo::FRAME, outer.into()), key);
    let add = || {
        if is_full(region) { None } else { region.sites().add(&region.header().sites_used, outer, place()) }
    };
    Some(remembered(hash, add)).filter(|site| *site != 0)
}

/// Half of the room for names is kept for the kernels'.
fn is_full(region: Region) -> bool {
    let header = region.header();
    let is_full = region.sites().is_full(header.sites_used.load(Relaxed))
        || header.site_name_bytes.load(Relaxed) as usize >= region.layout().name_bytes / 2;
    if is_full {
        process::raise(flag::SITES_FULL);
    }
    is_full
}

fn name(region: Region, text: &[u8]) -> u32 {
    let before = region.header().names_used.load(Relaxed);
    let name = names::intern(region, text);
    if name > before {
        region.header().site_name_bytes.fetch_add(text.len() as u32 + 2, Relaxed);
    }
    name
}
