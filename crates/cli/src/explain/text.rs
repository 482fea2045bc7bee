//! Reads a log, backtraces or a dump from a file or a pipe, compressed or not, in UTF-8 or UTF-16.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, mpsc};

use encoding_rs::UTF_8;
use gpuwhy_backtraces::has_debuggers_line;
use gpuwhy_cubin::decompress;
use gpuwhy_logs::{Patterns, Reader, Told, is_dump};
use rustix::pipe::{SpliceFlags, tee};

/// Of what is held in memory. A log is not.
const MOST_BYTES: usize = 256 << 20;
const PIECE_BYTES: usize = 128 << 10;
const HEAD_BYTES: usize = 4096;

/// What the start of a file says of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Text,
    Dump,
    Snapshot,
    Binary,
    /// It cannot be read.
    Unknown,
}

pub fn content_of(path: &Path) -> Content {
    if path == Path::new("-") {
        let is_snapshot = content_of(Path::new("/dev/stdin")) == Content::Snapshot;
        return if is_snapshot { Content::Snapshot } else { Content::Text };
    }
    let head = || {
        let (file, mut head) = (path.is_file().then(|| File::open(path).ok())??, Vec::new());
        file.take(gpuwhy_cubin::HEAD_BYTES as u64).read_to_end(&mut head).ok().map(|_| head)
    };
    let Some(head) = head().or_else(|| peek(path)) else { return Content::Unknown };
    let mut start = Vec::new();
    // A compressed head ends in the middle.
    let _ = decompress(&head[..]).and_then(|plain| plain.take(HEAD_BYTES as u64).read_to_end(&mut start));
    match UTF_8.decode(&start).0 {
        _ if is_dump(&start) => Content::Dump,
        text if text.starts_with('{') && text.contains(r#""taken_unix_ms":"#) => Content::Snapshot,
        text if text.is_empty() && !head.is_empty() => Content::Unknown,
        // A signal handler or a network file system may leave NUL bytes in a log.
        text if text.contains('\0') && text.contains(|c| ('\x01'..='\x06').contains(&c)) => Content::Binary,
        _ => Content::Text,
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

/// What one file holds. A log may have backtraces pasted into it.
#[derive(Default)]
pub struct Contents {
    pub log: Option<Told>,
    /// The parts of the text that may be a debugger's.
    pub backtraces: String,
    /// The bytes of a dump of Flight Recorder.
    pub dump: Option<Vec<u8>>,
    /// Why it could not be read to its end.
    pub damage: Option<io::Error>,
}

pub fn unpacked(path: &Path) -> io::Result<Box<dyn Read>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    decompress(io::BufReader::with_capacity(64 << 10, source))
}

/// One thread unpacks and decodes while another reads the lines. Neither holds more than a few pieces.
pub fn read(path: &Path, patterns: &Patterns) -> io::Result<Contents> {
    let (mut source, mut bytes) = (unpacked(path)?, Vec::new());
    let mut fill =
        |bytes: &mut Vec<u8>, most: usize| source.by_ref().take(most as u64).read_to_end(bytes).err();
    let mut damage = fill(&mut bytes, PIECE_BYTES);
    if bytes.is_empty() {
        return Err(damage.unwrap_or_else(|| io::Error::other("it is empty")));
    }
    if is_dump(&bytes[..bytes.len().min(HEAD_BYTES)]) {
        return match damage.or_else(|| fill(&mut bytes, MOST_BYTES)) {
            Some(error) => Err(error),
            None if bytes.len() > MOST_BYTES => Err(too_large("a dump")),
            None => Ok(Contents { dump: Some(bytes), ..Contents::default() }),
        };
    }
    let (mut decoder, mut excerpt) = (UTF_8.new_decoder(), Excerpt::default());
    let log = std::thread::scope(|scope| {
        let (pieces, received) = mpsc::sync_channel::<Arc<String>>(4);
        let reader = std::thread::Builder::new().spawn_scoped(scope, || {
            let mut reader = Reader::new(patterns);
            received.into_iter().for_each(|piece| reader.feed(&piece));
            reader.finish()
        })?;
        loop {
            let is_last = damage.is_some() || bytes.len() < PIECE_BYTES;
            let mut piece = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
            let _ = decoder.decode_to_string(&bytes, &mut piece, is_last);
            let piece = Arc::new(piece);
            let is_read = pieces.send(piece.clone()).is_ok();
            excerpt.add(piece, is_last);
            if is_last || !is_read {
                break;
            }
            bytes.clear();
            damage = fill(&mut bytes, PIECE_BYTES);
        }
        drop(pieces);
        Ok::<_, io::Error>(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    let damage = damage.or(excerpt.is_full.then(|| too_large("the backtraces in a file")));
    Ok(Contents { log: Some(log).filter(Told::is_known), backtraces: excerpt.text, dump: None, damage })
}

fn too_large(what: &str) -> io::Error {
    io::Error::other(format!("{what} may have at most {} MiB", MOST_BYTES >> 20))
}

/// The pieces that have a debugger's line, and those beside them. A text of one piece is kept in any case.
#[derive(Default)]
struct Excerpt {
    text: String,
    skipped: Option<Arc<String>>,
    has_begun: bool,
    was_debuggers: bool,
    is_full: bool,
}

impl Excerpt {
    fn add(&mut self, piece: Arc<String>, is_last: bool) {
        let is_debuggers = is_last && !self.has_begun || has_debuggers_line(&piece);
        let is_wanted = std::mem::replace(&mut self.was_debuggers, is_debuggers) || is_debuggers;
        self.is_full |= is_wanted && self.text.len() + piece.len() > MOST_BYTES;
        self.has_begun = true;
        if !is_wanted || self.is_full {
            return self.skipped = Some(piece);
        }
        if let Some(before) = self.skipped.take() {
            self.text.extend(["\n", &before]);
        }
        self.text.push_str(&piece);
    }
}
