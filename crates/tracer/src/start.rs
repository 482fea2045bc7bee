//! Starts the tracer, and stops it at the job's exit or at another profiler's arrival.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use gpuwhy_ring::trace::{
    Counter, KindStatus, SamplingRegion, TIER_VARIABLE, TRACE_VARIABLE, Tier, TraceRegion, TracerState,
    Trouble,
};

use crate::contain::{contained, lock};
use crate::cupti::{Cupti, Thread};
use crate::flusher::FLUSHER;
use crate::kinds::Wanted;
use crate::sink::{add_name, count};
use crate::sys::{self, Clock, Driver};
use crate::tracer::{HAS_YIELDED, Tracer, running};
use crate::{buffers, find, pc};

const EXIT_PATIENCE: Duration = Duration::from_millis(400);
const YIELD_PATIENCE: Duration = Duration::from_secs(2);

static STARTED: OnceLock<Result<(), String>> = OnceLock::new();

type Sampling = Option<(&'static SamplingRegion, Tier)>;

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
        let tracer = Tracer::install(cupti, driver, region, is_shared, of_run);
        begin(tracer, &Thread::at_entry(), sampling)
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

fn begin(tracer: &'static Tracer, thread: &Thread, sampling: Sampling) -> Result<(), String> {
    let guard = tracer.cupti.guard(thread);
    let report = &tracer.region.report;
    report.cupti_version.store(guard.version(), Relaxed);
    let registered = guard
        .set_clock(clock)
        .and_then(|()| guard.set_buffer_callbacks(buffers::requested, buffers::completed));
    registered.map_err(|error| format!("CUPTI does not start ({})", guard.describe(error)))?;
    if let Some(Err(why)) =
        sampling.map(|(region, tier)| pc::begin(&tracer.cupti, tracer.driver, &guard, region, tier, at_exit))
    {
        pc::refuse(tracer.region, why);
    }
    FLUSHER.start(tracer).map_err(|error| format!("it cannot start a thread: {error}"))?;
    sys::atexit(at_exit);
    report.state.store(TracerState::Tracing as u32, Release);
    tracer.choose(thread, |_| {});
    Ok(())
}

/// The clock of the profiler that has taken over, or with `None` CUPTI's default.
static THEIR_CLOCK: Mutex<Option<extern "C" fn() -> u64>> = Mutex::new(None);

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
            FLUSHER.stop(YIELD_PATIENCE);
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
extern "C" fn at_exit() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    contained((), || {
        if let Some(tracer) = running().filter(|tracer| tracer.is_tracing() && !HAS_RUN.swap(true, Relaxed)) {
            count(tracer.region, Counter::ExitFlushLate, (!FLUSHER.stop(EXIT_PATIENCE)).into());
            pc::sampler().inspect(|sampler| sampler.end());
        }
    });
}
