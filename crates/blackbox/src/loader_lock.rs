//! Keeps signal handlers and forks out of the moments in which a thread of the job holds the loader's lock for us.
//!
//! `dl_iterate_phdr` takes that lock. A handler that takes it again can wait for its own thread, and a child that is
//! forked meanwhile has it locked for good, and hangs in its first `dlopen`. Only first calls come here.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::arch::syscall;
use crate::sys::{SYS_NANOSLEEP, SYS_RT_SIGPROCMASK};

static WALKS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Until it is dropped, this thread gets no signal and no other forks.
pub struct Walk(u64);

impl Walk {
    #[inline(never)]
    pub fn begin() -> Self {
        /// All but those that an instruction raises: SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
        const BLOCKED: u64 = !(1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30);
        const SIG_BLOCK: usize = 0;
        let before = mask(SIG_BLOCK, BLOCKED);
        loop {
            WALKS.fetch_add(1, SeqCst);
            if FORKS.load(SeqCst) == 0 {
                return Self(before);
            }
            leave(&WALKS);
            outwait(&FORKS);
        }
    }
}

impl Drop for Walk {
    #[inline(never)]
    fn drop(&mut self) {
        const SIG_SETMASK: usize = 2;
        leave(&WALKS);
        mask(SIG_SETMASK, self.0);
    }
}

pub extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    outwait(&WALKS);
}

pub extern "C" fn after_fork() {
    leave(&FORKS);
}

pub fn forget_parent() {
    FORKS.store(0, SeqCst);
    WALKS.store(0, SeqCst);
}

fn leave(count: &AtomicU32) {
    let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// After about a second the others are forgotten, since they may be waiting for this thread.
fn outwait(count: &AtomicU32) {
    for _ in 0..10_000 {
        if count.load(SeqCst) == 0 {
            return;
        }
        let nap = [0usize, 50_000];
        // SAFETY: `nap` is a `timespec`.
        let _ = unsafe { syscall(SYS_NANOSLEEP, [nap.as_ptr() as usize]) };
    }
    count.store(0, SeqCst);
}

/// Gives the mask that it was.
fn mask(how: usize, signals: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: both are the kernel's sets of signals, which have 8 bytes.
    let _ = unsafe {
        syscall(SYS_RT_SIGPROCMASK, [how, &raw const signals as usize, &raw mut before as usize, 8])
    };
    before
}
