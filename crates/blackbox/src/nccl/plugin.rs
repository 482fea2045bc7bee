//! The profiler plugin's five functions, in each version. The user's plugin gets what it would have got alone.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicUsize};

use super::communicators::Context;
use super::events::{self, COLL, COLL_API, GROUP, GROUP_API, P2P, P2P_API};
use crate::arch::forward;

pub const LATEST: u8 = 8;
/// Later versions add nothing that we read, so they serve only to get in front of a user's plugin.
pub const PREFERRED: u8 = 6;

type Word = usize;

/// `ncclProfiler_t`, which has the same members in every version.
#[repr(C)]
struct Plugin {
    name: &'static u8,
    init: unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word) -> i32,
    start: unsafe extern "C" fn(Word, *mut Word, Word) -> i32,
    /// From version 8, the handle is followed by a descriptor.
    stop: unsafe extern "C" fn(Word, Word) -> i32,
    record_state: unsafe extern "C" fn(Word, Word, Word) -> i32,
    finalize: unsafe extern "C" fn(Word) -> i32,
}

const fn plugin<const VERSION: u8>() -> Plugin {
    #[allow(clippy::too_many_arguments)]
    unsafe extern "C" fn init_in<const V: u8>(
        a: Word,
        b: Word,
        c: Word,
        d: Word,
        e: Word,
        f: Word,
        g: Word,
        h: Word,
        i: Word,
    ) -> i32 {
        // SAFETY: here and below, NCCL's arguments for this version.
        unsafe { init(V, [a, b, c, d, e, f, g, h, i, 0, 0]) }
    }
    unsafe extern "C" fn start_in<const V: u8>(context: Word, handle: *mut Word, event: Word) -> i32 {
        // SAFETY: as above.
        unsafe {
            if V >= 5 && *(event as *const u64) == GROUP_API && theirs(V).is_none() {
                *handle = 0;
                return 0;
            }
            start(V, context, handle, event)
        }
    }
    unsafe extern "C" fn stop<const V: u8>(handle: Word, event: Word) -> i32 {
        // SAFETY: as above.
        theirs(V).filter(|_| handle != OUR_HANDLE).map_or(0, |theirs| unsafe { (theirs.stop)(handle, event) })
    }
    unsafe extern "C" fn record_state<const V: u8>(handle: Word, state: Word, arguments: Word) -> i32 {
        // SAFETY: as above.
        theirs(V)
            .filter(|_| handle != OUR_HANDLE)
            .map_or(0, |theirs| unsafe { (theirs.record_state)(handle, state, arguments) })
    }
    unsafe extern "C" fn finalize_in<const V: u8>(context: Word) -> i32 {
        // SAFETY: as above.
        unsafe { finalize(V, context) }
    }
    Plugin {
        name: &b"gpuwhy\0"[0],
        init: init_in::<VERSION>,
        start: start_in::<VERSION>,
        stop: stop::<VERSION>,
        record_state: record_state::<VERSION>,
        finalize: finalize_in::<VERSION>,
    }
}

static OURS: [Plugin; LATEST as usize] = [
    plugin::<1>(),
    plugin::<2>(),
    plugin::<3>(),
    plugin::<4>(),
    plugin::<5>(),
    plugin::<6>(),
    plugin::<7>(),
    plugin::<8>(),
];
static THEIRS: [AtomicUsize; LATEST as usize] = [const { AtomicUsize::new(0) }; LATEST as usize];

/// The address of `ncclGetVersion`, or 0.
static NCCL_VERSION: AtomicUsize = AtomicUsize::new(0);

/// Stands for an event that the user's plugin has not been told of.
const OUR_HANDLE: Word = usize::MAX;

/// NCCL has one mask of the events that are wanted, and a plugin may change it at any time. The user's gets its own.
static THEIR_MASK: AtomicI32 = AtomicI32::new(0);
static OUR_MASK: AtomicI32 = AtomicI32::new(0);
/// The address of NCCL's, if the user has a plugin.
static MASK: AtomicUsize = AtomicUsize::new(0);

/// The plugin that we stand in front of, or 0 for none; [`UNLOADED`] while NCCL has no use for ours.
static FRONTED: AtomicUsize = AtomicUsize::new(UNLOADED);
const UNLOADED: usize = usize::MAX;
/// NCCL unloads its plugins with the last communicator.
static COMMUNICATORS: AtomicUsize = AtomicUsize::new(0);

/// Gives the address of our plugin. `theirs` is 0 or the user's, in the same version.
///
/// From 2.32, NCCL takes a list of plugins. We stand in front of the first, and leave the others alone.
pub fn in_front_of(version: u8, theirs: usize, nccl_version: usize) -> Option<usize> {
    if FRONTED.compare_exchange(UNLOADED, theirs, Relaxed, Relaxed).is_err_and(|first| first != theirs) {
        return None;
    }
    let index = usize::from(version).wrapping_sub(1);
    NCCL_VERSION.store(nccl_version, Relaxed);
    MASK.store(0, Relaxed);
    THEIRS.get(index).into_iter().for_each(|place| place.store(theirs, Release));
    OURS.get(index).map(|ours| ours as *const Plugin as usize)
}

#[inline(always)]
fn theirs(version: u8) -> Option<&'static Plugin> {
    // SAFETY: NCCL keeps the user's library loaded for as long as it calls the plugin.
    unsafe { (THEIRS.get(usize::from(version).wrapping_sub(1))?.load(Acquire) as *const Plugin).as_ref() }
}

#[inline(always)]
pub fn pass_on_mask() {
    // SAFETY: it is null or NCCL's, and only NCCL's own calls come here.
    if let Some(mask) = unsafe { (MASK.load(Relaxed) as *const AtomicI32).as_ref() } {
        mask.store(THEIR_MASK.load(Relaxed) | OUR_MASK.load(Relaxed), Relaxed);
    }
}

/// # Safety
/// Here and in `start` and `finalize`, the arguments are those that NCCL passes in this version.
#[inline(never)]
unsafe fn init(version: u8, mut arguments: crate::arch::Args) -> i32 {
    let (mask, told) = match (version, arguments) {
        (..=3, [_, mask, ..]) => (mask, None),
        (4, [_, mask, name, id, _, size, rank, ..]) | (_, [_, id, mask, name, _, size, rank, ..]) => {
            (mask, Some((id as u64, name, size as u32, rank as u32)))
        }
    };
    let wanted = events::wanted(version) as i32;
    COMMUNICATORS.fetch_add(1, Relaxed);
    // SAFETY: the arguments are NCCL's: a place for the context first, and a place for the mask.
    unsafe {
        let place = arguments[0] as *mut Word;
        let (mut their_context, mut their_mask) = (None, 0);
        if let Some(theirs) = theirs(version) {
            arguments[if version >= 5 { 2 } else { 1 }] = THEIR_MASK.as_ptr() as usize;
            their_context = (forward(theirs.init as usize, arguments) == 0).then(|| *place);
            their_mask = THEIR_MASK.load(Relaxed);
            OUR_MASK.store(wanted, Relaxed);
            MASK.store(mask, Relaxed);
        }
        AtomicI32::from_ptr(mask as *mut i32).store(their_mask | wanted, Relaxed);
        let context = Context::create(
            told,
            their_context,
            NCCL_VERSION.load(Relaxed),
            events::may_be_left_out(version),
        );
        *place = context.or(their_context).unwrap_or(Context::nobodys());
    }
    0
}

/// The user's plugin, with its context. A context that is not ours is its own, or comes from another process's
/// communicator by way of a shared proxy.
#[inline(always)]
fn with_context(version: u8, context: Word) -> Option<(&'static Plugin, Word)> {
    theirs(version).zip(Context::at(context).map_or(Some(context), Context::theirs))
}

#[inline(never)]
unsafe fn start(version: u8, context: Word, handle: *mut Word, event: Word) -> i32 {
    // SAFETY: an event begins with its kind and its parent's handle, and `handle` is a place for its own.
    unsafe {
        let kind = if version >= 5 { *(event as *const u64) } else { (*(event as *const u8)).into() };
        if let Some(context) = Context::at(context) {
            events::record(version, kind, context, event);
        }
        // Before 2.27, NCCL tells of collectives only if their group has a handle.
        let needs_handle = version < 5 && kind == GROUP;
        let mut result = 0;
        match with_context(version, context) {
            Some((theirs, context))
                if is_wanted(version, kind) && *(event as *const Word).add(1) != OUR_HANDLE =>
            {
                result = (theirs.start)(context, handle, event);
                if needs_handle && *handle == 0 {
                    *handle = OUR_HANDLE;
                }
            }
            // NCCL 2.23 stops even an event without a handle.
            _ => *handle = if version < 5 && kind & (GROUP | COLL | P2P) != 0 { OUR_HANDLE } else { 0 },
        }
        pass_on_mask();
        result
    }
}

/// Whether the user's plugin has asked for this kind of event, or for one that lies within it.
fn is_wanted(version: u8, kind: u64) -> bool {
    const PROXY_CONTROL: u64 = 1 << 5;
    const WITHIN_TASKS: u64 = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 15;
    const COPY_ENGINE: u64 = 7 << 12;
    let causes = match (version, kind) {
        (_, GROUP_API) => !PROXY_CONTROL,
        (_, GROUP) => GROUP | COLL | P2P | WITHIN_TASKS,
        (_, COLL | P2P) => kind | WITHIN_TASKS,
        (_, COLL_API) => kind | COLL | WITHIN_TASKS | COPY_ENGINE,
        (_, P2P_API) => kind | P2P | WITHIN_TASKS,
        _ => return true,
    };
    THEIR_MASK.load(Relaxed) as u64 & causes != 0
}

#[inline(never)]
unsafe fn finalize(version: u8, context: Word) -> i32 {
    let theirs = with_context(version, context);
    Context::at(context).into_iter().for_each(Context::destroy);
    if COMMUNICATORS.fetch_sub(1, Relaxed) == 1 {
        FRONTED.store(UNLOADED, Relaxed);
    }
    // SAFETY: the context that its `init` gave.
    theirs.map_or(0, |(theirs, context)| unsafe { (theirs.finalize)(context) })
}
