//! Reading another process's memory, and mapping files.

use std::fs::File;
use std::io;
use std::ops::Deref;

/// Fills as much of `buffer` as is mapped at `address` in the process, without stopping it.
pub fn read_process(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, within its length, and checks the remote range itself.
    let count = unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// glibc keeps this list in a thread's descriptor, which lies at the top of any stack but the main thread's.
pub fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut size) = (0u64, 0usize);
    // SAFETY: the kernel writes one word to each.
    let result = unsafe {
        libc::syscall(libc::SYS_get_robust_list, tid as libc::c_long, &raw mut head, &raw mut size)
    };
    (result == 0 && head != 0).then_some(head)
}

pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the files are code that a live process has mapped, so whoever rewrote one in place would
        // crash that process too. Every offset that is read from them is bounds-checked.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }

    /// Takes the pages read so far out of our resident set. They stay in the page cache.
    pub fn release(&self) {
        // SAFETY: the mapping is read-only and backed by a file, so the same bytes come back when touched.
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The clock of processes' starts.
pub fn uptime() -> std::time::Duration {
    let mut now = libc::timespec::default();
    // SAFETY: the kernel writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    std::time::Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
