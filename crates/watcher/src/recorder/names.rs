//! The names of one region, each read once.

use foldhash::HashMap;
use gpuwhy_recording::Name;
use gpuwhy_ring::Names;

#[derive(Default)]
pub struct NameCache {
    known: HashMap<u32, Name>,
    /// How much of the region they take.
    bytes: usize,
}

impl NameCache {
    pub fn get(&mut self, names: Names, name: u32) -> Option<Name> {
        if let Some(known) = self.known.get(&name) {
            return Some(known.clone());
        }
        // Only in a region that was scribbled over do names overlap, and then without end.
        let bytes: Vec<u8> = names.get(name).filter(|_| self.bytes < names.0.len())?.collect();
        self.bytes += bytes.len() + 2;
        Some(self.known.entry(name).or_insert(String::from_utf8_lossy(&bytes).into()).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;

    #[test]
    fn overlapping_names_take_little_more_memory_than_their_region() {
        let (region, mut cache) = ([const { AtomicU8::new(1) }; 4096], super::NameCache::default());
        let names = (1..4096).filter_map(|name| cache.get(super::Names(&region), name));
        assert!((2048..8192).contains(&names.map(|name| name.len()).sum::<usize>()));
    }
}
