//! Gives each thread a ring at its first driver call, and takes it back when the thread ends.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuwhy_ring::{Layout, Ring};

use crate::arch::{LARGEST_PAGE, syscall};
use crate::process::{self, Region};
use crate::sys;

/// The `pthread_key_t` of the thread's ring. Until there is one, this is a key that glibc refuses.
static KEY: AtomicU32 = AtomicU32::new(u32::MAX);

#[inline(always)]
pub fn ring() -> Option<(Region, &'static Ring)> {
    existing_ring().or_else(claim)
}

#[inline(always)]
pub fn existing_ring() -> Option<(Region, &'static Ring)> {
    own(sys::pthread_getspecific(KEY.load(Relaxed)))
}

/// After a fork the thread still has its address in the parent's region, which this rejects.
#[inline(always)]
fn own(address: usize) -> Option<(Region, &'static Ring)> {
    let region = process::existing_region()?;
    // SAFETY: only `claim` stores an address, and it is that of a ring that it has made writable.
    (address.wrapping_sub(region.base()) < region.layout().bytes())
        .then(|| (region, unsafe { &*(address as *const Ring) }))
}

#[cold]
fn claim() -> Option<(Region, &'static Ring)> {
    let region = process::region()?;
    let claimed = key().and_then(|key| claim_in(region, key));
    if claimed.is_none() {
        region.header().unrecorded_calls.fetch_add(1, Relaxed);
    }
    claimed
}

fn key() -> Option<u32> {
    let mut key = KEY.load(Acquire);
    // SAFETY: `key` is a live local. A thread that loses the race wastes one key.
    if key == u32::MAX && unsafe { sys::pthread_key_create(&raw mut key, release) } == 0 {
        key = KEY.compare_exchange(u32::MAX, key, Release, Acquire).err().unwrap_or(key);
    }
    (key != u32::MAX).then_some(key)
}

/// A ring's pages are touched only as it fills, so a thread that makes few calls costs a page or two.
fn claim_in(region: Region, key: u32) -> Option<(Region, &'static Ring)> {
    let (header, layout) = (region.header(), region.layout());
    let mut rings = header.claimed.iter().take(layout.rings).enumerate();
    let (index, claimed) =
        rings.find(|(_, claimed)| claimed.load(Relaxed) == 0 && claimed.swap(1, Acquire) == 0)?;
    let address = region.base() + layout.ring_at(index);
    // Where pages are large, a ring begins inside one.
    let early = layout.ring_at(index) % LARGEST_PAGE;
    // SAFETY: the range is inside the region.
    let writable = unsafe {
        syscall(sys::SYS_MPROTECT, [address - early, early + Layout::RING_BYTES, sys::PROT_READ_WRITE])
    };
    if writable.is_err() || sys::pthread_setspecific(key, address) != 0 {
        claimed.store(0, Release);
        return None;
    }
    header.rings_used.fetch_max(index as u32 + 1, Release);
    // SAFETY: takes no argument.
    let tid = unsafe { syscall(sys::SYS_GETTID, []) }.unwrap_or(0);
    own(address).inspect(|(_, ring)| {
        ring.set_owner(tid as u32);
        ring.set_autograd(is_autograd());
        crate::phases::catch_up(ring);
    })
}

/// PyTorch names these threads from 2.4.
fn is_autograd() -> bool {
    const PR_GET_NAME: usize = 16;
    let mut name = [0u8; 16];
    // SAFETY: a name has at most 16 bytes.
    let _ = unsafe { syscall(sys::SYS_PRCTL, [PR_GET_NAME, name.as_mut_ptr() as usize]) };
    name.starts_with(b"pt_autograd")
}

extern "C" fn release(address: usize) {
    let Some((region, ring)) = own(address) else { return };
    ring.set_owner(0);
    let index = (address - region.base() - region.layout().ring_at(0)) / Layout::RING_BYTES;
    if let Some(claimed) = region.header().claimed.get(index) {
        claimed.store(0, Release);
    }
}
