//! The executable mappings in `/proc/PID/maps`.

use std::io;
use std::ops::Range;
use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    /// Empty for generated code.
    pub path: String,
}

impl Mapping {
    pub fn executable(pid: u32) -> io::Result<Vec<Self>> {
        Ok(super::read(format!("/proc/{pid}/maps"))?.lines().filter_map(Self::parse).collect())
    }

    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let range = fields.next()?;
        fields.next().filter(|permissions| permissions.contains('x'))?;
        let (start, end) = range.split_once('-')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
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
    fn keeps_code_and_the_spaces_in_its_path() {
        let mapping =
            Mapping::parse("7f00-8f00 r-xp 00002000 fe:00 42      /my libs/a b.so (deleted)").unwrap();
        assert_eq!((mapping.range.clone(), mapping.offset, mapping.inode), (0x7f00..0x8f00, 0x2000, 42));
        assert_eq!(mapping.file_name(), "a b.so");
        assert_eq!(Mapping::parse("7f00-8f00 rw-p 00000000 00:00 0 [heap]"), None);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_path_survives(path in "/\\PC*") {
            assert_eq!(Mapping::parse(&format!("1-2 r-xp 0 0:0 7    {path}")).unwrap().path, path);
        }
    }
}
