//! Drains one GPU process's rings, and times its waits.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuwhy_diagnose::ledger::Ledger;
use gpuwhy_recording::snapshot::{Activity, Cupti, Gap, Totals};
use gpuwhy_recording::{Call, Name, Span};
use gpuwhy_ring::{Caller, FUNCTIONS, Form, Op, Record, flag, phase};

use super::clock::Clock;
use super::memory::Memory;
use super::names::NameCache;
use super::phases::Phases;
use super::trace::TraceTap;
use crate::millis;
use crate::ranks::{self, Launched};

pub struct Tap {
    memory: Memory,
    tails: Vec<u64>,
    functions: Vec<Name>,
    kernels: NameCache,
    phases: Phases,
    pub trace: Option<TraceTap>,
    ledger: Ledger,
    dropped: u64,
    unnamed: u64,
    /// Drained and not yet saved.
    pub calls: Vec<Call>,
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
}

impl Tap {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            tails: Vec::new(),
            functions: FUNCTIONS.iter().map(|function| function.name.into()).collect(),
            kernels: NameCache::default(),
            phases: Phases::default(),
            trace: None,
            spans: Vec::new(),
            ledger: Ledger::default(),
            dropped: 0,
            unnamed: 0,
            calls: Vec::new(),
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

    /// When the oldest collective that is not known to have finished was seen.
    pub fn unfinished_since(&self) -> Option<Instant> {
        None
    }

    pub fn has_fault(&self) -> bool {
        self.memory.header().first_fault.get().is_some()
    }

    /// A poll that has not failed for `stale` has been given up.
    pub fn drain(&mut self, clock: &Clock, stale: Duration, has_ended: bool) {
        let now = Instant::now();
        let mut records = Vec::new();
        for (index, ring) in self.memory.rings().enumerate() {
            self.tails.resize(self.tails.len().max(index + 1), 0);
            self.dropped = self
                .dropped
                .saturating_add(ring.drain(&mut self.tails[index], |record| records.push(record)));
        }
        records.sort_by_key(|record| record.end);
        for record in &records {
            if record.function >= phase::TEXT {
                self.phases.take(record, clock.unix_ns(record.end), &mut self.spans);
            }
            let Some(call) = self.call(record, clock) else { continue };
            if let (Some(place), Some(trace)) = (self.ledger.record(&call), &mut self.trace) {
                trace.ties.launched(&call, place);
            }
            self.unnamed += u64::from(call.op.is_kernel_launch() && call.kernel.is_none());
            if call.op.is_progress() {
                self.active_at = now;
            }
            self.calls.push(call);
        }
        if let Some(trace) = &mut self.trace {
            trace.drain(clock, &mut self.ledger, &mut self.spans, has_ended);
        }
        if has_ended {
            self.phases.end_all(clock.now_ns(), &mut self.spans);
        }
        self.time_waits(clock, stale, now);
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
            self.waits.push(OpenWait { key, since, call, caller });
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
            kernel: self.kernels.get(self.memory.names(), record.name),
            stream: record.stream,
            a: record.a,
            b: record.b,
        })
    }

    /// No wait is counted from before `floor`.
    pub fn activity(&mut self, clock: &Clock, floor: Instant) -> Activity {
        let header = self.memory.header();
        let errors = [header.first_error.get(), header.first_fault.get()];
        let [first_error, fault] =
            errors.map(|record| self.call(&record?, clock).map(|call| self.ledger.failure(&call)));
        let lasting = self.waits.iter().map(|wait| (wait, millis(wait.since.max(floor).elapsed())));
        Activity {
            // A call that has only just been seen is no wait yet.
            waits: lasting
                .filter(|(_, ms)| *ms >= 10)
                .map(|(wait, ms)| self.ledger.wait(&wait.call, ms))
                .collect(),
            last_launch: self.ledger.last_launch().cloned(),
            first_error,
            fault,
            cupti: self.cupti(),
            totals: self.totals(),
            phases: self.phases.open(),
            trace: self
                .trace
                .as_ref()
                .and_then(|trace| trace.report(self.waits.first().map(|wait| wait.since))),
            communicators: Vec::new(),
            builds: Vec::new(),
        }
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
        ];
        all.into_iter().filter(move |(bit, ..)| flags & bit != 0).map(|(_, what, why)| Gap::new(what, why))
    }
}
