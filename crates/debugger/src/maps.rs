//! What a process has mapped.

use std::ops::Range;
use std::{fs, io};

pub struct Mapping {
    pub range: Range<u64>,
    pub writable: bool,
    pub executable: bool,
    /// The zeroed end of a module's data has no file, and gets the module's.
    pub path: String,
}

impl Mapping {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default().trim_end_matches(" (deleted)")
    }
}

pub fn of(pid: u32) -> io::Result<Vec<Mapping>> {
    let text = fs::read(format!("/proc/{pid}/maps"))?;
    let mut all: Vec<Mapping> = Vec::new();
    let mut follows_data = None;
    for mut mapping in String::from_utf8_lossy(&text).lines().filter_map(parse) {
        let has_file = !mapping.path.is_empty();
        if !has_file && mapping.writable && follows_data == Some(mapping.range.start) {
            mapping.path = all.last().map(|data| data.path.clone()).unwrap_or_default();
        }
        follows_data = (has_file && mapping.writable).then_some(mapping.range.end);
        all.push(mapping);
    }
    Ok(all)
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let ((start, end), permissions) = (fields.next()?.split_once('-')?, fields.next()?);
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        path: fields.nth(3).unwrap_or_default().trim_start().to_owned(),
    })
}
