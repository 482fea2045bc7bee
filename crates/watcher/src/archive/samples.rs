//! Sums each process's PC samples, and saves them with their cubins.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gpuwhy_cubin::Listing;
use gpuwhy_recording::Span;
use gpuwhy_recording::samples::{Function, Row, SampleStore, SampledLaunch, Samples};
use gpuwhy_ring::trace::Pc;
use gpuwhy_ring::unpack_dimensions;

/// About 40 MiB for a process. PyTorch's eager training has a tenth as many.
const MOST_ROWS: usize = 1 << 19;
const MOST_ROWS_OF_LAUNCHES: usize = 1 << 16;

/// The process that the samples come from. It can be asked after it has ended.
pub trait Origin: Send + Sync {
    /// Its samples' description and counters, without rows.
    fn describe(&self) -> Samples;
    fn name(&self, name: u32) -> String;
    fn cubin(&self, hash: u64) -> Option<Vec<u8>>;
}

pub struct Batch {
    pub process: u64,
    pub origin: Arc<dyn Origin>,
    pub pcs: Arc<Vec<Pc>>,
    /// The kernels of launches that earlier batches, or this one, have samples of.
    pub kernels: Vec<Span>,
    pub is_last: bool,
}

struct Sums {
    origin: Arc<dyn Origin>,
    samples: Samples,
    /// Places in the functions and the rows of `samples`.
    by_name: HashMap<(u64, u32), u32>,
    functions: HashMap<Function, u32>,
    rows: HashMap<(u32, u32, u8), usize>,
    began: Instant,
    /// When it was last saved, if it has changed since.
    saved_at: Instant,
    has_changed: bool,
}

#[derive(Default)]
pub struct Aggregator(HashMap<u64, Sums>);

impl Aggregator {
    /// The whole file is written each time, so an old process is saved less often.
    pub fn add(&mut self, batch: Batch, store: Option<&mut SampleStore>) -> io::Result<()> {
        let sums = self.0.entry(batch.process).or_insert_with(|| Sums::new(batch.origin.clone()));
        batch.pcs.iter().for_each(|pc| sums.add(pc));
        batch.kernels.iter().for_each(|kernel| sums.correlate(kernel));
        sums.bound();
        sums.has_changed = true;
        let period = (sums.began.elapsed() / 4).clamp(Duration::from_secs(1), Duration::from_secs(60));
        let is_due = batch.is_last || sums.saved_at.elapsed() >= period;
        let saved = store.filter(|_| is_due).map_or(Ok(()), |store| sums.save(batch.process, store));
        self.0.retain(|process, _| !batch.is_last || *process != batch.process);
        saved
    }

    pub fn save_all(&mut self, store: &mut SampleStore) -> io::Result<()> {
        self.0
            .iter_mut()
            .filter(|(_, sums)| sums.has_changed)
            .try_for_each(|(process, sums)| sums.save(*process, store))
    }
}

impl Sums {
    fn new(origin: Arc<dyn Origin>) -> Self {
        let (samples, by_name, functions, rows) = Default::default();
        let now = Instant::now();
        Self { origin, samples, by_name, functions, rows, began: now, saved_at: now, has_changed: false }
    }

    fn add(&mut self, pc: &Pc) {
        let Samples { functions, rows, launches, .. } = &mut self.samples;
        let function = *self.by_name.entry((pc.cubin, pc.function)).or_insert_with(|| {
            let function = Function { cubin: pc.cubin, symbol: self.origin.name(pc.function) };
            *self.functions.entry(function).or_insert_with_key(|function| {
                functions.push(function.clone());
                functions.len() as u32 - 1
            })
        });
        if pc.correlation != 0 && launches.last().is_none_or(|last| last.correlation != pc.correlation) {
            launches.push(SampledLaunch { correlation: pc.correlation, ..SampledLaunch::default() });
        }
        for (reason, count) in pc.stalls.into_iter().filter(|(_, count)| *count > 0) {
            let row = Row(function, pc.offset, reason, count.into());
            let at = *self.rows.entry((function, pc.offset, reason)).or_insert_with(|| {
                rows.push(Row(function, pc.offset, reason, 0));
                rows.len() - 1
            });
            rows[at].3 += row.3;
            launches
                .last_mut()
                .filter(|_| pc.correlation != 0)
                .into_iter()
                .for_each(|launch| launch.rows.push(row));
        }
    }

    fn correlate(&mut self, kernel: &Span) {
        for launch in
            self.samples.launches.iter_mut().filter(|launch| launch.correlation == kernel.correlation)
        {
            launch.call = kernel.origin.map(|origin| (origin.tid, origin.ns));
            launch.symbol = kernel.name.as_deref().map(String::from);
            (launch.grid, launch.block) =
                (Some(unpack_dimensions(kernel.a)), Some(unpack_dimensions(kernel.b)));
            launch.duration_ns = Some(kernel.duration_ns);
        }
    }

    fn bound(&mut self) {
        let of_launches =
            |samples: &Samples| samples.launches.iter().map(|launch| 4 + launch.rows.len()).sum::<usize>();
        let is_large = |samples: &Samples| {
            samples.rows.len().max(16 * samples.functions.len()) > MOST_ROWS
                || of_launches(samples) > MOST_ROWS_OF_LAUNCHES
        };
        if is_large(&self.samples) || self.by_name.len() > MOST_ROWS {
            while is_large(&self.samples) && self.samples.thin() {}
            self.index();
        }
    }

    /// After anything that may have thinned or sorted the samples.
    fn index(&mut self) {
        self.by_name.clear();
        self.functions = self.samples.functions.iter().cloned().zip(0..).collect();
        self.rows = self.samples.rows.iter().map(|row| (row.0, row.1, row.2)).zip(0..).collect();
    }

    fn save(&mut self, process: u64, store: &mut SampleStore) -> io::Result<()> {
        (self.saved_at, self.has_changed) = (Instant::now(), false);
        let Samples { functions, mut rows, launches, thinned, .. } = std::mem::take(&mut self.samples);
        // Sorted, they pack to a third.
        rows.sort();
        self.samples = Samples { functions, rows, launches, thinned, ..self.origin.describe() };
        let saved = store.save(process, &mut self.samples);
        self.index();
        let fetch = |hash| {
            let cubin = self.origin.cubin(hash)?;
            let mut sources = |file: &str| gpuwhy_inspect::source_text(file.as_ref());
            let lines =
                Listing::open(&cubin).map(|listing| listing.source_lines(&mut sources)).unwrap_or_default();
            Some((cubin, lines))
        };
        saved.and_then(|()| store.keep_cubins(fetch))
    }
}
