//! The process's one tracer, and the kinds of record that it asks CUPTI for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Mutex, OnceLock};

use gpuwhy_ring::trace::{Counter, TraceRegion, TracerState};

use crate::contain::lock;
use crate::cupti::{Cupti, Flush, Thread};
use crate::kinds::{Kinds, Wanted};
use crate::sink::{Sink, count};
use crate::sys::Driver;

static TRACER: OnceLock<Tracer> = OnceLock::new();
/// CUPTI is another profiler's now.
pub static HAS_YIELDED: AtomicBool = AtomicBool::new(false);

pub struct Tracer {
    pub cupti: Cupti,
    pub region: &'static TraceRegion,
    pub sink: Mutex<Sink>,
    pub driver: Driver,
    pid: u32,
    /// Taken only under the guard.
    choice: Mutex<Choice>,
}

#[derive(Default)]
pub struct Choice {
    of_run: Wanted,
    of_collector: Wanted,
    knows_devices: bool,
    applied: Wanted,
}

/// `None` in a forked child too, where a flush would hang and a lock may be held for good.
pub fn running() -> Option<&'static Tracer> {
    TRACER.get().filter(|tracer| tracer.pid == std::process::id())
}

impl Tracer {
    pub fn install(
        cupti: Cupti,
        driver: Driver,
        region: &'static TraceRegion,
        is_shared: bool,
        of_run: Wanted,
    ) -> &'static Self {
        let (sink, choice) =
            (Sink::new(region, is_shared).into(), Choice { of_run, ..Choice::default() }.into());
        TRACER.get_or_init(|| Self { cupti, region, sink, driver, pid: std::process::id(), choice })
    }

    pub fn is_tracing(&self) -> bool {
        self.region.report.state.load(Acquire) == TracerState::Tracing as u32
    }

    /// Changes what is wanted, and brings CUPTI's kinds into line with it.
    pub fn choose(&self, thread: &Thread, change: impl FnOnce(&mut Choice)) {
        let guard = self.cupti.guard(thread);
        let mut choice = lock(&self.choice);
        change(&mut choice);
        let wanted = match choice.of_run.and(choice.of_collector) {
            _ if !self.is_tracing() => Wanted::default(),
            wanted if choice.knows_devices => wanted,
            wanted => wanted.early(),
        };
        Kinds { guard: &guard, region: self.region }.change(choice.applied, wanted);
        choice.applied = wanted;
    }

    /// Gives whether the driver was ready to say what they are.
    pub fn meet_devices(&self, thread: &Thread) -> bool {
        const GB10: [i32; 2] = [12, 1];
        let Some(devices) = self.driver.capabilities() else { return false };
        if devices.contains(&GB10) && self.region.report.is_gb10.swap(1, Relaxed) == 0 {
            Kinds { guard: &self.cupti.guard(thread), region: self.region }.skip_what_gb10_lacks();
        }
        self.choose(thread, |choice| choice.knows_devices = true);
        true
    }

    pub fn set_collectors_kinds(&self, thread: &Thread, wanted: Wanted) {
        self.choose(thread, |choice| choice.of_collector = wanted);
    }

    /// Gives whether it worked.
    pub fn flush(&self, thread: &mut Thread, flush: Flush) -> bool {
        if HAS_YIELDED.load(Acquire) {
            return false;
        }
        let worked = self.cupti.flush(thread, flush).is_ok();
        count(self.region, if flush == Flush::Forced { Counter::ForcedFlushes } else { Counter::Flushes }, 1);
        count(self.region, Counter::FlushFailed, (!worked).into());
        worked
    }
}
