//! PC samples as a pprof profile. The messages have the numbers that pprof's `profile.proto` gives them.

use foldhash::HashMap;
use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::Gap;
use prost::Message;

use super::spots::{Spots, sum};
use crate::symbols;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

/// A `ValueType` (type and unit), a `Label` (key and text) or a `Line` (function and number).
#[derive(Clone, Message)]
struct Pair(#[prost(uint64, tag = "1")] u64, #[prost(uint64, tag = "2")] u64);

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Pair>,
}

/// Its flags keep pprof from looking for an executable.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

pub struct Pprof {
    /// Not compressed.
    pub bytes: Vec<u8>,
    pub samples: u64,
    pub gaps: Vec<Gap>,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.strings.insert(text.to_owned(), self.profile.strings.len() as u64);
            self.profile.strings.push(text.to_owned());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn pair(&mut self, a: &str, b: &str) -> Pair {
        Pair(self.string(a), self.string(b))
    }

    fn line(&mut self, function: &str, file: Option<&str>, number: Option<u32>) -> Pair {
        let Pair(name, file) = self.pair(function, file.unwrap_or_default());
        let functions = &mut self.profile.functions;
        let id = self.functions.entry((name, file)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, file });
            functions.len() as u64
        });
        Pair(*id, number.unwrap_or(0).into())
    }

    fn location(&mut self, address: u32, lines: Vec<Pair>) -> u64 {
        let id = self.profile.locations.len() as u64 + 1;
        self.profile.locations.push(Location { id, mapping: 1, address: address.into(), lines });
        id
    }
}

impl Pprof {
    /// `None` unless the job ran under `--pc`. A sample's stack is its inline chain, and its label `stall` the reason.
    pub fn of(recording: &Recording) -> Option<Self> {
        let (all, mut builder) = (Spots::of(recording)?, Builder::default());
        builder.string("");
        let mut names: HashMap<&str, (String, String)> = HashMap::default();
        for spot in &all.spots {
            let named = || (gpuwhy_cubin::readable_name(&spot.kernel), symbols::label(&spot.kernel));
            let (readable, kernel) = &*names.entry(&spot.kernel).or_insert_with(named);
            let mut lines = Vec::new();
            for frame in &spot.frames {
                let function =
                    frame.function.as_ref().filter(|function| *function != readable).unwrap_or(kernel);
                lines.push(builder.line(function, frame.file.as_deref(), frame.line));
            }
            let mut locations = vec![builder.location(spot.offset, lines)];
            if spot.frames.last().is_some_and(|outermost| outermost.function.as_ref() != Some(readable)) {
                let caller = builder.line(kernel, None, None);
                locations.push(builder.location(0, vec![caller]));
            }
            for (reason, count) in spot.counts().filter(|(_, count)| *count > 0) {
                let labels = vec![builder.pair("stall", &all.reasons[reason])];
                builder.profile.samples.push(Sample {
                    locations: locations.clone(),
                    values: vec![count],
                    labels,
                });
            }
        }
        if all.unattributed > 0 {
            let line = builder.line("[kernels without PCs]", None, None);
            let locations = vec![builder.location(0, vec![line])];
            builder.profile.samples.push(Sample {
                locations,
                values: vec![all.unattributed],
                labels: Vec::new(),
            });
        }
        let started_ms = recording.watchers.iter().map(|watcher| watcher.manifest.started_unix_ms).min();
        let (has_functions, has_filenames, has_line_numbers, has_inline_frames) = (true, true, true, true);
        let profile = Profile {
            sample_types: vec![builder.pair("samples", "count")],
            period_type: Some(builder.pair("cycles", "count")),
            period: all.period_cycles,
            time_ns: started_ms.unwrap_or(0).saturating_mul(1_000_000),
            mappings: vec![Mapping {
                id: 1,
                has_functions,
                has_filenames,
                has_line_numbers,
                has_inline_frames,
            }],
            ..builder.profile
        };
        let samples = sum(profile.samples.iter().map(|sample| sample.values[0]));
        Some(Self { bytes: profile.encode_to_vec(), samples, gaps: all.gaps })
    }
}
