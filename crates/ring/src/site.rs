//! Call sites, as a tree of frames. A site is the number of its innermost frame, from 1; 0 is none.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// A record has 17 bits for one.
pub const MAX_SITES: usize = (1 << 17) - 1;
/// Of a deeper stack, the outer frames are left out.
pub const MAX_PYTHON_FRAMES: usize = 256;
pub const MAX_NATIVE_FRAMES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The first two are among the region's names.
    Python { file: u32, function: u32, line: u32 },
    /// The name of a file, and an address in it.
    Native { module: u32, address: u32 },
    /// Stands between a `backward()` and what an autograd thread does for it.
    Backward,
}

const NATIVE: u32 = u32::MAX;
const BACKWARD: u32 = u32::MAX - 1;

#[derive(Default)]
#[repr(C)]
pub struct Node([AtomicU32; 4]);

#[derive(Clone, Copy)]
pub struct Sites<'a>(pub &'a [Node]);

impl Sites<'_> {
    pub fn is_full(self, used: u32) -> bool {
        used as usize >= self.0.len().min(MAX_SITES)
    }

    /// The release store that first mentions the site publishes it.
    pub fn add(self, used: &AtomicU32, outer: u32, place: Place) -> Option<u32> {
        let next = |used: u32| (!self.is_full(used)).then(|| used + 1);
        let index = used.fetch_update(Relaxed, Relaxed, next).ok()?;
        let words = match place {
            Place::Python { file, function, line } => [outer, file, function, line],
            Place::Native { module, address } => [outer, module, NATIVE, address],
            Place::Backward => [outer, 0, BACKWARD, 0],
        };
        self.0.get(index as usize)?.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        Some(index + 1)
    }

    /// A site's innermost frame, and the site of the rest. That is always a smaller number.
    pub fn get(self, site: u32) -> Option<(Place, u32)> {
        let node = self.0.get(site.checked_sub(1)? as usize)?;
        let [outer, file, function, line] = node.0.each_ref().map(|cell| cell.load(Relaxed));
        let place = match function {
            NATIVE => Place::Native { module: file, address: line },
            BACKWARD => Place::Backward,
            _ => Place::Python { file, function, line },
        };
        (outer < site).then_some((place, outer))
    }
}
