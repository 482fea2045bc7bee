//! Finds a kernel's name from its handle: once from the driver, then from a table.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpuwhy_ring::{MAX_NAME_BYTES, flag};

use crate::driver::{FUNC_GET_NAME, KERNEL_GET_NAME};
use crate::name_cache::{ENTRIES, Entry};
use crate::process::{self, PRIVATE, Region};
use crate::{arch, sys};

#[inline(always)]
fn probe(key: usize) -> impl Iterator<Item = usize> {
    let first = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    (first..first + 16).map(|index| index % ENTRIES)
}

#[inline(always)]
fn era() -> u64 {
    u64::from(PRIVATE.names.unloads.load(Relaxed).wrapping_add(1))
}

#[inline(always)]
fn value(handle: usize) -> u64 {
    let mut entries = probe(handle).map(|index| &PRIVATE.names.handles[index]);
    entries.find(|entry| entry.handle.load(Relaxed) == handle).map_or(0, |entry| entry.value.load(Acquire))
}

#[inline(always)]
pub fn cached(handle: usize) -> Option<u32> {
    let value = value(handle);
    (value >> 32 == era()).then_some(value as u32)
}

pub fn doubt_all() {
    PRIVATE.names.unloads.fetch_add(1, Relaxed);
}

/// The two functions that name a handle, which drivers have from CUDA 12.3. A launch takes either kind of handle.
fn askers() -> impl Iterator<Item = usize> {
    let askers =
        [FUNC_GET_NAME.get(|| ["cuFuncGetName", ""]), KERNEL_GET_NAME.get(|| ["cuKernelGetName", ""])];
    askers.into_iter().filter(|asker| *asker != 0)
}

/// # Safety
/// `handle` is 0 or a kernel that the driver can launch.
#[cold]
pub unsafe fn learn(region: Region, handle: usize) -> u32 {
    if handle == 0 {
        return 0;
    }
    let ask = |asker| {
        let mut name = 0usize;
        // SAFETY: both take a place for a C string, and the handle that the job is about to launch.
        unsafe {
            let result = arch::forward(asker, [&raw mut name as usize, handle, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
            if result == 0 { sys::text(name) } else { None }
        }
    };
    let name = askers().find_map(ask).map_or_else(|| value(handle) as u32, |text| intern(region, text));
    remember(handle, name);
    name
}

/// An older driver cannot be asked, so every name that the job looks up is kept. `kernel` is where `handle` came from.
pub fn looked_up(region: Region, handle: usize, name: Option<&[u8]>, kernel: usize) {
    if askers().next().is_none() {
        remember(handle, name.map_or_else(|| value(kernel) as u32, |text| intern(region, text)));
    }
}

fn remember(handle: usize, name: u32) {
    let claim = |entry: &&Entry| {
        entry.handle.compare_exchange(0, handle, Relaxed, Relaxed).err().is_none_or(|other| other == handle)
    };
    if let Some(entry) = probe(handle).map(|index| &PRIVATE.names.handles[index]).find(claim) {
        entry.value.store(era() << 32 | u64::from(name), Release);
    }
}

pub fn intern(region: Region, text: &[u8]) -> u32 {
    let text = text.get(..MAX_NAME_BYTES).unwrap_or(text);
    let hash = text.iter().fold(0usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(usize::from(*byte)));
    let mut slots =
        probe(hash).map(|index| (&PRIVATE.names.names[index], PRIVATE.names.names[index].load(Acquire)));
    let same = |name| region.names().get(name).is_some_and(|kept| kept.eq(text.iter().copied()));
    let slot = slots.find(|(_, name)| *name == 0 || same(*name));
    if let Some((_, name @ 1..)) = slot {
        return name;
    }
    let Some(name) = region.names().add(&region.header().names_used, text) else {
        process::raise(flag::NAMES_FULL);
        return 0;
    };
    if let Some((slot, _)) = slot {
        slot.store(name, Release);
    }
    name
}
