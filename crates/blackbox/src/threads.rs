//! Gives each thread a ring at its first driver call, and takes it back when the thread ends.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuwhy_ring::{Layout, Ring};

use crate::arch::LARGEST_PAGE;
use crate::process::{self, Region};
use crate::sys::syscall;
use crate::{early_phases, sys};

/// The `pthread_key_t` of the thread's ring. Until there is one, this is a key that glibc refuses.
static KEY: AtomicU32 = AtomicU32::new(u32::MAX);

#[inline(always)]
pub fn ring() -> Option<(Region, &'static Ring)> {
    existing_ring().or_else(claim)
}

#[inline(always)]
pub fn existing_ring() -> Option<(Region, &'static Ring)> {
    // SAFETY: a key that was never made gives null.
    own(unsafe { libc::pthread_getspecific(KEY.load(Relaxed)) } as usize)
}

/// After a fork the thread still has its address in a region of the parent's, which this rejects.
#[inline(always)]
fn own(address: usize) -> Option<(Region, &'static Ring)> {
    let first = process::existing_region()?;
    // SAFETY: only `claim` stores an address, and it is that of a ring that it has made writable.
    (first.contains(address) || holder(address).is_some())
        .then(|| (first, unsafe { &*(address as *const Ring) }))
}

#[inline(never)]
fn holder(address: usize) -> Option<Region> {
    process::existing_region()
        .into_iter()
        .chain(process::more_regions())
        .find(|region| region.contains(address))
}

#[cold]
fn claim() -> Option<(Region, &'static Ring)> {
    let (first, key) = (process::region()?, key()?);
    let mut regions = core::iter::once(first)
        .chain((1..usize::MAX).map_while(|number| process::another_region(first, number)));
    let (region, index) = regions.find_map(|region| {
        let mut rings = region.header().claimed.iter().take(region.layout().rings);
        Some((region, rings.position(|claimed| claimed.load(Relaxed) == 0 && claimed.swap(1, Acquire) == 0)?))
    })?;
    set_up(region, index, key)
}

fn key() -> Option<u32> {
    let mut key = KEY.load(Acquire);
    // SAFETY: `key` is a live local. A thread that loses the race wastes one key.
    if key == u32::MAX && unsafe { libc::pthread_key_create(&raw mut key, Some(release)) } == 0 {
        key = KEY.compare_exchange(u32::MAX, key, Release, Acquire).err().unwrap_or(key);
    }
    (key != u32::MAX).then_some(key)
}

/// A ring's pages are touched only as it fills, so a thread that makes few calls costs a page or two.
fn set_up(region: Region, index: usize, key: u32) -> Option<(Region, &'static Ring)> {
    let (header, layout) = (region.header(), region.layout());
    let address = region.base() + layout.ring_at(index);
    // Where pages are large, a ring begins inside one.
    let early = layout.ring_at(index) % LARGEST_PAGE;
    // SAFETY: the range is inside the region.
    let writable = unsafe {
        syscall!(
            SYS_mprotect,
            address - early,
            early + Layout::RING_BYTES,
            libc::PROT_READ | libc::PROT_WRITE
        )
    };
    // SAFETY: the key is ours.
    if writable.is_err() || unsafe { libc::pthread_setspecific(key, address as _) } != 0 {
        header.claimed.get(index)?.store(0, Release);
        return None;
    }
    header.rings_used.fetch_max(index as u32 + 1, Release);
    own(address).inspect(|(_, ring)| {
        ring.set_owner(sys::thread_id());
        ring.set_autograd(is_autograd());
        early_phases::catch_up(ring);
    })
}

/// PyTorch names these threads from 2.4.
fn is_autograd() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a name has at most 16 bytes.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"pt_autograd")
}

extern "C" fn release(ring: *mut libc::c_void) {
    let address = ring as usize;
    let Some((region, (_, ring))) = holder(address).zip(own(address)) else { return };
    ring.set_owner(0);
    let index = (address - region.base() - region.layout().ring_at(0)) / Layout::RING_BYTES;
    if let Some(claimed) = region.header().claimed.get(index) {
        claimed.store(0, Release);
    }
}
