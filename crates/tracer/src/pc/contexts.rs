//! The contexts that are sampled, and the draining of their samples, in either tier.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, Once};

use gpuwhy_ring::trace::{Counter, Pc, SamplingRegion, SamplingReport, Tier, TraceRegion, Trouble};

use super::claim;
use super::outlet::{Outlet, Rows};
use crate::contain::lock;
use crate::cupti::sampling::{Counts, Session};
use crate::cupti::{Cupti, Error, Guard, SamplingFunctions, Thread};
use crate::sink::{add_name, count};
use crate::sys::{self, Driver};

pub struct Contexts {
    pub cupti: &'static Cupti,
    pub functions: SamplingFunctions,
    driver: Driver,
    region: &'static SamplingRegion,
    tier: Tier,
    /// It is taken only under the guard.
    contexts: Mutex<Vec<Context>>,
    pub outlet: Mutex<Outlet>,
    at_exit: extern "C" fn(),
}

struct Context {
    session: Session,
    rows: Rows,
    /// A module has been unloaded and none loaded since, so the next may take its addresses.
    has_unloaded: bool,
    _claim: claim::Claim,
}

pub fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

/// The first text of each kind stands.
pub fn note(region: &TraceRegion, trouble: Trouble, text: &str) {
    let slot = &region.report.sampling.troubles[trouble as usize];
    if slot.load(Relaxed) == 0 {
        slot.store(add_name(region, text.as_bytes()), Release);
    }
}

pub fn refuse(region: &TraceRegion, (trouble, text): (Trouble, String)) {
    note(region, trouble, &text);
    count(region, Counter::TierRefused, 1);
}

pub fn explain(guard: &Guard, error: Error) -> (Trouble, String) {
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

impl Contexts {
    pub fn new(
        cupti: &'static Cupti,
        functions: SamplingFunctions,
        driver: Driver,
        region: &'static SamplingRegion,
        tier: Tier,
        at_exit: extern "C" fn(),
    ) -> Self {
        let (contexts, outlet) = (Mutex::default(), Outlet::new(region).into());
        Self { cupti, functions, driver, region, tier, contexts, outlet, at_exit }
    }

    pub fn has_had_any(&self) -> bool {
        self.region.trace.report.counters[Counter::CtxEnabled as usize].load(Relaxed) > 0
    }

    fn report(&self) -> &SamplingReport {
        &self.region.trace.report.sampling
    }

    pub fn count(&self, counter: Counter) {
        count(&self.region.trace, counter, 1);
    }

    pub fn note(&self, trouble: Trouble, text: &str) {
        note(&self.region.trace, trouble, text);
    }

    fn fail(&self, guard: &Guard, counter: Counter, error: Error) {
        let (trouble, text) = explain(guard, error);
        self.note(trouble, &text);
        self.count(counter);
    }

    pub fn enable(&'static self, thread: &mut Thread, context: usize) {
        static AT_EXIT: Once = Once::new();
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
        match guard.configure(&mut session, self.tier).map_err(refuse) {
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

    pub fn disable(&self, thread: &mut Thread, is_chosen: impl Fn(usize) -> bool) {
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
    pub fn around_unload(&self, thread: &Thread, context: usize, is_unload: bool) {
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

    pub fn drain_all(&self, thread: &Thread) {
        let guard = self.cupti.guard(thread);
        lock(&self.contexts).iter_mut().for_each(|context| _ = self.drain(&guard, context));
    }

    /// Whether it worked; `None` if the context is not sampled.
    pub fn start(&self, thread: &Thread, context: usize) -> Option<bool> {
        let guard = self.cupti.guard(thread);
        let contexts = lock(&self.contexts);
        let started = guard.start(&contexts.iter().find(|known| known.session.context == context)?.session);
        match started {
            Ok(()) => self.report().is_serializing.store(1, Relaxed),
            Err(error) => self.fail(&guard, Counter::StartFailed, error),
        }
        Some(started.is_ok())
    }

    /// Stops and drains. Gives whether both worked.
    pub fn stop(
        &self,
        thread: &Thread,
        context: usize,
        correlation: u32,
        may_be_stale: impl Fn(u64) -> bool,
    ) -> bool {
        let guard = self.cupti.guard(thread);
        let mut contexts = lock(&self.contexts);
        self.report().is_serializing.store(0, Relaxed);
        self.count(Counter::LaunchesSampled);
        let Some(context) = contexts.iter_mut().find(|known| known.session.context == context) else {
            return true;
        };
        let stopped =
            guard.stop(&context.session).inspect_err(|error| self.fail(&guard, Counter::StopFailed, *error));
        let (mut counts, mut pcs) = (Counts::default(), Vec::new());
        let drained = guard.drain(&mut context.session, &mut counts, |pc| {
            pcs.extend(lock(&self.outlet).parts(&pc, &context.rows))
        });
        let mut outlet = lock(&self.outlet);
        if pcs.iter().any(|pc| may_be_stale(pc.cubin)) {
            counts.unattributed +=
                pcs.drain(..).flat_map(|pc| pc.stalls).map(|(_, count)| u64::from(count)).sum::<u64>();
            self.note(Trouble::Reloaded, "");
        }
        for pc in pcs {
            // Before CUPTI 12.4, samples have no correlation id.
            outlet.send(Pc {
                correlation: if pc.correlation == 0 { correlation } else { pc.correlation },
                ..pc
            });
        }
        outlet.counts(counts);
        drained.inspect_err(|error| self.fail(&guard, Counter::GetdataFailed, *error)).and(stopped).is_ok()
    }
}
