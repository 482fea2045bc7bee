//! Opens a recording. What is damaged becomes a gap, and the rest is still read.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::documents::*;
use crate::segment::{Decoder, Record};
use crate::snapshot::{Ending, Gap, Process, Snapshot};
use crate::{Call, Error, FORMAT};

/// No JSON file of a recording is larger when unpacked.
pub(crate) const MAX_DOCUMENT_BYTES: u64 = 256 << 20;

/// One run of a job: the folders of the watchers that ran at the same time.
#[derive(Debug)]
pub struct Recording {
    pub watchers: Vec<WatcherFolder>,
    /// The folders of the runs before it, in the same job folder.
    pub earlier: Vec<PathBuf>,
    /// What was found damaged while opening.
    pub gaps: Vec<Gap>,
}

#[derive(Debug)]
pub struct WatcherFolder {
    pub path: PathBuf,
    pub manifest: Manifest,
    files: Vec<String>,
}

impl Recording {
    /// Opens the latest run in a job's folder, or one watcher's folder.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut gaps = Vec::new();
        let mut all: Vec<WatcherFolder> = WatcherFolder::open(path, &mut gaps)?.into_iter().collect();
        if all.is_empty() {
            for folder in
                names_in(path)?.into_iter().map(|name| path.join(name)).filter(|folder| folder.is_dir())
            {
                match WatcherFolder::open(&folder, &mut gaps) {
                    Err(error @ Error::Io { .. }) => {
                        gaps.push(Gap::new("a part of the recording", error.to_string()))
                    }
                    watcher => all.extend(watcher?),
                }
            }
        }
        all.sort_by_key(|watcher| watcher.manifest.started_unix_ms);
        let (mut watchers, mut earlier, mut run_ends) = (Vec::<WatcherFolder>::new(), Vec::new(), 0);
        for watcher in all {
            if watcher.manifest.started_unix_ms > run_ends {
                earlier.extend(watchers.drain(..).map(|watcher| watcher.path));
            }
            run_ends = run_ends.max(watcher.manifest.updated_unix_ms);
            watchers.push(watcher);
        }
        if watchers.is_empty() {
            return Err(Error::NotARecording(path.to_owned()));
        }
        Ok(Self { watchers, earlier, gaps })
    }

    /// The incidents that are still kept, the oldest first.
    pub fn incidents(&self, gaps: &mut Vec<Gap>) -> Vec<Incident> {
        let paths =
            self.watchers.iter().flat_map(|watcher| watcher.paths(|name| name.starts_with(INCIDENT_PREFIX)));
        let mut incidents: Vec<Incident> =
            paths.filter_map(|path| or_gap(read_json(&path), "an incident", gaps)).collect();
        incidents.sort_by_key(|incident| incident.snapshot.taken_unix_ms);
        incidents
    }

    /// The latest look that found nothing wrong.
    pub fn last_look(&self, gaps: &mut Vec<Gap>) -> Option<Snapshot> {
        let paths = self.watchers.iter().flat_map(|watcher| watcher.paths(|name| name == LAST_LOOK_FILE));
        let looks = paths.filter_map(|path| or_gap(read_json::<Snapshot>(&path), "the last look", gaps));
        looks.max_by_key(|look| look.taken_unix_ms)
    }

    /// Every process as it was last recorded, and how the job ended. It has no stacks.
    pub fn last_state(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for watcher in &self.watchers {
            let manifest = &watcher.manifest;
            snapshot.host.clone_from(&manifest.host);
            snapshot.stall_ms = manifest.stall_ms;
            snapshot.taken_unix_ms = snapshot.taken_unix_ms.max(manifest.updated_unix_ms);
            snapshot.ending =
                snapshot.ending.filter(|ending| *ending != Ending::Status(0)).or(manifest.ending);
            snapshot.gaps.extend_from_slice(&manifest.gaps);
            for track in watcher.tracks() {
                snapshot.processes.extend(track.last_state(&mut snapshot.gaps));
            }
        }
        snapshot.nodes = crate::telemetry::nodes(self);
        snapshot
    }

    /// One for each GPU process of which anything is kept.
    pub fn tracks(&self) -> impl Iterator<Item = Track<'_>> {
        self.watchers.iter().flat_map(WatcherFolder::tracks)
    }

    /// Passes on every call that is kept, one process after another.
    pub fn each_call(&self, gaps: &mut Vec<Gap>, mut each: impl FnMut(&Process, &Call)) {
        let mut state = None;
        for track in self.tracks() {
            track.read(gaps, |record| match (record, &state) {
                (Record::State(process), _) => state = Some(process),
                (Record::Calls(calls), Some(process)) => calls.iter().for_each(|call| each(process, call)),
                _ => {}
            });
        }
    }
}

/// The segments of one process, the oldest first.
#[derive(Clone, Debug)]
pub struct Track<'a> {
    pub manifest: &'a Manifest,
    segments: Vec<PathBuf>,
}

impl Track<'_> {
    /// Passes on every record. It holds one in memory at a time, and can be called again.
    pub fn read(&self, gaps: &mut Vec<Gap>, mut each: impl FnMut(Record)) {
        self.segments.iter().for_each(|path| read_segment(path, gaps, &mut each));
    }

    pub fn last_state(&self, gaps: &mut Vec<Gap>) -> Option<Process> {
        self.segments.iter().rev().find_map(|path| {
            let mut last = None;
            read_segment(path, gaps, |record| {
                if let Record::State(state) = record {
                    last = Some(*state);
                }
            });
            last
        })
    }
}

impl WatcherFolder {
    fn open(path: &Path, gaps: &mut Vec<Gap>) -> Result<Option<Self>, Error> {
        let files = names_in(path)?;
        let has_data =
            files.iter().any(|name| name.ends_with(SEGMENT_SUFFIX) || name.starts_with(INCIDENT_PREFIX));
        // The version is read by itself, because a later format may have changed any other key.
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let manifest_path = path.join(MANIFEST_FILE);
        let manifest = match read_json::<Version>(&manifest_path) {
            Ok(Version { format }) if format > FORMAT => {
                return Err(Error::TooNew { path: path.to_owned(), found: format });
            }
            Err(_) if !has_data => return Ok(None),
            _ => or_gap(read_json(&manifest_path), "totals and how the job ended", gaps),
        };
        // Without a manifest, the folder's own time places it among the runs.
        let manifest = manifest.unwrap_or_else(|| {
            let modified = fs::metadata(path).and_then(|folder| folder.modified()).ok();
            let ms =
                modified.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
            Manifest { started_unix_ms: ms.as_millis() as u64, stall_ms: u64::MAX, ..Manifest::default() }
        });
        Ok(Some(Self { path: path.to_owned(), manifest, files }))
    }

    fn paths(&self, wanted: fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
        self.files.iter().filter(move |name| wanted(name)).map(|name| self.path.join(name))
    }

    fn tracks(&self) -> Vec<Track<'_>> {
        let names: Vec<&String> = self.files.iter().filter(|name| name.ends_with(SEGMENT_SUFFIX)).collect();
        let processes = names.chunk_by(|a, b| a.split('-').next() == b.split('-').next());
        let paths = |names: &[&String]| names.iter().map(|name| self.path.join(name)).collect();
        processes.map(|names| Track { manifest: &self.manifest, segments: paths(names) }).collect()
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>, Error> {
    let entries = fs::read_dir(folder).map_err(Error::io(folder))?;
    let mut names: Vec<String> =
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

fn or_gap<T>(result: Result<T, Error>, what: &str, gaps: &mut Vec<Gap>) -> Option<T> {
    result.map_err(|error| gaps.push(Gap::new(what, error.to_string()))).ok()
}

fn read_segment(path: &Path, gaps: &mut Vec<Gap>, each: impl FnMut(Record)) {
    let Some(file) = or_gap(File::open(path).map_err(Error::io(path)), "some calls", gaps) else { return };
    let mut decoder = Decoder::new(BufReader::new(file));
    decoder.by_ref().for_each(each);
    let torn = decoder
        .is_torn()
        .then(|| Gap::new("the end of a segment", format!("{} is cut short or damaged", path.display())));
    gaps.extend(torn.filter(|gap| !gaps.contains(gap)));
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let file = File::open(path).map_err(Error::io(path))?;
    let input: Box<dyn Read> = match path.extension() {
        Some(extension) if extension == "zst" => Box::new(zstd::Decoder::new(file).map_err(Error::io(path))?),
        _ => Box::new(file),
    };
    serde_json::from_reader(BufReader::new(input.take(MAX_DOCUMENT_BYTES)))
        .map_err(|error| Error::damaged(path, error))
}
