//! The process's one tracer, from its start to the job's exit or to another profiler's arrival.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use gpuwhy_ring::trace::{
    Counter, KindStatus, SamplingRegion, TIER_VARIABLE, TRACE_VARIABLE, Tier, TraceRegion, TracerState,
    Trouble,
};

use crate::cupti::{Cupti, Flush, Thread};
use crate::flusher::Flusher;
use crate::kinds::{Kinds, Wanted};
use crate::sink::{Sink, add_name, count};
use crate::sys::{self, Clock, Driver};
use crate::{buffers, contained, find, lock, pc};

const EXIT_PATIENCE: Duration = Duration::from_millis(400);
const YIELD_PATIENCE: Duration = Duration::from_secs(2);

static TRACER: OnceLock<Tracer> = OnceLock::new();
static STARTED: OnceLock<Result<(), String>> = OnceLock::new();

pub struct Tracer {
    pub cupti: Cupti,
    pub region: &'static TraceRegion,
    pub sink: Mutex<Sink>,
    driver: Driver,
    pid: u32,
    /// Taken only under the guard.
    choice: Mutex<Choice>,
    flusher: Flusher,
}

type Sampling = Option<(&'static SamplingRegion, Tier)>;

#[derive(Default)]
struct Choice {
    of_run: Wanted,
    of_collector: Wanted,
    knows_devices: bool,
    applied: Wanted,
}

/// `None` in a forked child too, where a flush would hang and a lock may be held for good.
pub fn running() -> Option<&'static Tracer> {
    TRACER.get().filter(|tracer| tracer.pid == std::process::id())
}

pub fn inject() {
    let wanted =
        std::env::var(TRACE_VARIABLE.to_string_lossy().as_ref()).ok().and_then(|text| Wanted::parse(&text));
    let Some(wanted) = wanted.filter(|_| STARTED.get().is_none()) else { return };
    let word = std::env::var(TIER_VARIABLE).unwrap_or_default();
    let tier = [Tier::Continuous, Tier::Serialized].into_iter().find(|tier| tier.word() == word);
    let sampling = tier.and_then(|tier| Some((sys::shared_region::<SamplingRegion>()?, tier)));
    // Without a watcher, as on a node that only inherited the variables, nobody would read the records.
    if let Some(region) = sampling.map(|(region, _)| &region.trace).or_else(sys::shared_region) {
        if tier.is_some() && sampling.is_none() {
            pc::refuse(
                region,
                (Trouble::Failed, "`ulimit -f` or `ulimit -v` leaves no room for 300 MiB".into()),
            );
        }
        STARTED.get_or_init(|| start(region, true, wanted, sampling));
    }
}

/// The tracer of `gpuwhy run --trace`, or else one whose records stay in the process.
pub fn for_collector() -> Result<&'static Tracer, String> {
    // This comes first, because the driver may inject the tracer now.
    let driver = Driver::open()?;
    if !driver.initialise() || driver.capabilities().is_none_or(|devices| devices.is_empty()) {
        return Err("the driver finds no GPU".into());
    }
    STARTED.get_or_init(|| start(sys::private_region(), false, Wanted::default(), None)).clone()?;
    running()
        .filter(|tracer| tracer.is_tracing())
        .ok_or_else(|| "another profiler, or the parent of this process, has CUPTI".into())
}

fn start(
    region: &'static TraceRegion,
    is_shared: bool,
    of_run: Wanted,
    sampling: Sampling,
) -> Result<(), String> {
    let report = &region.report;
    report.kinds.iter().for_each(|kind| kind.status.store(KindStatus::Disabled as u32, Relaxed));
    if sys::before_other_profiler(give_way) {
        report.state.store(TracerState::Yielded as u32, Release);
        return Ok(());
    }
    let started = load(region).and_then(|(cupti, driver)| {
        let (sink, choice) =
            (Sink::new(region, is_shared).into(), Choice { of_run, ..Choice::default() }.into());
        let tracer = Tracer {
            cupti,
            region,
            sink,
            driver,
            pid: std::process::id(),
            choice,
            flusher: Flusher::default(),
        };
        TRACER.get_or_init(|| tracer).begin(&Thread::at_entry(), sampling)
    });
    started.inspect_err(|why| {
        report.detail.store(add_name(region, why.as_bytes()), Relaxed);
        report.state.store(TracerState::Failed as u32, Release);
    })
}

fn load(region: &'static TraceRegion) -> Result<(Cupti, Driver), String> {
    let driver = Driver::open()?;
    region.report.driver_version.store(driver.version(), Relaxed);
    let mut first_failure = None;
    for path in find::candidates(driver.version()) {
        match Cupti::load(&path, &region.report.counters[Counter::FlushUnderGuard as usize]) {
            Ok(cupti) => return Ok((cupti, driver)),
            Err(why) => first_failure = first_failure.or(path.is_absolute().then_some(why)),
        }
    }
    let why = first_failure
        .unwrap_or_else(|| "libcupti is in neither the process, its pip packages nor a toolkit".into());
    Err(format!("{why}; install the pip package nvidia-cuda-cupti, or set {} to its path", find::CHOICE))
}

/// The clock of the profiler that has taken over, or with `None` CUPTI's default.
static THEIR_CLOCK: Mutex<Option<extern "C" fn() -> u64>> = Mutex::new(None);
static HAS_YIELDED: AtomicBool = AtomicBool::new(false);

extern "C" fn clock() -> u64 {
    match HAS_YIELDED.load(Acquire) {
        false => sys::ticks(),
        true => lock(&THEIR_CLOCK).map_or_else(|| sys::nanoseconds(Clock::Unix), |theirs| theirs()),
    }
}

/// The black box calls this before another profiler uses CUPTI, with its clock if it is about to register one.
/// Gives whether our callback now stands in for that clock, because a second registration spoils records.
extern "C" fn give_way(theirs: Option<extern "C" fn() -> u64>) -> bool {
    contained(false, || {
        let thread = Thread::at_entry();
        // CUPTI may call its own functions, on our behalf.
        let Some(tracer) = running().filter(|_| !thread.is_under_guard()) else { return false };
        let state = &tracer.region.report.state;
        if state
            .compare_exchange(TracerState::Tracing as u32, TracerState::Yielded as u32, Release, Relaxed)
            .is_ok()
        {
            tracer.choose(&thread, |_| {});
            // Every buffer must be back before the other's callbacks replace ours.
            tracer.flusher.stop(YIELD_PATIENCE);
            if let Some(sampler) = pc::sampler() {
                sampler.end();
                sampler.unsubscribe(&thread);
            }
            HAS_YIELDED.store(true, Release);
        }
        if theirs.is_some() {
            *lock(&THEIR_CLOCK) = theirs;
        }
        HAS_YIELDED.load(Acquire)
    })
}

/// PC sampling registers it a second time.
pub extern "C" fn at_exit() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    contained((), || {
        if let Some(tracer) = running().filter(|tracer| tracer.is_tracing() && !HAS_RUN.swap(true, Relaxed)) {
            count(tracer.region, Counter::ExitFlushLate, (!tracer.flusher.stop(EXIT_PATIENCE)).into());
            pc::sampler().inspect(|sampler| sampler.end());
        }
    });
}

impl Tracer {
    fn begin(&'static self, thread: &Thread, sampling: Sampling) -> Result<(), String> {
        let guard = self.cupti.guard(thread);
        let report = &self.region.report;
        report.cupti_version.store(guard.version(), Relaxed);
        let registered = guard
            .set_clock(clock)
            .and_then(|()| guard.set_buffer_callbacks(buffers::requested, buffers::completed));
        registered.map_err(|error| format!("CUPTI does not start ({})", guard.describe(error)))?;
        if let Some(Err(why)) =
            sampling.map(|(region, tier)| pc::begin(&self.cupti, self.driver, &guard, region, tier))
        {
            pc::refuse(self.region, why);
        }
        self.flusher.start(self).map_err(|error| format!("it cannot start a thread: {error}"))?;
        sys::atexit(at_exit);
        report.state.store(TracerState::Tracing as u32, Release);
        self.choose(thread, |_| {});
        Ok(())
    }

    pub fn is_tracing(&self) -> bool {
        self.region.report.state.load(Acquire) == TracerState::Tracing as u32
    }

    /// Changes what is wanted, and brings CUPTI's kinds into line with it.
    fn choose(&self, thread: &Thread, change: impl FnOnce(&mut Choice)) {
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
