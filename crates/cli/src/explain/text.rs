//! Reads text from a file or a pipe, compressed or not, in UTF-8 or UTF-16.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use rustix::pipe::{SpliceFlags, tee};

const MOST_BYTES: u64 = 256 << 20;
const HEAD_BYTES: usize = 4096;
const GZIP: &[u8] = &[0x1f, 0x8b];

/// What the start of a file says of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Text,
    Binary,
    /// It is empty, or cannot be read.
    Unknown,
}

pub fn content_of(path: &Path) -> Content {
    if path == Path::new("-") {
        return Content::Text;
    }
    let head = || {
        let (file, mut head) = (path.is_file().then(|| File::open(path).ok())??, vec![0; HEAD_BYTES]);
        let length = file.read_at(&mut head, 0).ok()?;
        head.truncate(length);
        if head.starts_with(GZIP) {
            head.clear();
            MultiGzDecoder::new(file).take(HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
        }
        Some(head)
    };
    match head().or_else(|| peek(path)).filter(|head| !head.is_empty()) {
        Some(head) if utf16(&head).is_some() || !head.contains(&0) => Content::Text,
        Some(_) => Content::Binary,
        None => Content::Unknown,
    }
}

/// The start of a pipe that we have inherited, such as `/dev/stdin`, without taking it out: it may be a core dump.
fn peek(path: &Path) -> Option<Vec<u8>> {
    // For `<(…)`, bash gives the second and zsh the third.
    let is_inherited = ["/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start));
    let pipe = is_inherited.then(|| File::open(path).ok())??;
    let (mut copy, into_copy) = io::pipe().ok()?;
    let mut head = vec![0; tee(&pipe, into_copy, HEAD_BYTES, SpliceFlags::empty()).ok()?];
    copy.read_exact(&mut head).ok().map(|()| head)
}

/// How to read its units, if it is UTF-16, as PowerShell writes.
fn utf16(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

pub fn text_of(path: &Path) -> io::Result<String> {
    let too_large =
        || io::Error::other(format!("a file of backtraces may have at most {} MiB", MOST_BYTES >> 20));
    let all = |source: &mut dyn Read, expected: u64| {
        let mut bytes = Vec::with_capacity(expected as usize + 1);
        let length = source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        if length as u64 > MOST_BYTES { Err(too_large()) } else { Ok(bytes) }
    };
    let mut bytes = if path == Path::new("-") {
        all(&mut io::stdin(), 0)?
    } else {
        let mut file = File::open(path)?;
        let length =
            Some(file.metadata()?.len()).filter(|length| *length <= MOST_BYTES).ok_or_else(too_large)?;
        all(&mut file, length)?
    };
    if bytes.starts_with(GZIP) {
        bytes = all(&mut MultiGzDecoder::new(&bytes[..]), 0)?;
    }
    if bytes.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    if let Some(unit) = utf16(&bytes) {
        return Ok(String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>(),
        ));
    }
    String::from_utf8(bytes).or_else(|error| Ok(String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
