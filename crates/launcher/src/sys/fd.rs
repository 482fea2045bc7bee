//! Descriptors by number, and waiting for them.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use super::check;

/// The descriptor's flags, or `None` if it is closed.
pub fn flags(fd: RawFd) -> Option<i32> {
    // SAFETY: only queries.
    check(unsafe { libc::fcntl(fd, libc::F_GETFD) }).ok()
}

pub fn set_inheritable(fd: RawFd, inheritable: bool) {
    // SAFETY: changes only what the next `exec` does.
    unsafe { libc::fcntl(fd, libc::F_SETFD, if inheritable { 0 } else { libc::FD_CLOEXEC }) };
}

/// The descriptors above stderr that a child would inherit.
pub fn inheritable() -> Vec<RawFd> {
    const PROBED_WITHOUT_PROC: RawFd = 4096;
    let mut numbers: Vec<RawFd> = match fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..PROBED_WITHOUT_PROC).collect(),
    };
    numbers.retain(|&fd| fd > 2 && flags(fd).is_some_and(|flags| flags & libc::FD_CLOEXEC == 0));
    numbers
}

/// Closes stdin, stdout and `others`. For code that never returns to whoever may own them.
pub fn close_all_but_stderr(others: &[RawFd]) {
    [0, 1].iter().chain(others).copied().for_each(close);
}

pub fn close_stderr() {
    close(2);
}

pub(super) fn close(fd: RawFd) {
    // SAFETY: no owner of the descriptor runs again, and std tolerates closed standard streams.
    unsafe { libc::close(fd) };
}

pub fn make_stdin(fd: BorrowedFd) {
    // SAFETY: nothing owns descriptor 0.
    unsafe { libc::dup2(fd.as_raw_fd(), 0) };
}

/// Waits until one of `fds` can be read or has ended. May return early; `None` waits without limit.
pub fn wait_readable<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, timeout: Option<Duration>) {
    poll(fds, libc::POLLIN, timeout);
}

pub fn wait_writable(fd: BorrowedFd, timeout: Duration) -> bool {
    poll([fd], libc::POLLOUT, Some(timeout))
}

fn poll<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, events: i16, timeout: Option<Duration>) -> bool {
    let mut fds: Vec<_> =
        fds.into_iter().map(|fd| libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 }).collect();
    let millis =
        timeout.map_or(-1, |time| time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX));
    // SAFETY: the pointer and the length are those of `fds`.
    unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, millis) > 0 }
}
