//! A segment: one process's calls over some time, as compressed records that are appended and never changed.

use std::io::{self, Read};

use foldhash::HashMap;
use gpuwhy_ring::Op;
use serde::{Deserialize, Serialize};

use crate::snapshot::Process;
use crate::{Call, FORMAT, Name};

const MAGIC: &[u8; 8] = b"GPUWHYSG";
/// Few, so that a torn record loses little. More would hardly compress better.
pub const CALLS_PER_RECORD: usize = 512;
/// A record is never larger, packed or unpacked: 512 new names of the longest kind fit.
const MAX_RECORD_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
enum Stored {
    /// `names` extend the segment's list, which rows index.
    Calls { names: Vec<Name>, rows: Vec<Row> },
    /// JSON, so that it can gain fields.
    State(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// From the previous row of the record, or from 0.
    start: i64,
    duration: u64,
    tid: u32,
    op: u8,
    function: u32,
    result: u16,
    /// One more than the index, or 0.
    kernel: u32,
    stream: u64,
    a: u64,
    b: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Calls(Vec<Call>),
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

/// Makes the bytes of one segment. Each segment defines the names that it uses, so any can be deleted.
#[derive(Default)]
pub struct Encoder {
    names: HashMap<Name, u32>,
}

impl Encoder {
    pub fn header() -> Vec<u8> {
        [&MAGIC[..], &FORMAT.to_le_bytes()].concat()
    }

    /// One record, of at most [`CALLS_PER_RECORD`] calls.
    pub fn calls(&mut self, packer: &mut Packer, calls: &[Call]) -> io::Result<Vec<u8>> {
        let mut names = Vec::new();
        let mut index = |name: &Name| match self.names.get(name) {
            Some(index) => *index,
            None => {
                let index = self.names.len() as u32;
                self.names.insert(name.clone(), index);
                names.push(name.clone());
                index
            }
        };
        let mut previous = 0;
        let row = |call: &Call| Row {
            start: call.start_ns.wrapping_sub(std::mem::replace(&mut previous, call.start_ns)) as i64,
            duration: call.duration_ns,
            tid: call.tid,
            op: call.op as u8,
            function: index(&call.function),
            result: call.result,
            kernel: call.kernel.as_ref().map_or(0, |kernel| index(kernel) + 1),
            stream: call.stream,
            a: call.a,
            b: call.b,
        };
        let rows = calls.iter().map(row).collect();
        packer.pack(&Stored::Calls { names, rows })
    }

    pub fn state(packer: &mut Packer, process: &Process) -> io::Result<Vec<u8>> {
        packer.pack(&Stored::State(serde_json::to_vec(process)?))
    }
}

/// Yields a segment's records up to the last whole one.
pub struct Decoder<R> {
    input: R,
    names: Vec<Name>,
    torn: bool,
}

impl<R: Read> Decoder<R> {
    pub fn new(mut input: R) -> Self {
        let mut header = [0; 12];
        let torn = input.read_exact(&mut header).is_err() || header[..] != Encoder::header();
        Self { input, names: Vec::new(), torn }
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

    fn record(&mut self, length: &[u8]) -> Option<Record> {
        let length = u32::from_le_bytes(length.try_into().ok()?) as usize;
        let packed = self.read(length.min(MAX_RECORD_BYTES)).filter(|packed| packed.len() == length)?;
        let size = zstd::zstd_safe::get_frame_content_size(&packed).ok()??;
        let bytes =
            zstd::bulk::decompress(&packed, usize::try_from(size).ok()?.min(MAX_RECORD_BYTES)).ok()?;
        let (names, rows) = match postcard::from_bytes(&bytes).ok()? {
            Stored::State(json) => return serde_json::from_slice(&json).ok().map(Record::State),
            Stored::Calls { names, rows } => (names, rows),
        };
        self.names.extend(names);
        let name = |index: u32| self.names.get(index as usize).cloned();
        let mut start_ns = 0u64;
        let call = |row: Row| {
            start_ns = start_ns.wrapping_add_signed(row.start);
            Some(Call {
                start_ns,
                duration_ns: row.duration,
                tid: row.tid,
                op: Op::from_code(row.op)?,
                function: name(row.function)?,
                result: row.result,
                kernel: if row.kernel == 0 { None } else { Some(name(row.kernel - 1)?) },
                stream: row.stream,
                a: row.a,
                b: row.b,
            })
        };
        rows.into_iter().map(call).collect::<Option<_>>().map(Record::Calls)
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
