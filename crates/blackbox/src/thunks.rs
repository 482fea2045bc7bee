//! Stand-ins for function pointers: those that lookups hand to the job, and the job's own host callbacks.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpuwhy_ring::{Form, flag};

use crate::{loaded, process};

pub const THUNKS: usize = 640;
/// Callbacks have their own share, so that a job with many cannot starve the driver's functions.
const CALLBACKS: usize = 128;
/// No user-space code lies this high.
const FORM_SHIFT: u32 = 54;

/// Gives the address of the stub of the thunk with this index.
pub type Stubs = fn(usize) -> usize;

/// Each is 0, or a function's address with its form above it. An entry never changes once it is set.
static TARGETS: [AtomicUsize; THUNKS] = [const { AtomicUsize::new(0) }; THUNKS];

#[inline(always)]
pub fn target(thunk: usize) -> (usize, Form) {
    let entry = TARGETS.get(thunk).map_or(0, |entry| entry.load(Relaxed));
    (entry & ((1 << FORM_SHIFT) - 1), Form::from_index(entry >> FORM_SHIFT))
}

/// The pointer to give out in place of `function`. The same function always gets the same one.
pub fn wrap(function: usize, form: Form, stubs: Stubs) -> usize {
    let is_callback = form == Form::CALLBACK;
    // `cuGetProcAddress` can return our own export.
    if function == 0 || function >> FORM_SHIFT != 0 || (!is_callback && loaded::is_ours(function)) {
        return function;
    }
    let wanted = function | form.index() << FORM_SHIFT;
    let claim = |entry: &AtomicUsize| match entry.load(Relaxed) {
        0 => entry.compare_exchange(0, wanted, Relaxed, Relaxed).err().is_none_or(|other| other == wanted),
        other => other == wanted,
    };
    let mut share = if is_callback { 0..CALLBACKS } else { CALLBACKS..THUNKS };
    share.find(|index| TARGETS.get(*index).is_some_and(claim)).map_or_else(
        || {
            process::raise(flag::UNWRAPPED);
            function
        },
        stubs,
    )
}
