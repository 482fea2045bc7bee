//! Builds a pprof profile. The messages have the numbers that pprof's `profile.proto` gives them.

use foldhash::HashMap;
use prost::Message;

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
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

/// A `ValueType` (type and unit), a `Label` (key and text) or a `Line` (function and number).
#[derive(Clone, PartialEq, Eq, Hash, Message)]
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

/// A function, its file and a line in it.
pub type Line<'a> = (&'a str, Option<&'a str>, Option<u32>);

#[derive(Default)]
pub struct Builder {
    profile: Profile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<(u32, Vec<Pair>), u64>,
}

impl Builder {
    /// Each type has a name and a unit. The first is the one that pprof shows unless it is told otherwise.
    pub fn new(types: &[(&str, &str)], start_ns: u64) -> Self {
        let mut builder = Self::default();
        builder.string("");
        builder.profile.sample_types = types.iter().map(|(name, unit)| builder.pair(name, unit)).collect();
        builder.profile.default_sample_type = builder.profile.sample_types.first().map_or(0, |first| first.0);
        builder.profile.time_ns = start_ns;
        builder
    }

    pub fn period(&mut self, cycles: u64) {
        (self.profile.period_type, self.profile.period) = (Some(self.pair("cycles", "count")), cycles);
    }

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

    fn line(&mut self, (function, file, number): Line) -> Pair {
        let Pair(name, file) = self.pair(function, file.unwrap_or_default());
        let functions = &mut self.profile.functions;
        let id = self.functions.entry((name, file)).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, file });
            functions.len() as u64
        });
        Pair(*id, number.unwrap_or(0).into())
    }

    /// Several lines are an inline chain, from the innermost outwards.
    pub fn location<'a>(&mut self, address: u32, lines: impl IntoIterator<Item = Line<'a>>) -> u64 {
        let lines: Vec<Pair> = lines.into_iter().map(|line| self.line(line)).collect();
        let locations = &mut self.profile.locations;
        *self.locations.entry((address, lines)).or_insert_with_key(|(_, lines)| {
            let id = locations.len() as u64 + 1;
            locations.push(Location { id, mapping: 1, address: address.into(), lines: lines.clone() });
            id
        })
    }

    /// The innermost location comes first. A sample of nothing is left out.
    pub fn sample(&mut self, locations: Vec<u64>, values: Vec<u64>, label: Option<(&str, &str)>) {
        if values.iter().any(|value| *value > 0) {
            let labels = label.map(|(key, text)| self.pair(key, text)).into_iter().collect();
            self.profile.samples.push(Sample { locations, values, labels });
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let (has_functions, has_filenames, has_line_numbers, has_inline_frames) = (true, true, true, true);
        let mapping = Mapping { id: 1, has_functions, has_filenames, has_line_numbers, has_inline_frames };
        Profile { mappings: vec![mapping], ..self.profile }.encode_to_vec()
    }
}
