//! The memory in which kernels' names are found again.

use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

pub const ENTRIES: usize = 1 << 16;

/// Two tables that only grow. Where one is full, its work is done again: slower, but right.
pub struct Cache {
    /// Handles are reused after an unload, so an entry from before the last one is checked again.
    pub unloads: AtomicU32,
    pub handles: [Entry; ENTRIES],
    /// The names by their hash, so that a module that is loaded again and again does not fill the region.
    pub names: [AtomicU32; ENTRIES],
}

pub struct Entry {
    pub handle: AtomicUsize,
    /// One more than `unloads` was, above the name.
    pub value: AtomicU64,
}

impl Cache {
    pub const fn new() -> Self {
        Self {
            unloads: AtomicU32::new(0),
            handles: [const { Entry { handle: AtomicUsize::new(0), value: AtomicU64::new(0) } }; ENTRIES],
            names: [const { AtomicU32::new(0) }; ENTRIES],
        }
    }
}
