//! The site of a call that no Python made. The nearest callers are the CUDA runtime's, so a few frames are unwound.

use core::sync::atomic::Ordering::Relaxed;

use gpuwhy_ring::site::{MAX_NATIVE_FRAMES, Place};
use gpuwhy_ring::{Caller, Ring};

use super::stack::Live;
use super::{python, tree, unwind};
use crate::arch::{self, Rule};
use crate::loaded::UNLOADS;
use crate::memo::{MODULE, NATIVE_STACK, RULE, mix, step};
use crate::process::{PRIVATE, Region};
use crate::{loaded, sys};

/// # Safety
/// The ring is this thread's, and the registers are those of one of this function's callers.
pub unsafe fn site(region: Region, ring: &Ring, Caller { mut pc, mut sp, mut fp }: Caller) -> u32 {
    let era = u64::from(UNLOADS.load(Relaxed)) << 48;
    // SAFETY: as the caller promises.
    let live = unsafe { Live::above(ring, sp) };
    let (mut stack, mut count, mut hash) = ([0; MAX_NATIVE_FRAMES], 0, NATIVE_STACK ^ era);
    for (place, [last_pc, last_rule]) in stack.iter_mut().zip(&ring.last_stack) {
        (*place, count, hash) = (pc, count + 1, step(hash, pc));
        // A thread's stacks are much alike. While this one is as the last, no step waits for a lookup.
        if last_pc.load(Relaxed) != pc ^ era {
            let key = mix(RULE ^ era, pc);
            last_rule.store(PRIVATE.memo.get(key).unwrap_or_else(|| learn(key, pc)).into(), Relaxed);
            last_pc.store(pc ^ era, Relaxed);
        }
        let Some(rule) = Rule::unpack(last_rule.load(Relaxed) as u32) else { break };
        let frame = if rule.from_fp { fp } else { sp }.wrapping_add(rule.frame.into());
        let saved = |offset: u32| live.word(frame.wrapping_sub(offset.into()));
        let Some(return_address) = saved(rule.saved_pc).filter(|_| frame > sp) else { break };
        let Some(outer_fp) = (if rule.saved_fp == 0 { Some(fp) } else { saved(rule.saved_fp) }) else {
            break;
        };
        (pc, sp, fp) = (arch::unsigned(return_address).wrapping_sub(1), frame, outer_fp);
    }
    tree::remembered(mix(hash, 0), || describe(region, stack.get(..count)?, era))
}

#[cold]
#[inline(never)]
fn learn(key: u64, pc: u64) -> u32 {
    let rule = loaded::with_code_at(pc as usize, |object| {
        // SAFETY: the loader keeps the object mapped during the visit.
        unsafe { unwind::rule(object.unwind_index()?, pc as usize) }
    });
    let packed = rule.and_then(Rule::pack).unwrap_or(0);
    PRIVATE.memo.put(key, packed);
    packed
}

#[cold]
#[inline(never)]
fn describe(region: Region, stack: &[u64], era: u64) -> Option<u32> {
    // A program may load Python after its first driver call.
    if !python::find::is_found() {
        python::find::seek();
    }
    stack.iter().rev().try_fold(0, |outer, pc| {
        // A return address that is no longer in use can be in a library that is being unloaded.
        let found = loaded::with_code_at(*pc as usize, |object| {
            // SAFETY: the loader keeps the path during the visit.
            let path = unsafe { sys::text(object.path as usize) }.filter(|path| !path.is_empty());
            let key = mix(MODULE ^ era, object.base as u64);
            Some((
                object.base,
                key,
                path.map(|path| tree::remembered(key, || Some(tree::name(region, path)))),
            ))
        });
        let Some((base, key, library)) = found else { return Some(outer) };
        let module = library.unwrap_or_else(|| tree::remembered(key, || executable(region)));
        let address = (*pc as usize).wrapping_sub(base) as u32;
        tree::frame(region, outer, mix(module.into(), address.into()), || Place::Native { module, address })
    })
}

/// The loader has no path for it.
#[inline(never)]
fn executable(region: Region) -> Option<u32> {
    let mut buffer = [0u8; 1024];
    let length = sys::read_link(c"/proc/self/exe", &mut buffer).unwrap_or(0);
    Some(tree::name(region, buffer.get(..length)?))
}
