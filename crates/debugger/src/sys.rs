//! The part of starting the debugger that runs between `fork` and `exec`.

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Puts the program out of reach of the terminal's signals, and lets it write to a caller that has died:
/// it must live on to detach.
pub fn shield(command: &mut Command) {
    let prepare = || {
        rustix::process::setsid()?;
        // SAFETY: neither disposition is a handler, so no code is installed.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(prepare) };
}
