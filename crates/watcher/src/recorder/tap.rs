//! Drains one GPU process's rings, and times its waits.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuwhy_diagnose::ledger::Ledger;
use gpuwhy_recording::snapshot::{Activity, Cupti, Gap, Totals, WaitKind};
use gpuwhy_recording::{Call, Name, Span};
use gpuwhy_ring::nccl::Message;
use gpuwhy_ring::{Caller, FUNCTIONS, Form, Op, Record, flag, phase};

use super::builds::Builds;
use super::clock::Clock;
use super::memory::Memory;
use super::names::NameCache;
use super::nccl::{self, Nccl};
use super::phases::Phases;
use super::sites::Sites;
use super::trace::TraceTap;
use crate::millis;
use crate::ranks::{self, Launched};

pub struct Tap {
    memory: Memory,
    tails: Vec<u64>,
    functions: Vec<Name>,
    names: NameCache,
    pub sites: Sites,
    nccl: Nccl,
    pub builds: Builds,
    phases: Phases,
    pub trace: Option<TraceTap>,
    ledger: Ledger,
    has_ended: bool,
    dropped: u64,
    unnamed: u64,
    /// When the oldest unfinished collective was begun, on both clocks.
    unfinished: Option<(u64, Instant)>,
    /// Drained and not yet saved.
    calls: Vec<Call>,
    unsaved_since: Option<Instant>,
    pub spans: Vec<Span>,
    pub waits: Vec<OpenWait>,
    /// When it last finished a call that is progress, or began a wait.
    pub active_at: Instant,
}

/// Timed by the watcher's own clock, from when it was first seen.
pub struct OpenWait {
    /// The ring, and what tells this wait from the ring's others.
    key: (usize, u64, u64),
    pub since: Instant,
    pub call: Call,
    /// `None` for a poll, whose stack does not hold still, and for a callback, whose own frames lie further in.
    pub caller: Option<Caller>,
    /// For a call of NCCL's.
    nccl: Option<WaitKind>,
}

impl Tap {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            tails: Vec::new(),
            functions: FUNCTIONS.iter().map(|function| function.name.into()).collect(),
            names: NameCache::default(),
            sites: Sites::default(),
            nccl: Nccl::default(),
            builds: Builds::default(),
            unfinished: None,
            phases: Phases::default(),
            trace: None,
            spans: Vec::new(),
            ledger: Ledger::default(),
            has_ended: false,
            dropped: 0,
            unnamed: 0,
            calls: Vec::new(),
            unsaved_since: None,
            waits: Vec::new(),
            active_at: Instant::now(),
        }
    }

    pub fn rank(&self) -> Option<Launched> {
        ranks::from_values(
            self.memory.header().ranks.each_ref().map(|value| value.load(Relaxed).checked_sub(1)),
        )
    }

    pub fn unsaved(&self) -> usize {
        self.calls.len() + self.spans.len()
    }

    pub fn unsaved_for(&self) -> Duration {
        self.unsaved_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// When the oldest collective that is not known to have finished was seen.
    pub fn unfinished_since(&self) -> Option<Instant> {
        self.unfinished.map(|(_, since)| since)
    }

    /// Its rank in its largest communicator, and that one's size.
    pub fn nccl_rank(&self) -> Option<(u32, Option<u32>)> {
        self.ledger.nccl_rank()
    }

    /// The calls that are not yet saved, with what is known of their sites.
    pub fn take_calls(&mut self) -> Vec<Call> {
        self.calls.iter_mut().filter_map(|call| call.site.as_mut()).for_each(|site| self.sites.name(site));
        self.unsaved_since = None;
        std::mem::take(&mut self.calls)
    }

    pub fn has_fault(&self) -> bool {
        self.memory.header().first_fault.get().is_some()
    }

    /// A poll that has not failed for `stale` has been given up.
    pub fn drain(&mut self, clock: &Clock, stale: Duration, has_ended: bool) {
        let now = Instant::now();
        let (mut records, dropped_before) = (Vec::new(), self.dropped);
        for (index, ring) in self.memory.rings().enumerate() {
            self.tails.resize(self.tails.len().max(index + 1), 0);
            self.dropped = self
                .dropped
                .saturating_add(ring.drain(&mut self.tails[index], |record| records.push(record)));
        }
        if self.dropped > dropped_before {
            self.ledger.missed_records();
        }
        // After the records, so that their communicators are there.
        if self.nccl.follow(&self.memory, &mut self.names, clock, &mut self.ledger) {
            self.builds.doubt();
        }
        records.sort_by_key(|record| record.end);
        for record in &records {
            if record.function >= phase::TEXT {
                self.phases.take(record, clock.unix_ns(record.end), &mut self.spans);
            }
            if let Some(told) = Message::of(record) {
                let site = self.sites.get(&self.memory, &mut self.names, record.site());
                let mut call = Call { site, ..self.nccl.call(record, &told, clock) };
                self.ledger.collective(told.communicator, told.sequence, told.told, &mut call);
                self.calls.push(call);
                self.active_at = now;
            }
            let Some(call) = self.call(record, clock) else { continue };
            if let (Some(place), Some(trace)) = (self.ledger.record(&call), &mut self.trace) {
                trace.ties.launched(&call, place);
            }
            self.unnamed += u64::from(call.op.is_kernel_launch() && call.kernel.is_none());
            if call.op.is_progress() {
                self.active_at = now;
            }
            let may_replay = call.op == Op::GraphLaunch;
            self.calls.push(call);
            if may_replay {
                self.calls.extend(self.ledger.replayed());
            }
        }
        if let Some(trace) = &mut self.trace {
            trace.drain(clock, &mut self.ledger, &mut self.spans, has_ended);
        }
        if has_ended {
            self.has_ended = true;
            self.phases.end_all(clock.now_ns(), &mut self.spans);
        }
        self.time_waits(clock, stale, now);
        self.unsaved_since = self.unsaved_since.or((!self.calls.is_empty()).then_some(now));
        self.unfinished = self.ledger.unfinished_since_ns().map(|ns| {
            let age = Duration::from_nanos(clock.now_ns().saturating_sub(ns));
            self.unfinished
                .filter(|(known, _)| *known == ns)
                .unwrap_or((ns, now.checked_sub(age).unwrap_or(now)))
        });
    }

    fn time_waits(&mut self, clock: &Clock, stale: Duration, now: Instant) {
        let mut open = Vec::new();
        for (index, ring) in self.memory.rings().enumerate() {
            open.extend(ring.open_call().map(|call| (index, call.sequence, call.record, Some(call.caller))));
            open.extend(
                ring.failing_polls().filter(|run| run.b > 1).map(|run| (index, run.start, run, None)),
            );
        }
        let before = std::mem::take(&mut self.waits);
        for (ring, id, record, caller) in open {
            let Some(call) = self.call(&record, clock) else { continue };
            let is_run = caller.is_none();
            if is_run && u128::from(clock.now_ns().saturating_sub(call.end_ns())) > stale.as_nanos() {
                continue;
            }
            let key = (ring, id, if is_run { self.ledger.poll_renewed_ns(&call) } else { 0 });
            let since = before.iter().find(|wait| wait.key == key).map_or(now, |wait| wait.since);
            if is_run || call.op.is_progress() {
                self.active_at = self.active_at.max(since);
            }
            let caller = caller.filter(|_| call.op != Op::Callback);
            self.waits.push(OpenWait { key, since, call, caller, nccl: None });
        }
        for (index, ring) in self.memory.rings().enumerate() {
            let inside = ring.inside_nccl();
            let Some((function, kind)) = nccl::open_call(inside) else { continue };
            let key = (index, inside.sequence.into(), u64::MAX);
            let since = before.iter().find(|wait| wait.key == key).map_or(now, |wait| wait.since);
            let (tid, site) = (ring.owner(), self.sites.get(&self.memory, &mut self.names, inside.site));
            let call =
                Call { start_ns: clock.now_ns(), tid, function: function.into(), site, ..Call::default() };
            self.active_at = self.active_at.max(since);
            self.waits.push(OpenWait { key, since, call, caller: None, nccl: Some(kind) });
        }
        self.waits.sort_by_key(|wait| wait.since);
    }

    fn call(&mut self, record: &Record, clock: &Clock) -> Option<Call> {
        let start_ns = clock.unix_ns(record.start);
        Some(Call {
            start_ns,
            duration_ns: if record.end == 0 { 0 } else { clock.unix_ns(record.end).saturating_sub(start_ns) },
            tid: record.tid,
            op: record.function()?.op,
            function: self.functions.get(usize::from(record.function))?.clone(),
            result: record.result,
            kernel: self.names.get(self.memory.names(), record.name),
            stream: record.handle(),
            a: record.a,
            b: record.b,
            site: self.sites.get(&self.memory, &mut self.names, record.site()),
            message: None,
        })
    }

    /// No wait is counted from before `floor`.
    pub fn activity(&mut self, clock: &Clock, floor: Instant) -> Activity {
        let header = self.memory.header();
        let errors = [header.first_error.get(), header.first_fault.get()];
        let [first_error, fault] =
            errors.map(|record| self.call(&record?, clock).map(|call| self.ledger.failure(&call)));
        let lasting = self.waits.iter().map(|wait| (wait, millis(wait.since.max(floor).elapsed())));
        // A call that has only just been seen is no wait yet.
        let lasting: Vec<_> = lasting.filter(|(_, ms)| *ms >= 10).collect();
        let now_ns = clock.now_ns();
        let describe = |(wait, ms): &(&OpenWait, u64)| {
            let mut others = lasting.iter().filter(|(other, _)| other.call.tid == wait.call.tid);
            // A thread has one wait. Where NCCL only enqueues, a driver call that blocks it says more.
            let is_in_driver =
                others.clone().any(|(other, its_ms)| other.nccl.is_none() && its_ms * 2 >= *ms);
            match wait.nccl {
                Some(WaitKind::Collective) if is_in_driver => None,
                Some(kind) => Some(self.ledger.nccl_wait(&wait.call, kind, *ms, now_ns)),
                None if others
                    .any(|(other, _)| other.nccl.is_some_and(|kind| kind != WaitKind::Collective)) =>
                {
                    None
                }
                None => Some(self.ledger.wait(&wait.call, *ms)),
            }
        };
        let mut activity = Activity {
            waits: lasting.iter().filter_map(describe).collect(),
            last_launch: self.ledger.last_launch().cloned(),
            unfinished: if self.has_ended { self.ledger.unfinished() } else { Vec::new() },
            first_error,
            fault,
            cupti: self.cupti(),
            totals: self.totals(),
            phases: self.phases.open(),
            trace: self
                .trace
                .as_ref()
                .and_then(|trace| trace.report(self.waits.first().map(|wait| wait.since))),
            communicators: self.ledger.communicators(now_ns),
            builds: self.builds.get(self.memory.header().nccl_version.load(Relaxed)),
        };
        activity.each_site(|site| {
            self.sites.name(site);
            *site = site.brief();
        });
        activity
    }

    pub fn cupti(&self) -> Cupti {
        let flags = self.memory.header().flags.load(Relaxed);
        match flags {
            _ if flags & flag::CUPTI_STARTED != 0 => Cupti::Started,
            _ if flags & flag::CUPTI_UNSEEN != 0 => Cupti::Unknown,
            _ => Cupti::NeverStarted,
        }
    }

    pub fn totals(&self) -> Totals {
        let unrecorded = self.memory.header().unrecorded_calls.load(Relaxed);
        let mut totals = Totals {
            calls: unrecorded,
            dropped: self.dropped.saturating_add(unrecorded),
            unnamed_launches: self.unnamed,
            ..Totals::default()
        };
        for (function, calls) in self.memory.rings().flat_map(|ring| FUNCTIONS.iter().zip(ring.calls())) {
            let only_if = |counts| if counts { calls } else { 0 };
            let op = function.op;
            let (kernel_launches, graph_launches) =
                (only_if(op.is_kernel_launch()), only_if(op == Op::GraphLaunch));
            totals += Totals {
                calls,
                kernel_launches,
                graph_launches,
                polls: only_if(op.is_poll()),
                ..Totals::default()
            };
        }
        totals
    }

    /// The symbol of a function that the job called and the driver lacks.
    pub fn missing_function(&self) -> Option<String> {
        let form =
            Form::from_index(self.memory.header().missing_function.load(Relaxed).checked_sub(1)? as usize);
        let function = FUNCTIONS.get(usize::from(form.row))?;
        Some(format!("{}{}", function.symbol, if form.per_thread { function.per_thread } else { "" }))
    }

    pub fn gaps(&self) -> impl Iterator<Item = Gap> + use<> {
        let flags = self.memory.header().flags.load(Relaxed);
        let all = [
            (flag::NAMES_FULL, "some kernels' names", "a process has more than 8 MiB of them"),
            (
                flag::UNWRAPPED,
                "some driver calls or callbacks",
                "the job uses CUDA 14 or later, or over 128 callback functions",
            ),
            (
                flag::SITES_FULL,
                "some call sites",
                "a process has more than 131,071 frames or 4 MiB of names in them",
            ),
            (
                flag::UNKNOWN_PYTHON,
                "Python call sites",
                "only final releases of CPython 3.9 to 3.14 with the GIL are known",
            ),
            (
                flag::COMMUNICATORS_FULL,
                "some of NCCL's communicators",
                "a process has more than 512 at one time",
            ),
        ];
        let nccl = self.ledger.misses_nccl().then(|| {
            Gap::new("NCCL's collectives", "NCCL has loaded no profiler plugin")
                .fix("use NCCL 2.23 or later, and unset NCCL_PROFILER_PLUGIN unless it names a library")
        });
        all.into_iter()
            .filter(move |(bit, ..)| flags & bit != 0)
            .map(|(_, what, why)| Gap::new(what, why))
            .chain(nccl)
    }
}
