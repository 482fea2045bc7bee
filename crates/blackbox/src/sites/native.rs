//! The site of a call that no Python made. The nearest callers are the CUDA runtime's, so a few frames are unwound.

use core::sync::atomic::Ordering::Relaxed;

use gpuwhy_ring::site::{MAX_NATIVE_FRAMES, Place};
use gpuwhy_ring::{Caller, Ring};

use super::memo::{MODULE, NATIVE_STACK, RULE, mix, step};
use super::{UNLOADS, python, unwind};
use crate::arch::{self, Rule};
use crate::process::{PRIVATE, Region};
use crate::sys::load;
use crate::{loaded, sys};

const LARGEST_FRAME: u64 = 1 << 20;

pub fn site(region: Region, ring: &Ring, Caller { mut pc, mut sp, mut fp }: Caller) -> u32 {
    let era = u64::from(UNLOADS.load(Relaxed)) << 48;
    // glibc keeps a thread's descriptor at the top of its stack.
    let thread = sys::pthread_self() as u64;
    let top = if sp < thread { thread } else { sys::main_stack_top() as u64 };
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
        let size = frame.wrapping_sub(sp);
        if !(rule.saved_pc.into()..LARGEST_FRAME).contains(&size)
            || frame > top
            || u64::from(rule.saved_fp) > size
        {
            break;
        }
        // SAFETY: both lie in this thread's stack, between a frame that is in use and the top.
        unsafe {
            pc = arch::unsigned(load(frame as usize - rule.saved_pc as usize)).wrapping_sub(1);
            if rule.saved_fp != 0 {
                fp = load(frame as usize - rule.saved_fp as usize);
            }
        }
        sp = frame;
    }
    super::remembered(mix(hash, 0), || describe(region, stack.get(..count)?, era))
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
        let found = loaded::with_code_at(*pc as usize, |object| Some((object.base, object.path as usize)));
        let Some((base, path)) = found else { return Some(outer) };
        let module = super::remembered(mix(MODULE ^ era, base as u64), || module(region, path));
        let address = (*pc as usize).wrapping_sub(base) as u32;
        super::frame(region, outer, mix(module.into(), address.into()), || Place::Native { module, address })
    })
}

/// The loader has no path for the executable.
fn module(region: Region, path: usize) -> Option<u32> {
    let mut buffer = [0u8; 1024];
    // SAFETY: the object has a frame on this stack, so it stays loaded.
    let path = match unsafe { sys::text(path) } {
        Some(path @ [_, ..]) => path,
        _ => {
            let length = arch::read_link(c"/proc/self/exe", &mut buffer).unwrap_or(0);
            buffer.get(..length)?
        }
    };
    Some(super::name(region, path))
}
