//! The mappings in `/proc/PID/maps`.

use std::io;
use std::ops::Range;
use std::path::Path;

use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

use super::files::read;

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    pub device: (i32, i32),
    pub inode: u64,
    /// Empty for generated code. The zeroed end of a module's data has no file, and gets the module's.
    pub path: String,
}

impl Mapping {
    pub fn all(pid: u32) -> io::Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        let mut follows_data = None;
        for mut mapping in read(format!("/proc/{pid}/maps"))?.lines().filter_map(Self::parse) {
            let has_file = !mapping.path.is_empty();
            if !has_file && mapping.writable && follows_data == Some(mapping.range.start) {
                mapping.path = all.last().map(|data| data.path.clone()).unwrap_or_default();
            }
            follows_data = (has_file && mapping.writable).then_some(mapping.range.end);
            all.push(mapping);
        }
        Ok(all)
    }

    /// `None` for System V shared memory too: procfs would panic on a file whose name only begins as theirs do.
    pub fn parse(line: &str) -> Option<Self> {
        let line = Some(line).filter(|line| !line.contains(" /SYSV"))?;
        let map = MemoryMaps::from_buf_read(line.as_bytes()).ok()?.0.pop()?;
        Some(Self {
            range: map.address.0..map.address.1,
            writable: map.perms.contains(MMPermissions::WRITE),
            executable: map.perms.contains(MMPermissions::EXECUTE),
            shared: map.perms.contains(MMPermissions::SHARED),
            offset: map.offset,
            device: map.dev,
            inode: map.inode,
            path: match map.pathname {
                MMapPath::Path(path) => path.to_string_lossy().into_owned(),
                MMapPath::Anonymous => String::new(),
                _ => line.rfind(" [").map_or("", |start| &line[start + 1..]).to_owned(),
            },
        })
    }

    pub(crate) fn containing(sorted: &[Self], address: u64) -> Option<&Self> {
        let index = sorted.partition_point(|mapping| mapping.range.end <= address);
        sorted.get(index).filter(|mapping| mapping.range.contains(&address))
    }

    /// For a semaphore from `sem_open`, a number that is the same in every process.
    pub(crate) fn semaphore(&self) -> Option<u64> {
        // Readers of JSON keep 53 bits.
        let id = self.inode ^ u64::from(self.device.1 as u16) << 36;
        (self.shared && self.path.contains("/shm/sem.")).then_some(id)
    }

    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }
}

/// The last part of a path from `/proc`, without what the kernel adds to it.
pub(crate) fn file_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.trim_end_matches(" (deleted)").trim_start_matches("memfd:")
}

/// The name of the library at a path that was given to the loader. One that lies in memory is loaded as
/// `/proc/PID/fd/N`.
pub fn loaded_name(path: &Path) -> String {
    let target = path.starts_with("/proc").then(|| path.read_link().ok()).flatten();
    file_name(&target.as_deref().unwrap_or(path).to_string_lossy()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_code_from_data_and_keeps_the_spaces_in_a_path() {
        let mapping =
            Mapping::parse("7f00-8f00 r-xp 00002000 fe:00 42      /my libs/a b.so (deleted)").unwrap();
        assert_eq!((mapping.range.clone(), mapping.offset, mapping.inode), (0x7f00..0x8f00, 0x2000, 42));
        assert_eq!(mapping.file_name(), "a b.so");
        let heap = Mapping::parse("7f00-8f00 rw-p 00000000 00:00 0 [heap]").unwrap();
        assert!(mapping.executable && !mapping.writable && !heap.executable && heap.writable);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_path_survives(path in "/a(\\PC*[^\\s\\pC])?") {
            assert_eq!(Mapping::parse(&format!("1-2 r-xp 0 0:0 7    {path}")).unwrap().path, path);
        }
    }
}
