//! The names of one region, each read once.

use foldhash::HashMap;
use gpuwhy_recording::Name;
use gpuwhy_ring::Names;

#[derive(Default)]
pub struct NameCache(HashMap<u32, Name>);

impl NameCache {
    pub fn get(&mut self, names: Names, name: u32) -> Option<Name> {
        if let Some(known) = self.0.get(&name) {
            return Some(known.clone());
        }
        let text: Name = String::from_utf8_lossy(&names.get(name)?.collect::<Vec<u8>>()).into();
        self.0.insert(name, text.clone());
        Some(text)
    }
}
