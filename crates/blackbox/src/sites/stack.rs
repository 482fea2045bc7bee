//! How much of the stack that a thread is on can be read.
//!
//! Unwind tables do not tell where a fiber's stack ends, and what lies beyond it may be unmapped at any moment.
//! `pthread_getattr_np` would tell a thread's bounds, but it locks and allocates.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use gpuwhy_ring::Ring;

use crate::sys::{self, syscall};

const PAGE: u64 = 4096;
/// Linux maps nothing of its own accord within twice this of the first thread's stack.
const DEEPEST: u64 = 64 << 20;

/// The thread that the process began with, whose descriptor is not on its stack.
static FIRST_THREAD: AtomicUsize = AtomicUsize::new(0);
static FIRST_DEPTH: AtomicU64 = AtomicU64::new(0);

pub fn at_load() {
    FIRST_THREAD.store(sys::pthread_self(), Relaxed);
    FIRST_DEPTH.store(DEEPEST.min(sys::limit(libc::RLIMIT_STACK).unwrap_or(0) as u64), Relaxed);
}

/// Memory that stays readable until the frame at which it begins has returned.
pub struct Live(Range<u64>);

impl Live {
    /// All the rest of a thread's own stack; of any other, the page that is in use.
    ///
    /// # Safety
    /// The ring is this thread's, and `sp` is the stack pointer of one of this function's callers.
    #[inline(always)]
    pub unsafe fn above(ring: &Ring, sp: u64) -> Self {
        let (first_top, thread) = (sys::main_stack_top() as u64, sys::pthread_self());
        let top = if first_top.wrapping_sub(sp) < FIRST_DEPTH.load(Relaxed) {
            first_top
        } else if thread != FIRST_THREAD.load(Relaxed) && reaches(ring, thread as u64, sp) {
            thread as u64
        } else {
            sp.wrapping_add(PAGE - 1) & !(PAGE - 1)
        };
        Self(sp..top)
    }

    #[inline(always)]
    pub fn word(&self, address: u64) -> Option<u64> {
        let is_within = self.0.start <= address && address <= self.0.end.saturating_sub(8);
        // SAFETY: it is within the range.
        is_within.then(|| unsafe { sys::load(address as usize) })
    }
}

/// A thread's descriptor is at the top of its stack, which goes down from there to a guard page.
#[inline(always)]
fn reaches(ring: &Ring, top: u64, sp: u64) -> bool {
    let [bottom, is_final] = ring.stack_bottom.each_ref().map(|word| word.load(Relaxed));
    top.wrapping_sub(sp) < DEEPEST
        && ((bottom != 0 && bottom <= sp) || (is_final == 0 && explore(ring, top, sp)))
}

/// Each page is tried once in a thread's life.
#[cold]
#[inline(never)]
fn explore(ring: &Ring, top: u64, sp: u64) -> bool {
    let [known, is_final] = &ring.stack_bottom;
    let mut bottom = Some(known.load(Relaxed)).filter(|known| *known != 0).unwrap_or(top & !(PAGE - 1));
    while bottom > sp && is_readable(bottom.wrapping_sub(PAGE)) {
        bottom = bottom.wrapping_sub(PAGE);
    }
    known.store(bottom, Relaxed);
    is_final.store((bottom > sp).into(), Relaxed);
    bottom <= sp
}

/// The kernel reads the word to compare it, and then wakes and moves no waiter.
fn is_readable(address: u64) -> bool {
    let (operation, other) = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG, FIRST_DEPTH.as_ptr());
    // SAFETY: it changes nothing.
    let compared = unsafe { syscall!(SYS_futex, address, operation, 0, 0, other, 0) };
    compared.err().is_none_or(|errno| errno == libc::EAGAIN as u8)
}
