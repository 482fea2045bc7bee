//! PC samples, and the cubins and source lines that give them meaning.

mod store;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
pub use store::SampleStore;

use crate::snapshot::Gap;
use crate::source::mask_stored;
use crate::{Error, Recording};

const PREFIX: &str = "samples-";
pub const CUBINS_FOLDER: &str = "cubins";
pub const WHY_UNATTRIBUTED: &str = "CUPTI gave them no PC, as it may for NCCL's kernels and the driver's own";
/// No file is larger when unpacked. The tracer has no room for a larger cubin.
const MOST_BYTES: u64 = 256 << 20;

/// All that one process has sampled. Indices come from a file: follow them with `get`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Samples {
    pub pid: u32,
    pub rank: u32,
    /// "continuous" or "serialized".
    pub tier: String,
    pub period_cycles: u64,
    /// As CUPTI names them, such as "long_scoreboard".
    pub reasons: Vec<String>,
    pub functions: Vec<Function>,
    pub rows: Vec<Row>,
    /// The latest that the serialized tier has sampled. Their samples are in `rows` too.
    pub launches: Vec<SampledLaunch>,
    /// Samples that the GPU dropped.
    pub dropped: u64,
    /// Samples in kernels for which CUPTI gives no PCs.
    pub unattributed: u64,
    /// Samples of the rarest rows, which were deleted to stay within `--keep`.
    pub thinned: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// The hash that names its files.
    pub cubin: u64,
    pub symbol: String,
}

/// The index of a function, an offset in it, the index of a reason, and the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row(pub u32, pub u32, pub u8, pub u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SampledLaunch {
    /// That of the kernel's span.
    pub correlation: u32,
    /// The thread and the start of the call, once the kernel's record has come and been tied to it.
    pub call: Option<(u32, u64)>,
    pub symbol: Option<String>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub duration_ns: Option<u64>,
    pub rows: Vec<Row>,
}

/// The text of the lines that a cubin has code for, by file and number.
pub type SourceLines = BTreeMap<String, BTreeMap<u32, String>>;

/// Where one process's cubins are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cubins(PathBuf);

fn cubin_file(hash: u64) -> String {
    format!("{hash:016x}.cubin.zst")
}

fn lines_file(hash: u64) -> String {
    format!("{hash:016x}.lines.json.zst")
}

impl Cubins {
    /// `None` if it was not kept.
    pub fn read(&self, hash: u64) -> Option<Result<Vec<u8>, Error>> {
        Some(self.0.join(cubin_file(hash))).filter(|path| path.exists()).map(|path| unpack(&path))
    }

    pub fn source_lines(&self, hash: u64) -> SourceLines {
        let stored = unpack(&self.0.join(lines_file(hash))).ok();
        let mut files: SourceLines =
            stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        // Older recordings hold their lines unmasked.
        for (file, lines) in &mut files {
            lines.retain(|_, line| mask_stored(file, line).map(|masked| *line = masked).is_some());
        }
        files
    }
}

/// Passes on the samples of each selected process.
pub fn each(recording: &Recording, gaps: &mut Vec<Gap>, mut each: impl FnMut(Samples, Cubins)) {
    for watcher in recording.watchers.iter().filter(|watcher| !watcher.is_left_out) {
        let entries = watcher.path.read_dir().into_iter().flatten().flatten();
        let is_samples = |name: &str| name.starts_with(PREFIX) && name.ends_with(".zst");
        let mut paths: Vec<_> = entries
            .filter(|entry| is_samples(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        for path in paths {
            let parse = |json: Vec<u8>| {
                serde_json::from_slice::<Samples>(&json).map_err(|error| Error::damaged(&path, error))
            };
            match unpack(&path).and_then(parse) {
                Ok(samples) if !recording.selection().has_rank(samples.rank) => {}
                Ok(samples) => each(samples, Cubins(watcher.path.join("..").join(CUBINS_FOLDER))),
                Err(error) => gaps.push(Gap::new("the PC samples of a process", error.to_string())),
            }
        }
    }
}

fn unpack(path: &Path) -> Result<Vec<u8>, Error> {
    let input = File::open(path).and_then(zstd::Decoder::new).map_err(Error::io(path))?;
    let mut bytes = Vec::new();
    match input.take(MOST_BYTES + 1).read_to_end(&mut bytes) {
        Ok(size) if size as u64 > MOST_BYTES => Err(Error::damaged(path, "it unpacks to more than 256 MiB")),
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::damaged(path, error)),
    }
}
