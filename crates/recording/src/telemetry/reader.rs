//! Reads the telemetry of one run. What is damaged becomes a gap, and the rest is still read.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::frames::{self, Range};
use super::{FOLDER, Kind, MANIFEST_FILE, Manifest, Point, Series};
use crate::snapshot::{Gap, Node, NodeEvent};
use crate::{Recording, Window};

const MAX_MANIFEST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Telemetry {
    /// By host, and then by their start.
    samplers: Vec<(PathBuf, Manifest)>,
    damage: Vec<Gap>,
    window: Window,
}

/// Each node as its sampler last knew it.
pub fn nodes(recording: &Recording) -> Vec<Node> {
    Telemetry::of(recording).nodes().into_iter().cloned().collect()
}

/// How far a series has been read.
#[derive(Default)]
struct Progress {
    last: Option<Point>,
    /// A sampler that replaces another starts again from the device's own count.
    offset: f64,
}

impl Telemetry {
    /// The samplers that ran at the same time as the recording's selected watchers, on their hosts.
    pub fn of(recording: &Recording) -> Self {
        let window = recording.selection().window;
        let mut telemetry = Self { window, ..Self::default() };
        let Some(first) = recording.watchers.first() else { return telemetry };
        let mut spans: HashMap<&str, (u64, u64)> = HashMap::default();
        let selected = recording.watchers.iter().filter(|watcher| !watcher.is_left_out);
        for manifest in selected.map(|watcher| &watcher.manifest) {
            let span = spans.entry(&manifest.host).or_insert((u64::MAX, 0));
            // A watcher that was killed last wrote its manifest up to five seconds before.
            let end =
                manifest.updated_unix_ms.saturating_add(if manifest.ending.is_none() { 5000 } else { 0 });
            *span = (span.0.min(manifest.started_unix_ms), span.1.max(end));
        }
        let folders = first.path.join("..").join(FOLDER).read_dir().into_iter().flatten().flatten();
        for folder in folders.map(|entry| entry.path()).filter(|folder| folder.is_dir()) {
            let path = folder.join(MANIFEST_FILE);
            match read_manifest(&path) {
                Ok(mut manifest) => {
                    manifest.node.events.retain(|&NodeEvent { first_unix_ms, last_unix_ms, .. }| {
                        let [first, last] =
                            [first_unix_ms, last_unix_ms].map(|ms| ms.saturating_mul(1_000_000));
                        window.clip(first, last).is_some()
                    });
                    let Node { host, started_unix_ms, updated_unix_ms, .. } = &manifest.node;
                    let overlaps =
                        |(start, end): &(u64, u64)| started_unix_ms <= end && updated_unix_ms >= start;
                    if spans.get(host.as_str()).is_some_and(overlaps) {
                        telemetry.samplers.push((folder, manifest));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => telemetry.damage.push(unreadable(&path, &error)),
            }
        }
        telemetry
            .samplers
            .sort_by_key(|(_, manifest)| (manifest.node.host.clone(), manifest.node.started_unix_ms));
        telemetry
    }

    pub fn is_empty(&self) -> bool {
        self.samplers.is_empty()
    }

    /// By host. Where a host has had several samplers, the last stands for it.
    pub fn nodes(&self) -> Vec<&Node> {
        let hosts = self.samplers.chunk_by(|a, b| a.1.node.host == b.1.node.host);
        hosts.filter_map(|samplers| Some(&samplers.last()?.1.node)).collect()
    }

    /// What the samplers could not record.
    pub fn gaps(&self) -> Vec<Gap> {
        let own = self.samplers.iter().flat_map(|(_, manifest)| {
            manifest.node.gaps().map(|(_, gap)| gap).chain(manifest.gaps.iter().cloned())
        });
        self.damage.iter().cloned().chain(own).collect()
    }

    /// Passes on one host's selected points, each series in order and in pieces. Gives the longest step of thinning.
    pub fn read(&self, host: &str, gaps: &mut Vec<Gap>, mut each: impl FnMut(&Series, &[Point])) -> u64 {
        if self.window.is_whole() {
            return self.read_whole(host, gaps, each);
        }
        self.read_whole(host, gaps, |series, points| {
            let inside = points.iter().filter(|point| self.window.holds(point.unix_ns()));
            let inside: Vec<Point> = inside.copied().collect();
            if !inside.is_empty() {
                each(series, &inside);
            }
        })
    }

    /// The same with the points outside the selected time.
    pub fn read_whole(
        &self,
        host: &str,
        gaps: &mut Vec<Gap>,
        mut each: impl FnMut(&Series, &[Point]),
    ) -> u64 {
        let from = self.samplers.partition_point(|(_, manifest)| manifest.node.host.as_str() < host);
        let (mut progress, mut step_us) = (HashMap::<Series, Progress>::default(), 0);
        for (folder, _) in self.samplers[from..].iter().take_while(|(_, manifest)| manifest.node.host == host)
        {
            let list = || Range::all_in(folder).unwrap_or_default().into_iter();
            let (mut ranges, mut next, mut lost) = (list(), 0, None);
            while let Some(range) = ranges.find(|range| range.last >= next) {
                let path = folder.join(range.file());
                match frames::read(&path) {
                    // A running sampler has merged it meanwhile.
                    Err(error) if error.kind() == io::ErrorKind::NotFound && lost != Some(range) => {
                        (ranges, lost) = (list(), Some(range));
                        continue;
                    }
                    Err(error) => gaps.push(unreadable(&path, &error)),
                    Ok((chunk, is_whole)) => {
                        let why = || format!("{} is cut short or damaged", path.display());
                        gaps.extend((!is_whole).then(|| Gap::new("some telemetry", why())));
                        step_us = step_us.max(chunk.step_us);
                        for (series, mut points) in chunk.columns {
                            let progress = progress.entry(series.clone()).or_default();
                            progress.advance(series.kind, &mut points, range.first < next);
                            if !points.is_empty() {
                                each(&series, &points);
                            }
                        }
                    }
                }
                next = range.last + 1;
            }
        }
        step_us
    }
}

impl Progress {
    fn advance(&mut self, kind: Kind, points: &mut Vec<Point>, repeats_some: bool) {
        if let Some(last) = self.last.filter(|_| repeats_some) {
            points.retain(|point| point.unix_us > last.unix_us);
        }
        for point in points {
            point.value += self.offset;
            if let Some(last) = self.last.filter(|last| kind == Kind::Counter && point.value < last.value) {
                self.offset += last.value - point.value;
                point.value = last.value;
            }
            self.last = Some(*point);
        }
    }
}

fn read_manifest(path: &Path) -> io::Result<Manifest> {
    Ok(serde_json::from_reader(BufReader::new(File::open(path)?.take(MAX_MANIFEST_BYTES)))?)
}

fn unreadable(path: &Path, error: &io::Error) -> Gap {
    Gap::new("some telemetry", format!("{} cannot be read: {error}", path.display()))
}
