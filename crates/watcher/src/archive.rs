//! Writes the recording from a thread of its own, so that a slow or full disk costs records and nothing else.

pub mod samples;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpuwhy_recording::samples::SampleStore;
use gpuwhy_recording::snapshot::{Process, RunState, Snapshot};
use gpuwhy_recording::{Call, Incident, Manifest, Span, Store};

use crate::voice::Voice;
use crate::worker::Worker;
use samples::{Batch, Keeper};

/// About 20 MiB.
const MOST_QUEUED_CALLS: usize = 250_000;

pub enum Entry {
    Calls { process: u64, calls: Vec<Call>, spans: Vec<Span>, state: Box<Process> },
    Incident(u32, Box<Incident>),
    LastLook(Box<Snapshot>),
    Manifest(Box<Manifest>),
    Status(Vec<u8>),
    FirstStatus { json: Vec<u8>, joined_ms: u64 },
    RoomForSamples,
}

impl Entry {
    fn calls(&self) -> usize {
        if let Self::Calls { calls, spans, .. } = self { calls.len() + spans.len() } else { 0 }
    }
}

#[derive(Default)]
struct Counters {
    queued: AtomicUsize,
    lost: AtomicU64,
    has_failed: AtomicBool,
    /// The watcher's own, once it has been made.
    folder: OnceLock<PathBuf>,
    /// Cubins can be large and sources far away, so samples have a thread of their own. `None` saves them all.
    samples: OnceLock<Worker<Option<Batch>>>,
}

#[derive(Clone)]
pub struct Archive {
    output: PathBuf,
    keep: u64,
    voice: Voice,
    worker: Worker<Entry>,
    counters: Arc<Counters>,
}

impl Archive {
    pub fn start(output: &Path, keep: u64, voice: Voice) -> Self {
        let output = output.to_owned();
        let counters = Arc::<Counters>::default();
        let (folder, shared) = (output.clone(), counters.clone());
        let name = gpuwhy_sampler::folder_name();
        let (mut store, own_voice) = (None, voice.clone());
        let worker = Worker::start(4096, move |entry: Entry| {
            // A folder that could not be made is tried again, because a disk can be cleared.
            let opened = match &mut store {
                Some(store) => Ok(store),
                None => Store::create(&folder, &name, keep).map(|made| {
                    shared.folder.get_or_init(|| made.folder().to_owned());
                    store.insert(made)
                }),
            };
            if let Err(error) = opened.and_then(|store| write(store, &entry)) {
                shared.lost.fetch_add(entry.calls() as u64, Relaxed);
                shared.has_failed.store(true, Relaxed);
                complain(&voice, &folder, &error);
            }
            shared.queued.fetch_sub(entry.calls(), Relaxed);
        });
        Self { output, keep, voice: own_voice, worker, counters }
    }

    pub fn save(&self, entry: Entry) {
        let calls = entry.calls();
        let queued = self.counters.queued.fetch_add(calls, Relaxed);
        if (calls > 0 && queued > MOST_QUEUED_CALLS) || !self.worker.offer(entry) {
            self.counters.queued.fetch_sub(calls, Relaxed);
            self.counters.lost.fetch_add(calls as u64, Relaxed);
        }
    }

    pub fn expect_samples(&self) {
        self.counters.samples.get_or_init(|| {
            self.save(Entry::RoomForSamples);
            let (archive, mut keeper, mut store) = (self.clone(), Keeper::default(), None);
            Worker::start(256, move |batch| {
                if store.is_none() {
                    store =
                        archive.counters.folder.get().map(|folder| SampleStore::new(folder, archive.keep));
                }
                let saved = match batch {
                    Some(batch) => keeper.add(batch, store.as_mut()),
                    None => store.as_mut().map_or(Ok(()), |store| keeper.save_all(store)),
                };
                saved.unwrap_or_else(|error| complain(&archive.voice, &archive.output, &error));
            })
        });
    }

    /// Gives whether there was room in the queue.
    pub fn save_samples(&self, batch: Batch) -> bool {
        self.counters.samples.get().is_some_and(|worker| worker.offer(Some(batch)))
    }

    pub fn lost_calls(&self) -> u64 {
        self.counters.lost.load(Relaxed)
    }

    /// The folder to send the user to, unless writing there has failed.
    pub fn recording(&self) -> Option<&Path> {
        (!self.counters.has_failed.load(Relaxed)).then_some(&self.output)
    }

    pub fn catch_up(&self, patience: Duration) -> bool {
        let began = Instant::now();
        let samples = self.counters.samples.get().inspect(|worker| _ = worker.offer(None));
        self.worker.catch_up(patience)
            && samples.is_none_or(|worker| worker.catch_up(patience.saturating_sub(began.elapsed())))
    }
}

fn complain(voice: &Voice, folder: &Path, error: &io::Error) {
    let folder = folder.display();
    voice.once(
        "disk",
        &format!("cannot write to {folder}: {error}. The job is still watched; -o chooses another folder."),
    );
}

fn write(store: &mut Store, entry: &Entry) -> io::Result<()> {
    match entry {
        Entry::Calls { process, calls, spans, state } => {
            let result = store.append(*process, calls, spans, state);
            if state.host.state == RunState::Ended {
                store.close(*process);
            }
            result
        }
        Entry::Incident(number, incident) => store.save_incident(*number, incident),
        Entry::LastLook(snapshot) => store.save_last_look(snapshot),
        Entry::Manifest(manifest) => store.save_manifest(manifest),
        Entry::RoomForSamples => {
            store.leave_room_for_samples();
            Ok(())
        }
        Entry::Status(json) => store.save_status(json),
        Entry::FirstStatus { json, joined_ms } => store.save_first_status(json, *joined_ms),
    }
}
