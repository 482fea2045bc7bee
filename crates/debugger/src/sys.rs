//! The part of starting a program that runs between `fork` and `exec`.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Puts the program out of reach of the terminal's signals, and lets it write to a caller that has died:
/// it must live on to detach. It also inherits the descriptor `keep`. Slurm
/// sends the SIGUSR1 that calls an attach off to every process of the step.
///
/// No signal stays blocked, as all are in the watcher: without SIGCHLD, a debugger never sees the job stop.
pub fn shield(command: &mut Command, keep: Option<RawFd>) {
    let prepare = move || {
        rustix::process::setsid()?;
        // SAFETY: all zeros is the empty set, no disposition is a handler, and F_SETFD touches no memory.
        let failed = unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::signal(libc::SIGUSR1, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            keep.is_some_and(|keep| libc::fcntl(keep, libc::F_SETFD, 0) != 0)
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(prepare) };
}
