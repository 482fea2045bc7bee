//! The serialized tier. Sampling is on for the length of one launch, and its own thread drains it.
//!
//! No timer takes part: during a sampled launch, CUPTI's other sampling calls block.

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuwhy_ring::trace::{Counter, Trouble};

use super::bursts::{Bursts, Choice, Run, is_collective};
use super::contexts::{Contexts, hash};
use crate::contain::lock;
use crate::cupti::Thread;
use crate::cupti::records::Activity;
use crate::sys;

/// The samples of a longer kernel could overflow the GPU's buffer, which is not read while it runs.
const LONGEST_KERNEL: Duration = Duration::from_millis(400);

/// Beyond this many unloaded cubins, none is trusted.
const MOST_UNLOADED: usize = 1 << 16;

#[derive(Default)]
struct State {
    bursts: Bursts,
    /// The launch that is being sampled, and since when.
    open: Option<(u32, Duration)>,
    has_stood_down: bool,
}

pub struct Serialized {
    state: Mutex<State>,
    closed: Condvar,
    /// The cubins that have ever been unloaded.
    unloaded: Mutex<HashSet<u64>>,
    began: (Instant, u64),
}

impl Serialized {
    pub fn new() -> Self {
        Self {
            state: Mutex::default(),
            closed: Condvar::new(),
            unloaded: Mutex::default(),
            began: (Instant::now(), sys::ticks()),
        }
    }

    /// A launch in another thread would be serialised too, unchosen.
    fn between_launches(&self) -> MutexGuard<'_, State> {
        self.closed
            .wait_while(lock(&self.state), |state| state.open.is_some())
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives whether it had not yet.
    pub fn stand_down(&self) -> bool {
        !std::mem::replace(&mut self.between_launches().has_stood_down, true)
    }

    pub fn has_stood_down(&self) -> bool {
        let state = lock(&self.state);
        state.has_stood_down && state.open.is_none()
    }

    pub fn launching(&self, contexts: &Contexts, context: usize, correlation: u32, symbol: &CStr) {
        let (name, kernel) = (symbol.to_bytes(), hash(symbol.to_bytes()));
        let mut state = self.between_launches();
        if state.has_stood_down {
            return;
        }
        let now = self.began.0.elapsed();
        if state.bursts.is_new(kernel) && is_collective(name) {
            state.has_stood_down = true;
            return contexts.note(Trouble::Collectives, &String::from_utf8_lossy(name));
        }
        match state.bursts.launching(kernel, correlation, now) {
            Choice::Pass => {}
            Choice::HoldBack => contexts.count(Counter::LaunchesHeldBack),
            Choice::GiveUp => {
                state.has_stood_down = true;
                contexts.note(Trouble::SideBySide, "");
            }
            Choice::Sample { begins_burst } => {
                state.open = Some((correlation, now));
                drop(state);
                match contexts.start(&Thread::at_entry(), context) {
                    Some(true) if begins_burst => contexts.count(Counter::Bursts),
                    Some(true) => {}
                    started => self.close(started.is_none()),
                }
            }
        }
    }

    pub fn launched(&self, contexts: &Contexts, context: usize, correlation: u32, has_failed: bool) {
        let mut state = lock(&self.state);
        if has_failed {
            state.bursts.failed(correlation);
        }
        let Some((_, since)) = state.open.filter(|(open, _)| *open == correlation) else { return };
        drop(state);
        let worked =
            contexts.stop(&Thread::at_entry(), context, correlation, |cubin| self.may_be_stale(cubin));
        let now = self.began.0.elapsed();
        lock(&self.state).bursts.sampled(now - since, now);
        self.close(worked);
    }

    /// Each sampled launch is drained before it returns, so an unload has nothing to drain.
    pub fn unloading(&self, cubin: u64) {
        let mut unloaded = lock(&self.unloaded);
        if unloaded.len() < MOST_UNLOADED {
            unloaded.insert(cubin);
        }
    }

    /// In this tier CUPTI may go on giving an address to the cubin that had it before an unload.
    fn may_be_stale(&self, cubin: u64) -> bool {
        let unloaded = lock(&self.unloaded);
        unloaded.len() == MOST_UNLOADED || unloaded.contains(&cubin)
    }

    fn close(&self, goes_on: bool) {
        let mut state = lock(&self.state);
        state.open = None;
        state.has_stood_down |= !goes_on;
        self.closed.notify_all();
    }

    /// From the buffer callback, for a kernel with times.
    pub fn finished(&self, kernel: &Activity) {
        let ticks_per_second =
            sys::ticks().wrapping_sub(self.began.1) as f64 / self.began.0.elapsed().as_secs_f64();
        let is_brief = (kernel.end - kernel.start) as f64 <= LONGEST_KERNEL.as_secs_f64() * ticks_per_second;
        let run = Run {
            kernel: hash(kernel.name.unwrap_or_default().to_bytes()),
            correlation: kernel.correlation,
            lane: (kernel.device, kernel.lane),
            start: kernel.start,
            end: kernel.end,
        };
        lock(&self.state).bursts.finished(run, is_brief);
    }
}
