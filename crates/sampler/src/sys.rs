//! Signals, descriptors and ending a process.

use std::os::fd::OwnedFd;
use std::{io, mem, ptr};

const TERMINATING: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// Blocks exactly these, in this thread and those that it starts.
fn block_only(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: the set is emptied before it is used, and every pointer is to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut());
        set
    }
}

/// Calls back at SIGINT and SIGTERM, and at SIGHUP unless that is ignored. The process must have only one thread.
pub fn on_termination(mut react: impl FnMut() + Send + 'static) -> io::Result<()> {
    let is_ignored = |signal| {
        // SAFETY: this only reads the action, into a valid place.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    };
    // A shell ignores SIGINT in a background command, which a script still expects to stop with it.
    let set =
        block_only(TERMINATING.into_iter().filter(|signal| *signal != libc::SIGHUP || !is_ignored(*signal)));
    crate::spawn("signals", move || {
        // SAFETY: both pointers are valid.
        while unsafe { libc::sigwait(&set, &mut 0) } == 0 {
            react();
        }
    })
}

/// Begins a hidden command, whose stdin is a socket. A scheduler signals every process of a job, but these end
/// only when the job has, so that plugins are finalised and the job's last moments are sampled.
pub fn begin_helper(name: &str) -> io::Result<OwnedFd> {
    let others = [libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2, libc::SIGXFSZ, libc::SIGTTOU];
    block_only(TERMINATING.into_iter().chain(others));
    // Otherwise `top` calls it "exe".
    let _ = std::fs::write("/proc/self/comm", name);
    let socket = rustix::io::fcntl_dupfd_cloexec(io::stdin(), 3)?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket)
}

/// Unmaps the pages of this large executable that were needed only to start.
pub fn shed_pages() {
    unsafe extern "C" fn shed(program: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        // SAFETY: the loader passes valid headers. A segment that cannot be written is read again from its file.
        unsafe {
            let (program, page) = (&*program, libc::sysconf(libc::_SC_PAGESIZE) as u64);
            let segments = std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into());
            for segment in
                segments.iter().filter(|s| s.p_type == libc::PT_LOAD && s.p_flags & libc::PF_W == 0)
            {
                let start = program.dlpi_addr + segment.p_vaddr;
                let (from, to) = (start.next_multiple_of(page), (start + segment.p_memsz) / page * page);
                libc::madvise(
                    from as *mut libc::c_void,
                    to.saturating_sub(from) as usize,
                    libc::MADV_DONTNEED,
                );
            }
        }
        // The executable comes first.
        1
    }
    // SAFETY: the callback has the type that is asked for.
    unsafe { libc::dl_iterate_phdr(Some(shed), ptr::null_mut()) };
}

/// Rust's handlers look for an overflow of its own stacks, and swallow a signal that a plugin raises.
pub fn die_of_faults() {
    for signal in [libc::SIGSEGV, libc::SIGBUS] {
        // SAFETY: the default action is always valid.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Writes what a plugin has left in C's buffers.
pub fn flush_c_streams() {
    // SAFETY: NULL stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends this process's group, whatever its threads and exit handlers are doing.
pub fn end_group() -> ! {
    if rustix::process::getpgrp() == rustix::process::getpid() {
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
    }
    // SAFETY: ends the process.
    unsafe { libc::_exit(1) }
}
