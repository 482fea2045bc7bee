//! Stops one thread for a moment, to read the registers that `/proc` shows only of a sleeping one.
//!
//! No signal is sent. If the caller dies meanwhile, the kernel lets the thread run on.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use crate::target::Registers;

/// A running thread stops as soon as it has a core.
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` if the thread cannot be stopped, as when a debugger has it.
pub fn while_stopped<T>(tid: u32, read: impl FnOnce(Registers) -> T) -> Option<T> {
    let tid = libc::pid_t::try_from(tid).ok()?;
    // SAFETY: these three requests take no address, and at most a number as their data.
    let request = |request, data: usize| unsafe { libc::ptrace(request, tid, 0usize, data) == 0 };
    if !request(libc::PTRACE_SEIZE, 0) || !request(libc::PTRACE_INTERRUPT, 0) {
        return None;
    }
    let status = await_stop(tid)?;
    let found = registers(tid).map(read);
    // A signal that came first stopped the thread instead, and must be passed on.
    let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
    request(libc::PTRACE_DETACH, signal as usize);
    found
}

fn await_stop(tid: libc::pid_t) -> Option<i32> {
    let (start, mut status) = (Instant::now(), 0);
    while start.elapsed() < PATIENCE {
        // SAFETY: it writes only `status`.
        match unsafe { libc::waitpid(tid, &mut status, libc::__WALL | libc::WNOHANG) } {
            0 => std::thread::sleep(Duration::from_micros(100)),
            -1 => return None,
            _ => return libc::WIFSTOPPED(status).then_some(status),
        }
    }
    None
}

fn registers(tid: libc::pid_t) -> Option<Registers> {
    // SAFETY: the struct is all integers.
    let mut all: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    let mut buffer = libc::iovec { iov_base: (&raw mut all).cast::<c_void>(), iov_len: size_of_val(&all) };
    // SAFETY: the kernel writes at most `iov_len` bytes to `all`.
    let failed =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS as usize, &raw mut buffer) };
    #[cfg(target_arch = "x86_64")]
    let found = Registers { pc: all.rip, sp: all.rsp, fp: all.rbp };
    #[cfg(target_arch = "aarch64")]
    let found = Registers { pc: all.pc, sp: all.sp, fp: all.regs[29] };
    (failed == 0).then_some(found)
}
