//! PC sampling: it follows the process's contexts and modules, and drains their samples.

mod bursts;
mod claim;
mod contexts;
pub mod nvperf;
mod outlet;
mod serialized;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpuwhy_ring::trace::{SamplingRegion, SpanKind, Tier, Trouble};

use crate::contain::lock;
use crate::cupti::callbacks::{Event, Listener, Subscriber};
use crate::cupti::records::Activity;
use crate::cupti::{Cupti, Guard, Thread};
use crate::sys::Driver;
use crate::tracer;
pub use contexts::refuse;
use contexts::{Contexts, explain, hash, note};
use serialized::Serialized;

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

pub struct Sampler {
    contexts: Contexts,
    /// `None` in the continuous tier.
    serialized: Option<Serialized>,
    /// It is taken only under the guard.
    subscriber: Mutex<Option<Subscriber>>,
    /// The process is exiting, or CUPTI is another profiler's.
    is_over: AtomicBool,
}

/// `None` in a forked child too.
pub fn sampler() -> Option<&'static Sampler> {
    SAMPLER.get().filter(|sampler| !sampler.is_over.load(Relaxed) && tracer::running().is_some())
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
        contexts: Contexts::new(cupti, functions, driver, region, tier, at_exit),
        serialized: (tier == Tier::Serialized).then(Serialized::new),
        subscriber: Mutex::default(),
        is_over: false.into(),
    });
    let subscribe = || {
        let mut subscriber = lock(&sampler.subscriber);
        let subscriber = subscriber.insert(guard.subscribe::<Sampler>(&sampler.contexts.functions)?);
        if tier == Tier::Serialized { guard.hear_launches(subscriber, true) } else { Ok(()) }
    };
    subscribe()
        .inspect_err(|_| sampler.is_over.store(true, Relaxed))
        .map_err(|error| explain(guard, error))?;
    report.tier.store(tier as u32, Relaxed);
    Ok(())
}

impl Listener for Sampler {
    fn on(event: Event<'_>) {
        let Some(sampler) = sampler() else { return };
        let (thread, contexts) = (&mut Thread::at_entry(), &sampler.contexts);
        match (event, &sampler.serialized) {
            (Event::ContextCreated(context), _) => contexts.enable(thread, context),
            (Event::ContextEnding(context), _) => contexts.disable(thread, |known| known == context),
            (Event::ModuleUnloading { cubin, .. }, Some(serialized)) => serialized.unloading(hash(cubin)),
            (Event::ModuleUnloading { context, .. }, None) => contexts.around_unload(thread, context, true),
            (Event::ModuleLoaded(context), None) => contexts.around_unload(thread, context, false),
            (Event::Launching { context, correlation, kernel }, Some(serialized)) => {
                serialized.launching(contexts, context, correlation, kernel);
            }
            (Event::Launched { context, correlation, has_failed }, Some(serialized)) => {
                serialized.launched(contexts, context, correlation, has_failed);
            }
            (Event::Graph, Some(serialized)) if serialized.stand_down() => contexts.note(Trouble::Graphs, ""),
            _ => {}
        }
    }

    fn cubin(cubin: &[u8]) -> u64 {
        let hash = hash(cubin);
        sampler().inspect(|sampler| lock(&sampler.contexts.outlet).cubin(hash, cubin));
        hash
    }
}

impl Sampler {
    /// On the timer. Gives whether it is to go on.
    pub fn tick(&self, thread: &Thread) -> bool {
        match &self.serialized {
            Some(serialized) if serialized.has_stood_down() => {
                let guard = self.contexts.cupti.guard(thread);
                lock(&self.subscriber)
                    .iter()
                    .for_each(|subscriber| _ = guard.hear_launches(subscriber, false));
                return false;
            }
            Some(_) => {}
            None => self.contexts.drain_all(thread),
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
            None if !self.contexts.has_had_any() => {}
            None => {
                std::thread::sleep(ON_THEIR_WAY);
                self.tick(thread);
            }
        }
    }

    /// Frees the GPU's counters for the job's own profiler.
    pub fn give_way(&self, thread: &mut Thread) {
        self.serialized.as_ref().map(Serialized::stand_down);
        self.contexts.disable(thread, |_| true);
    }

    /// No callback does anything after this.
    pub fn end(&self) {
        self.is_over.store(true, Relaxed);
    }

    /// CUPTI has room for one subscriber.
    pub fn unsubscribe(&self, thread: &Thread) {
        let guard = self.contexts.cupti.guard(thread);
        lock(&self.subscriber).take().into_iter().for_each(|subscriber| guard.unsubscribe(subscriber));
    }
}
