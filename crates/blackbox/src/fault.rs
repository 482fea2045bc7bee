//! What `--dump-on-fault` does inside the job.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys;

static IS_ARMED: AtomicBool = AtomicBool::new(false);

/// Called once, at the process's first driver call.
pub(crate) fn decide() {
    IS_ARMED.store(sys::with_variable(c"GPUWHY_DUMP_ON_FAULT", |value| value == Some(b"1")), Relaxed);
}

/// Whether gpuwhy has asked the driver for a dump at a fault.
#[inline(always)]
pub(crate) fn is_armed() -> bool {
    IS_ARMED.load(Relaxed)
}

/// Runs when a call that waits for the GPU has succeeded, while the watcher still sees the thread inside it.
///
/// A static [`Next`](crate::exports::Next) finds a function of the real driver, and
/// [`forward`](crate::arch::forward) calls it.
///
/// # Safety
/// The thread has just returned from the driver, so it may call the driver again.
#[cold]
pub(crate) unsafe fn after_wait() {}
