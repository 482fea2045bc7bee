//! Another process's memory. Any address may be wrong, so every read may fail.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::sys;

pub enum Memory {
    Direct(u32),
    /// Seccomp profiles often forbid `process_vm_readv` and leave `/proc/PID/mem` open.
    File(File),
}

impl Memory {
    pub fn open(pid: u32) -> io::Result<Self> {
        // The kernel checks permission before the address, so a bad address means that we may read.
        match sys::read_process(pid, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => {
                File::open(format!("/proc/{pid}/mem")).map(Self::File).map_err(|_| error)
            }
            _ => Ok(Self::Direct(pid)),
        }
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self {
            Self::Direct(pid) => sys::read_process(*pid, address, buffer),
            Self::File(file) => file.read_at(buffer, address),
        }
        .unwrap_or(0)
    }

    /// Up to `length` bytes: fewer where the mapping ends.
    pub fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// Up to `count` words: fewer where the mapping ends.
    pub fn words(&self, address: u64, count: usize) -> Vec<u64> {
        self.bytes(address, count * 8).as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
    }

    pub fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.read(base.checked_add(offset)?, &mut bytes) == N).then_some(bytes)
    }

    pub fn u64(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_ne_bytes)
    }

    pub fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_ne_bytes)
    }

    /// A C string of fewer than 64 bytes.
    pub fn name(&self, address: u64) -> Option<String> {
        let bytes = self.bytes(address, 64);
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.to_owned())
    }
}
