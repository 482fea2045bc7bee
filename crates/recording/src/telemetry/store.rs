//! Writes one sampler's folder, and keeps it within its room by thinning the older samples.
//!
//! Samples are appended to the newest file, which is packed anew once it is full. When room runs out, two
//! neighbours become one with half their points. Every degree of thinning keeps about as many files as the
//! next, so the step between samples grows in proportion to their age.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::chunk::Chunk;
use super::frames::{self, HEADER, Range};
use super::{FOLDER, MANIFEST_FILE, Manifest, Point, Series};
use crate::Folder;

const BLOCK: u64 = 4096;
/// A file is held in memory while it is written or merged.
const FULL_POINTS: usize = 32 << 10;
/// Halving two full files leaves a little more than one.
const MOST_MERGED_POINTS: usize = 40 << 10;

pub struct TelemetryStore {
    folder: Folder,
    room: u64,
    /// With their size on disk, the oldest first.
    closed: Vec<(Range, u64)>,
    open: Option<Open>,
    next: u32,
    manifest_bytes: u64,
}

struct Open {
    range: Range,
    file: File,
    bytes: u64,
    chunk: Chunk,
    places: HashMap<Arc<Series>, usize>,
}

impl TelemetryStore {
    /// Makes the sampler's folder, or takes over that of a sampler that died.
    pub fn open(job: &Path, name: &str, room: u64) -> io::Result<Self> {
        let folder = Folder::make(job, &[FOLDER, name])?;
        let (mut closed, mut next) = (Vec::new(), 0);
        for range in Range::all_in(folder.at("").as_ref())? {
            let path = folder.at(&range.file());
            if range.first < next {
                fs::remove_file(path)?;
            } else {
                closed.push((range, fs::metadata(path)?.len().next_multiple_of(BLOCK)));
                next = range.last + 1;
            }
        }
        Ok(Self { folder, room, closed, open: None, next, manifest_bytes: BLOCK })
    }

    pub fn append(&mut self, samples: &[(Arc<Series>, Point)]) -> io::Result<()> {
        samples.chunks(FULL_POINTS / 4).try_for_each(|samples| self.append_frame(samples))
    }

    pub fn save_manifest(&mut self, manifest: &Manifest) -> io::Result<()> {
        self.manifest_bytes = self.replace(MANIFEST_FILE, &crate::json::to_vec(manifest)?)?;
        Ok(())
    }

    /// Packs the newest file.
    pub fn close(&mut self) -> io::Result<()> {
        let Some(Open { range, bytes, mut chunk, .. }) = self.open.take() else { return Ok(()) };
        let packed = self.save(range, &mut chunk, usize::MAX);
        self.closed.push((range, *packed.as_ref().unwrap_or(&bytes.next_multiple_of(BLOCK))));
        drop(chunk);
        // The rest is for the folders, the manifest, the open file and a draft.
        let room = self.room.saturating_sub(2 * BLOCK + self.manifest_bytes + 2 * self.file_bytes());
        while self.closed.len() > 1 && self.closed.iter().map(|(_, bytes)| bytes).sum::<u64>() > room {
            self.merge()?;
        }
        packed.map(drop)
    }

    fn file_bytes(&self) -> u64 {
        (self.room / 32 / BLOCK).clamp(1, 256) * BLOCK
    }

    fn append_frame(&mut self, samples: &[(Arc<Series>, Point)]) -> io::Result<()> {
        let most_bytes = self.file_bytes();
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let range = Range { first: self.next, last: self.next };
                let file = self.folder.create(&range.file())?;
                self.open.insert(Open {
                    range,
                    file,
                    bytes: 0,
                    chunk: Chunk::default(),
                    places: HashMap::default(),
                })
            }
        };
        let written: Vec<usize> = open.chunk.columns.iter().map(|(_, points)| points.len()).collect();
        for (series, point) in samples {
            let at = *open.places.entry(series.clone()).or_insert_with(|| {
                open.chunk.columns.push((Series::clone(series), Vec::new()));
                open.chunk.columns.len() - 1
            });
            open.chunk.columns[at].1.push(*point);
        }
        let header = if open.bytes == 0 { &HEADER[..] } else { &[] };
        let bytes = [header, &frames::encode(&open.chunk, &written)?].concat();
        let is_full = open.bytes + bytes.len() as u64 > most_bytes || open.chunk.points() >= FULL_POINTS;
        // Nothing can follow a write that may be torn.
        let result = if is_full { Ok(()) } else { open.file.write_all(&bytes) };
        if result.is_err() && open.bytes == 0 {
            // A full disk must not fill up with empty files as well.
            self.folder.remove(&open.range.file());
            self.open = None;
            return result;
        }
        (self.next, open.bytes) = (open.range.last + 1, open.bytes + bytes.len() as u64);
        if is_full || result.is_err() { self.close() } else { Ok(()) }
    }

    /// Merges the two oldest files of the degree that has the most.
    fn merge(&mut self) -> io::Result<()> {
        let degree = |(range, _): &(Range, u64)| (range.last - range.first + 1).ilog2();
        let (mut at, mut most, mut start) = (0, 1, 0);
        for peers in self.closed.chunk_by(|a, b| degree(a) == degree(b)) {
            if peers.len() > most {
                (at, most) = (start, peers.len());
            }
            start += peers.len();
        }
        let pair = [self.closed[at].0, self.closed[at + 1].0];
        let mut chunk = Chunk::default();
        for range in pair {
            match frames::read(self.folder.at(&range.file()).as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => chunk.append(read?.0),
            }
        }
        let merged = Range { first: pair[0].first, last: pair[1].last };
        let bytes = self.save(merged, &mut chunk, MOST_MERGED_POINTS)?;
        self.closed.splice(at..at + 2, [(merged, bytes)]);
        pair.iter().for_each(|range| self.folder.remove(&range.file()));
        Ok(())
    }

    fn save(&self, range: Range, chunk: &mut Chunk, most_points: usize) -> io::Result<u64> {
        loop {
            while chunk.points() > most_points && chunk.thin() {}
            let bytes = [&HEADER[..], &frames::encode(chunk, &[])?].concat();
            if bytes.len() as u64 <= self.file_bytes() || !chunk.thin() {
                return self.replace(&range.file(), &bytes);
            }
        }
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<u64> {
        self.folder.replace("draft", self.folder.at(name), bytes)?;
        Ok((bytes.len() as u64).next_multiple_of(BLOCK))
    }
}
