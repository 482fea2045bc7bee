//! A segment: one process's calls and spans over some time, as compressed records that are appended and never changed.

mod sites;
mod table;

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::snapshot::Process;
use crate::{Call, FORMAT, Span};
use table::{Details, Table};

const MAGIC: &[u8; 8] = b"GPUWHYSG";
/// Few, so that a torn record loses little. More would hardly compress better.
pub const ROWS_PER_RECORD: usize = 512;
/// A record is never larger, packed or unpacked: 512 new names of the longest kind fit.
const MAX_RECORD_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
enum Stored {
    /// Only format 1 has these.
    Calls(Table),
    /// JSON, so that it can gain fields.
    State(Vec<u8>),
    Spans(Table),
    DetailedCalls(Table, Details),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Calls(Vec<Call>),
    /// They come in the order in which they were known, which is not that of their times.
    Spans(Vec<Span>),
    /// The process as the watcher last knew it, without stacks.
    State(Box<Process>),
}

/// Compresses records. One serves any number of segments.
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        Ok(Self(compressor))
    }

    fn pack(&mut self, record: &Stored) -> io::Result<Vec<u8>> {
        let packed = self.0.compress(&postcard::to_stdvec(record).map_err(io::Error::other)?)?;
        Ok([&(packed.len() as u32).to_le_bytes()[..], &packed].concat())
    }
}

/// Makes the bytes of one segment. Each segment defines the names and shapes that it uses, so any can be deleted.
#[derive(Default)]
pub struct Encoder(table::Writer);

impl Encoder {
    pub fn header() -> Vec<u8> {
        [&MAGIC[..], &FORMAT.to_le_bytes()].concat()
    }

    /// One record, of at most [`ROWS_PER_RECORD`] calls.
    pub fn calls(&mut self, packer: &mut Packer, calls: &[Call]) -> io::Result<Vec<u8>> {
        let (table, details) = self.0.calls(calls);
        packer.pack(&Stored::DetailedCalls(table, details))
    }

    /// One record, of at most [`ROWS_PER_RECORD`] spans.
    pub fn spans(&mut self, packer: &mut Packer, spans: &[Span]) -> io::Result<Vec<u8>> {
        packer.pack(&Stored::Spans(self.0.spans(spans)))
    }

    /// Whether it remembers so much that the segment should end.
    pub fn is_full(&self) -> bool {
        self.0.entries() >= 1 << 14
    }

    pub fn state(packer: &mut Packer, process: &Process) -> io::Result<Vec<u8>> {
        packer.pack(&Stored::State(serde_json::to_vec(process)?))
    }
}

/// Yields a segment's records up to the last whole one.
pub struct Decoder<R> {
    input: R,
    tables: table::Reader,
    unpacker: zstd::bulk::Decompressor<'static>,
    torn: bool,
}

impl<R: Read> Decoder<R> {
    pub fn new(mut input: R) -> Self {
        let mut header = [0; 12];
        let is_known = |header: [u8; 12]| {
            header.starts_with(MAGIC) && (1..=FORMAT).any(|format| header.ends_with(&format.to_le_bytes()))
        };
        let torn = input.read_exact(&mut header).is_err() || !is_known(header);
        Self { input, tables: table::Reader::default(), unpacker: Default::default(), torn }
    }

    /// Whether the records stopped at something other than the clean end of the segment.
    pub fn is_torn(&self) -> bool {
        self.torn
    }

    fn read(&mut self, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(limit as u64).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn packed(&mut self, length: &[u8]) -> Option<Vec<u8>> {
        let length = u32::from_le_bytes(length.try_into().ok()?) as usize;
        self.read(length.min(MAX_RECORD_BYTES)).filter(|packed| packed.len() == length)
    }

    fn unpack(&mut self, packed: &[u8]) -> Option<Stored> {
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
        let bytes =
            self.unpacker.decompress(packed, usize::try_from(size).ok()?.min(MAX_RECORD_BYTES)).ok()?;
        postcard::from_bytes(&bytes).ok()
    }

    fn record(&mut self, length: &[u8]) -> Option<Record> {
        let packed = self.packed(length)?;
        match self.unpack(&packed)? {
            Stored::State(json) => serde_json::from_slice(&json).ok().map(Record::State),
            Stored::Calls(table) => self.tables.calls(table, Details::default()).map(Record::Calls),
            Stored::DetailedCalls(table, details) => self.tables.calls(table, details).map(Record::Calls),
            Stored::Spans(table) => self.tables.spans(table).map(Record::Spans),
        }
    }
}

impl<R: Read> Iterator for Decoder<R> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        if self.torn {
            return None;
        }
        let length = self.read(4);
        if length.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        let record = length.and_then(|length| self.record(&length));
        self.torn = record.is_none();
        record
    }
}

/// A segment's last state. It unpacks only the records after that, so it finds no damage before them.
pub(crate) fn last_state_of(input: impl Read) -> Option<Process> {
    let mut decoder = Some(Decoder::new(input)).filter(|decoder| !decoder.torn)?;
    let next =
        || decoder.read(4).and_then(|length| decoder.packed(&length)).filter(|packed| !packed.is_empty());
    let records: Vec<Vec<u8>> = std::iter::from_fn(next).collect();
    records.iter().rev().find_map(|packed| match decoder.unpack(packed)? {
        Stored::State(json) => serde_json::from_slice(&json).ok(),
        _ => None,
    })
}
