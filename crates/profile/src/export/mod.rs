//! Writes a recording's timeline in the formats of other tools, as a stream.

mod format;
mod kineto;
mod lanes;
mod perfetto;
mod pprof;
mod sqlite;

use std::collections::BTreeMap;
use std::io::{self, Write};

use gpuwhy_recording::telemetry::Telemetry;
use gpuwhy_recording::{Recording, Track};

use crate::gaps;
use crate::names::Names;
use crate::survey::Survey;
use format::Format;
pub use format::Written;
pub use pprof::Pprof;
pub use sqlite::sqlite;

/// One export, which may fill several files.
pub struct Export<'a> {
    recording: &'a Recording,
    ranks: BTreeMap<u32, Vec<Track<'a>>>,
    telemetry: Telemetry,
    written: Written,
    counted_calls: u64,
}

impl<'a> Export<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let (mut ranks, mut written) = (BTreeMap::<u32, Vec<Track>>::new(), Written::default());
        for track in recording.tracks() {
            match track.rank() {
                Some(rank) => ranks.entry(rank).or_default().push(track),
                // This names the damage.
                None => track.read(&mut written.gaps, |_| {}),
            }
        }
        Self { recording, ranks, telemetry: Telemetry::of(recording), written, counted_calls: 0 }
    }

    /// Those of which something can be read. A launcher's own processes go with rank 0.
    pub fn ranks(&self) -> Vec<u32> {
        self.ranks.keys().copied().collect()
    }

    pub fn has_telemetry(&self) -> bool {
        !self.telemetry.is_empty()
    }

    /// Every rank and node, as Perfetto's protobuf trace.
    pub fn perfetto(&mut self, out: impl Write) -> io::Result<()> {
        let mut format = perfetto::Perfetto::new(out);
        self.ranks().into_iter().try_for_each(|rank| self.rank(rank, &mut format))?;
        self.written.gaps.extend(self.telemetry.gaps());
        for node in self.telemetry.nodes() {
            self.written.samples += format.node(&self.telemetry, &node.host, &mut self.written.gaps)?;
        }
        Ok(())
    }

    /// One rank, as the JSON that torch.profiler writes.
    pub fn kineto(&mut self, rank: u32, out: impl Write) -> io::Result<()> {
        // A manifest that was never updated stands in for a lost one, and its start is only a guess.
        let manifests = self.recording.watchers.iter().map(|watcher| &watcher.manifest);
        let start_ms = manifests.map(|manifest| manifest.started_unix_ms.min(manifest.updated_unix_ms)).min();
        let world_size = self.ranks.keys().last().map_or(0, |last| u64::from(*last) + 1);
        let mut format = kineto::Kineto::begin(out, rank, world_size, start_ms.unwrap_or(0))?;
        self.rank(rank, &mut format)?;
        format.end()
    }

    fn rank(&mut self, rank: u32, format: &mut impl Format) -> io::Result<()> {
        for track in self.ranks.get(&rank).into_iter().flatten() {
            let mut names = Names::default();
            let Some(survey) = Survey::take(track, &mut names, &mut self.written.gaps, |_, _| {}) else {
                continue;
            };
            let mut result = format.process(&survey, &track.manifest.host, &names);
            survey.read_again(track, |row| {
                if result.is_ok() {
                    result = format.row(&survey, row);
                }
            });
            result?;
            self.written.totals.add(&survey.totals);
            self.written.phases += survey.phases.len() as u64;
            self.counted_calls = self.counted_calls.saturating_add(survey.counted().calls);
        }
        Ok(())
    }

    pub fn finish(self) -> Written {
        Written { gaps: gaps::of_job(self.recording, self.counted_calls, self.written.gaps), ..self.written }
    }
}
