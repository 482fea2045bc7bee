//! PC sampling: it follows the process's contexts and modules, and drains their samples.

mod bursts;
mod claim;
pub mod nvperf;
mod outlet;
mod serialized;

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, Once, OnceLock};

use gpuwhy_ring::trace::{Counter, SamplingRegion, SamplingReport, SpanKind, Tier, TraceRegion, Trouble};

use crate::contain::lock;
use crate::cupti::callbacks::{Event, Listener, Subscriber};
use crate::cupti::records::Activity;
use crate::cupti::sampling::{Counts, Session};
use crate::cupti::{Cupti, Error, Guard, SamplingFunctions, Thread};
use crate::sink::{add_name, count};
use crate::sys::Driver;
use crate::{sys, tracer};
use outlet::{Outlet, Rows};
use serialized::Serialized;

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

pub struct Sampler {
    cupti: &'static Cupti,
    functions: SamplingFunctions,
    driver: Driver,
    region: &'static SamplingRegion,
    /// `None` in the continuous tier.
    serialized: Option<Serialized>,
    /// These two are taken only under the guard.
    subscriber: Mutex<Option<Subscriber>>,
    contexts: Mutex<Vec<Context>>,
    outlet: Mutex<Outlet>,
    /// The process is exiting, or CUPTI is another profiler's.
    is_over: AtomicBool,
    at_exit: extern "C" fn(),
}

struct Context {
    session: Session,
    rows: Rows,
    /// A module has been unloaded and none loaded since, so the next may take its addresses.
    has_unloaded: bool,
    _claim: claim::Claim,
}

/// `None` in a forked child too.
pub fn sampler() -> Option<&'static Sampler> {
    SAMPLER.get().filter(|sampler| !sampler.is_over.load(Relaxed) && tracer::running().is_some())
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// The first text of each kind stands.
fn note(region: &TraceRegion, trouble: Trouble, text: &str) {
    let slot = &region.report.sampling.troubles[trouble as usize];
    if slot.load(Relaxed) == 0 {
        slot.store(add_name(region, text.as_bytes()), Release);
    }
}

pub fn refuse(region: &TraceRegion, (trouble, text): (Trouble, String)) {
    note(region, trouble, &text);
    count(region, Counter::TierRefused, 1);
}

/// Before the first context exists. The error is why the process runs unsampled.
pub fn begin(
    cupti: &'static Cupti,
    driver: Driver,
    guard: &Guard,
    region: &'static SamplingRegion,
    tier: Tier,
    at_exit: extern "C" fn(),
) -> Result<(), (Trouble, String)> {
    let report = &region.trace.report.sampling;
    let path = cupti.path();
    let pinned = nvperf::pin(path.as_deref());
    report.nvperf.store(pinned.code() as u32, Relaxed);
    pinned.refusal().map_or(Ok(()), Err)?;
    if pinned == nvperf::Outcome::NoSibling {
        note(&region.trace, Trouble::NoSibling, &path.unwrap_or_default().to_string_lossy());
    }
    let functions =
        cupti.sampling().map_err(|name| (Trouble::Failed, format!("this CUPTI has no {name}")))?;
    let sampler = SAMPLER.get_or_init(|| Sampler {
        cupti,
        functions,
        driver,
        region,
        serialized: (tier == Tier::Serialized).then(Serialized::new),
        subscriber: Mutex::default(),
        contexts: Mutex::default(),
        outlet: Outlet::new(region).into(),
        is_over: false.into(),
        at_exit,
    });
    let subscribe = || {
        let mut subscriber = lock(&sampler.subscriber);
        let subscriber = subscriber.insert(guard.subscribe::<Sampler>(&sampler.functions)?);
        if tier == Tier::Serialized { guard.hear_launches(subscriber, true) } else { Ok(()) }
    };
    subscribe()
        .inspect_err(|_| sampler.is_over.store(true, Relaxed))
        .map_err(|error| explain(guard, error))?;
    report.tier.store(tier as u32, Relaxed);
    Ok(())
}

fn explain(guard: &Guard, error: Error) -> (Trouble, String) {
    let trouble = match error {
        Error::INSUFFICIENT_PRIVILEGES | Error::VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES => {
            Trouble::NoPermission
        }
        Error::HARDWARE_BUSY | Error::UNKNOWN => Trouble::Contended,
        Error::OUT_OF_MEMORY => Trouble::Overflow,
        _ => return (Trouble::Failed, format!("CUPTI answered {}", guard.describe(error))),
    };
    (trouble, guard.describe(error))
}

impl Listener for Sampler {
    fn on(event: Event<'_>) {
        let Some(sampler) = sampler() else { return };
        let thread = &mut Thread::at_entry();
        match (event, &sampler.serialized) {
            (Event::ContextCreated(context), _) => sampler.enable(thread, context),
            (Event::ContextEnding(context), _) => sampler.disable(thread, |known| known == context),
            (Event::ModuleUnloading { cubin, .. }, Some(serialized)) => serialized.unloading(hash(cubin)),
            (Event::ModuleUnloading { context, .. }, None) => sampler.around_unload(thread, context, true),
            (Event::ModuleLoaded(context), None) => sampler.around_unload(thread, context, false),
            (Event::Launching { context, correlation, kernel }, Some(serialized)) => {
                serialized.launching(sampler, context, correlation, kernel);
            }
            (Event::Launched { context, correlation, has_failed }, Some(serialized)) => {
                serialized.launched(sampler, context, correlation, has_failed);
            }
            (Event::Graph, Some(serialized)) if serialized.stand_down() => sampler.note(Trouble::Graphs, ""),
            _ => {}
        }
    }

    fn cubin(cubin: &[u8]) -> u64 {
        let hash = hash(cubin);
        sampler().inspect(|sampler| lock(&sampler.outlet).cubin(hash, cubin));
        hash
    }
}

impl Sampler {
    fn report(&self) -> &SamplingReport {
        &self.region.trace.report.sampling
    }

    fn count(&self, counter: Counter) {
        count(&self.region.trace, counter, 1);
    }

    fn note(&self, trouble: Trouble, text: &str) {
        note(&self.region.trace, trouble, text);
    }

    fn fail(&self, guard: &Guard, counter: Counter, error: Error) {
        let (trouble, text) = explain(guard, error);
        self.note(trouble, &text);
        self.count(counter);
    }

    fn enable(&'static self, thread: &mut Thread, context: usize) {
        static AT_EXIT: Once = Once::new();
        let tier = if self.serialized.is_some() { Tier::Serialized } else { Tier::Continuous };
        let device = self.cupti.guard(thread).device_of(&self.functions, context);
        let Some(_claim) = claim::claim(device.and_then(|device| self.driver.uuid(device))) else {
            return refuse(&self.region.trace, (Trouble::Taken, String::new()));
        };
        let guard = self.cupti.guard(thread);
        let refuse = |error| match error {
            Error::OUT_OF_MEMORY => {
                refuse(&self.region.trace, (Trouble::Failed, "the GPU is out of memory".into()))
            }
            _ => refuse(&self.region.trace, explain(&guard, error)),
        };
        let Ok(mut session) = guard.enable_sampling(&self.functions, context).map_err(refuse) else { return };
        // Enabling has registered destructors, and the last drain must come before them.
        AT_EXIT.call_once(|| sys::atexit(self.at_exit));
        match guard.configure(&mut session, tier).map_err(refuse) {
            Ok(reasons) => {
                let rows = lock(&self.outlet).rows(reasons);
                lock(&self.contexts).push(Context { session, rows, has_unloaded: false, _claim });
                self.count(Counter::CtxEnabled);
            }
            Err(()) => {
                drop(guard);
                self.cupti.disable_sampling(thread, session, &mut Counts::default(), |_| {}).ok();
            }
        }
    }

    fn disable(&self, thread: &mut Thread, is_chosen: impl Fn(usize) -> bool) {
        let guard = self.cupti.guard(thread);
        let mut chosen: Vec<_> =
            lock(&self.contexts).extract_if(.., |known| is_chosen(known.session.context)).collect();
        chosen.iter_mut().for_each(|context| _ = self.drain(&guard, context));
        drop(guard);
        for Context { session, rows, _claim, .. } in chosen {
            let mut counts = Counts::default();
            self.cupti
                .disable_sampling(thread, session, &mut counts, |pc| lock(&self.outlet).pc(&pc, &rows))
                .ok();
            lock(&self.outlet).counts(counts);
        }
    }

    /// Gives whether it worked.
    fn drain(&self, guard: &Guard, Context { session, rows, .. }: &mut Context) -> bool {
        let mut counts = Counts::default();
        let drained = guard.drain(session, &mut counts, |pc| lock(&self.outlet).pc(&pc, rows));
        lock(&self.outlet).counts(counts);
        drained.inspect_err(|error| self.fail(guard, Counter::GetdataFailed, *error)).is_ok()
    }

    /// Two modules that had the same addresses in turn must not meet in one drain. So this waits for the guard,
    /// however long that takes: at an unload, and at the next load, when CUPTI gives up what the GPU still held.
    fn around_unload(&self, thread: &Thread, context: usize, is_unload: bool) {
        let guard = self.cupti.guard(thread);
        let mut contexts = lock(&self.contexts);
        let Some(context) = contexts.iter_mut().find(|known| known.session.context == context) else {
            return;
        };
        let is_due = std::mem::replace(&mut context.has_unloaded, is_unload) || is_unload;
        let has_drained = is_due && self.drain(&guard, context);
        count(&self.region.trace, Counter::ModuleUnloads, is_unload.into());
        count(&self.region.trace, Counter::ModuleUnloadDrains, (is_unload && has_drained).into());
    }

    /// On the timer. Gives whether it is to go on.
    pub fn tick(&self, thread: &Thread) -> bool {
        match &self.serialized {
            Some(serialized) if serialized.has_stood_down() => {
                let guard = self.cupti.guard(thread);
                lock(&self.subscriber)
                    .iter()
                    .for_each(|subscriber| _ = guard.hear_launches(subscriber, false));
                return false;
            }
            Some(_) => {}
            None => {
                let guard = self.cupti.guard(thread);
                lock(&self.contexts).iter_mut().for_each(|context| _ = self.drain(&guard, context));
            }
        }
        true
    }

    /// For each activity record.
    pub fn see(&self, activity: &Activity) {
        if let Some(serialized) = &self.serialized
            && activity.span == Some(SpanKind::Kernel)
            && activity.is_timed()
        {
            serialized.finished(activity);
        }
    }

    /// Disabling would synchronise the device, so this only waits for the samples that are on their way.
    pub fn at_exit(&self, thread: &Thread) {
        const ON_THEIR_WAY: std::time::Duration = std::time::Duration::from_millis(130);
        match &self.serialized {
            Some(serialized) => _ = serialized.stand_down(),
            None if self.region.trace.report.counters[Counter::CtxEnabled as usize].load(Relaxed) == 0 => {}
            None => {
                std::thread::sleep(ON_THEIR_WAY);
                self.tick(thread);
            }
        }
    }

    /// Frees the GPU's counters for the job's own profiler.
    pub fn give_way(&self, thread: &mut Thread) {
        self.serialized.as_ref().map(Serialized::stand_down);
        self.disable(thread, |_| true);
    }

    /// No callback does anything after this.
    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    /// CUPTI has room for one subscriber.
    pub fn unsubscribe(&self, thread: &Thread) {
        let guard = self.cupti.guard(thread);
        lock(&self.subscriber).take().into_iter().for_each(|subscriber| guard.unsubscribe(subscriber));
    }
}
