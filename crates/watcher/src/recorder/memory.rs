//! A read-only view of one process's shared memory, and the clock that it counts in.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Acquire;

use gpuwhy_ring::{Header, Layout, Names, Ring};
use rustix::fs::{SealFlags, fcntl_get_seals, fstat};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The job can write anything here at any time. Every field is an atomic, for which any bits are valid.
pub struct Memory {
    base: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Memory {}

impl Memory {
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        // Reading a file that has shrunk would be SIGBUS.
        let is_sealed = fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        let layout = Layout::within(fstat(file)?.st_size as usize)
            .filter(|_| is_sealed)
            .ok_or(io::ErrorKind::InvalidData)?;
        // SAFETY: a new mapping, of a file that is at least this long for good.
        let base =
            unsafe { mmap(ptr::null_mut(), layout.bytes(), ProtFlags::READ, MapFlags::SHARED, file, 0) }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::InvalidData)?, layout })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the layout begins with a header.
        unsafe { self.base.cast().as_ref() }
    }

    pub fn names(&self) -> Names<'_> {
        // SAFETY: the layout has this many bytes there.
        Names(unsafe {
            std::slice::from_raw_parts(
                self.base.add(Layout::NAMES_AT).cast().as_ptr(),
                self.layout.name_bytes,
            )
        })
    }

    /// Only those that were ever claimed, because reading a page would allocate it.
    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        let used = self.layout.rings.min(self.header().rings_used.load(Acquire) as usize);
        // SAFETY: the layout has a ring at each of these page boundaries.
        (0..used).map(|index| unsafe { self.base.add(self.layout.ring_at(index)).cast().as_ref() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows `self`.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), self.layout.bytes()) };
    }
}

pub fn ticks() -> u64 {
    // SAFETY: every x86_64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}
