//! Lets the watcher read this process under Yama, which admits only ancestors and the one process that is named.
//!
//! A fork forgets the name, and an `exec` keeps it. Where the job names one itself, as MPI does, that one stands.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::forward;
use crate::next::Next;
use crate::sys::syscall;
use crate::{sys, watcher};

/// The pid of the process that has named its own. Children see it too.
static HAS_OWN: AtomicU32 = AtomicU32::new(0);
static PRCTL: Next = Next::new();
static EXECVE: Next = Next::new();

/// The real functions are found now, because a forked child may have the loader's lock held for good.
pub fn at_load() {
    PRCTL.get(|| ["prctl", ""]);
    EXECVE.get(|| ["execve", ""]);
    let_in();
}

pub fn let_in() {
    if let Some(pid) = watcher::pid().filter(|_| HAS_OWN.load(Relaxed) != sys::process_id()) {
        // SAFETY: takes no pointer. It fails harmlessly where there is no Yama.
        let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_PTRACER, pid) };
    }
}

/// In both ABIs, variadic words are passed as any others are.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: i32, b: usize, c: usize, d: usize, e: usize) -> i32 {
    if option == libc::PR_SET_PTRACER {
        HAS_OWN.store(sys::process_id(), Relaxed);
    }
    // SAFETY: the job's own call, of a function that the C library defines after this one.
    unsafe { forward(PRCTL.get(|| ["prctl", ""]), [option as usize, b, c, d, e, 0, 0, 0, 0, 0, 0]) }
}

/// Python starts children by `vfork`, which runs no handler. One with a clean environment does not load us either.
#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: usize, words: usize, variables: usize) -> i32 {
    let_in();
    // SAFETY: as in `prctl`.
    unsafe { forward(EXECVE.get(|| ["execve", ""]), [path, words, variables, 0, 0, 0, 0, 0, 0, 0, 0]) }
}
