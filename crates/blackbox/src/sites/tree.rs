//! Adds frames to the region's tree of sites, each only once.

use core::sync::atomic::Ordering::Relaxed;

use gpuwhy_ring::flag;
use gpuwhy_ring::site::Place;

use crate::process::{self, PRIVATE, Region};
use crate::{memo, names};

/// The site with this hash, which `describe` adds if it is new.
#[inline(always)]
pub fn remembered(hash: u64, describe: impl FnOnce() -> Option<u32>) -> u32 {
    PRIVATE.memo.get(hash).or_else(|| describe().inspect(|site| PRIVATE.memo.put(hash, *site))).unwrap_or(0)
}

/// The site that has one more frame than `outer`. `key` tells that frame from all others.
#[inline(always)]
pub fn frame(region: Region, outer: u32, key: u64, place: impl FnOnce() -> Place) -> Option<u32> {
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

pub fn name(region: Region, text: &[u8]) -> u32 {
    let before = region.header().names_used.load(Relaxed);
    let name = names::intern(region, text);
    if name > before {
        region.header().site_name_bytes.fetch_add(text.len() as u32 + 2, Relaxed);
    }
    name
}
