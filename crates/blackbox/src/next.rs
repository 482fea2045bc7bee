//! The functions that ours stand in front of.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::loaded;

/// The next definition of a symbol, found when it is first needed.
pub struct Next(AtomicUsize);

impl Next {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// 0 if there is none. The name comes in two parts, to be joined.
    #[inline(always)]
    pub fn get(&self, name: impl FnOnce() -> [&'static str; 2]) -> usize {
        match self.0.load(Relaxed) {
            0 => self.find(name()),
            address => address,
        }
    }

    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    #[cold]
    fn find(&self, name: [&str; 2]) -> usize {
        let address = loaded::function_after(loaded::ours(), name.map(str::as_bytes));
        self.0.store(address, Relaxed);
        address
    }
}
