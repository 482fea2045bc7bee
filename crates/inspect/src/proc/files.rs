//! Reading the files of `/proc`.

use std::fs::{self, File};
use std::io;
use std::path::Path;

pub(crate) fn numbered_entries(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Names in `/proc` are bytes that the job chose, so they need not be UTF-8.
pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    use io::Read;
    let mut bytes = Vec::with_capacity(1024);
    // `take` keeps `read_to_end` from asking for a size, which these files do not have.
    fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub(crate) fn link(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.to_string_lossy().into_owned())
}

/// The value on a `name: value` line.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

/// Opening a device can have effects, and opening a pipe can block.
pub(crate) fn open_plain(path: &str) -> Option<File> {
    fs::metadata(path).ok().filter(|file| file.is_file()).and_then(|_| File::open(path).ok())
}
