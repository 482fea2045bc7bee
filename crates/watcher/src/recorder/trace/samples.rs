//! Drains one process's PC samples: to the archive, and into a window for the next hang.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gpuwhy_cubin::RawSamples;
use gpuwhy_recording::samples::Samples;
use gpuwhy_recording::{Span, SpanKind};
use gpuwhy_ring::trace::{Counter, Pc, Place, Sampled, Tier};

use super::{Owner, text};
use crate::archive::Archive;
use crate::archive::samples::{Batch, Origin};
use crate::recorder::memory::TraceMemory;
use crate::warps::Window;

/// How much of a hang its verdict rests on. One warp of a full chip has hundreds of samples in this time.
const WINDOW: Duration = Duration::from_millis(1500);
/// A sample is at most this old when it arrives.
const LAG: Duration = Duration::from_millis(500);
const MOST_REMEMBERED: usize = 1 << 16;

struct Process {
    owner: Owner,
    memory: Arc<TraceMemory>,
    cubins: Mutex<HashMap<u64, Place>>,
}

pub struct SampleTap {
    process: Arc<Process>,
    archive: Archive,
    tail: u64,
    /// When each batch came, and the unattributed samples until then.
    recent: VecDeque<(Instant, Arc<Vec<Pc>>, u64)>,
    unattributed: u64,
    /// The sampled launches whose kernels' records have not come.
    launches: HashSet<u32>,
    /// Records that were overwritten, or for which the archive had no room.
    pub lost: u64,
}

impl Process {
    fn counter(&self, counter: Counter) -> u64 {
        self.memory.region().report.counters[counter as usize].load(Relaxed)
    }

    fn cubins(&self) -> MutexGuard<'_, HashMap<u64, Place>> {
        self.cubins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Origin for Process {
    fn describe(&self) -> Samples {
        let report = &self.memory.region().report.sampling;
        let tier = Tier::from_code(report.tier.load(Relaxed) as u8).unwrap_or(Tier::Off);
        Samples {
            pid: self.owner.pid,
            rank: self.owner.rank,
            tier: tier.word().into(),
            period_cycles: 1 << tier.period(),
            reasons: report
                .reasons
                .iter()
                .map_while(|name| text(self.memory.region(), name.load(Acquire)))
                .collect(),
            dropped: self.counter(Counter::SamplesDropped),
            unattributed: self.counter(Counter::SamplesUnattributed),
            ..Samples::default()
        }
    }

    fn name(&self, name: u32) -> String {
        text(self.memory.region(), name).unwrap_or_default()
    }

    fn cubin(&self, hash: u64) -> Option<Vec<u8>> {
        let (place, mut cubin) = (*self.cubins().get(&hash)?, Vec::new());
        self.memory.sampling()?.cubins.read(place, |bytes| cubin.extend_from_slice(bytes)).then_some(cubin)
    }
}

impl SampleTap {
    pub fn new(memory: Arc<TraceMemory>, owner: Owner, archive: &Archive) -> Self {
        let (recent, launches, cubins) = Default::default();
        let process = Arc::new(Process { owner, memory, cubins });
        archive.expect_samples();
        Self { process, archive: archive.clone(), tail: 0, recent, unattributed: 0, launches, lost: 0 }
    }

    /// `spans` have just been tied.
    pub fn drain(&mut self, spans: &[Span], has_ended: bool) {
        let Some(region) = self.process.memory.sampling() else { return };
        let (mut pcs, mut cubins) = (Vec::new(), self.process.cubins());
        self.lost += region.ring.drain(&mut self.tail, |record| match record.into() {
            Sampled::Pc(pc) => pcs.push(pc),
            Sampled::Cubin { hash, place } => drop(cubins.insert(hash, place)),
        });
        if cubins.len() > MOST_REMEMBERED {
            cubins.retain(|_, place| region.cubins.holds(*place));
        }
        drop(cubins);
        if self.launches.len() > MOST_REMEMBERED {
            self.launches.clear();
        }
        self.launches.extend(pcs.iter().map(|pc| pc.correlation).filter(|id| *id != 0));
        let is_sampled =
            |span: &&Span| span.kind == SpanKind::Kernel && self.launches.remove(&span.correlation);
        let kernels: Vec<Span> = spans.iter().filter(is_sampled).cloned().collect();
        let all = self.process.counter(Counter::SamplesUnattributed);
        let unattributed = all.saturating_sub(std::mem::replace(&mut self.unattributed, all));
        self.recent.retain(|(at, ..)| at.elapsed() <= WINDOW);
        let is_last = has_ended && self.process.counter(Counter::CtxEnabled) > 0;
        if pcs.is_empty() && kernels.is_empty() && unattributed == 0 && !is_last {
            return;
        }
        let pcs = Arc::new(pcs);
        self.recent.push_back((Instant::now(), pcs.clone(), unattributed));
        let (process, origin, count) = (self.process.owner.process, self.process.clone(), pcs.len());
        if !self.archive.save_samples(Batch { process, origin, pcs, kernels, is_last }) {
            self.lost += count as u64;
        }
    }

    /// The latest samples of a wait that has lasted this long.
    pub fn window(&self, lasted: Duration) -> Window {
        let recent = self.recent.iter().filter(|(at, ..)| at.elapsed() + LAG <= lasted);
        let reasons = self.process.describe().reasons;
        let mut sums: HashMap<_, [u64; 2]> = HashMap::default();
        for pc in recent.clone().flat_map(|(_, pcs, _)| pcs.iter()) {
            for (reason, count) in pc.stalls.into_iter().filter(|(_, count)| *count > 0) {
                let at_barrier = reasons.get(usize::from(reason)).is_some_and(|reason| reason == "barrier");
                sums.entry((pc.cubin, pc.function, pc.offset)).or_default()[usize::from(at_barrier)] +=
                    u64::from(count);
            }
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable();
        let mut window = Window { unattributed: recent.map(|(.., count)| count).sum(), ..Window::default() };
        for same in sums.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
            let bytes = self.process.cubin(same[0].0.0);
            let cubin = bytes.is_some().then_some(window.cubins.len());
            window.cubins.extend(bytes);
            window.samples.extend(same.iter().map(|&((_, function, offset), [others, at_barrier])| {
                RawSamples {
                    cubin,
                    symbol: self.process.name(function),
                    offset,
                    at_barrier: at_barrier > others,
                    count: at_barrier + others,
                }
            }));
        }
        window
    }
}
