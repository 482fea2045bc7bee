//! Calls back periodically, one callback at a time, on a thread that exists only while something is registered.
//!
//! Callbacks run without the lock, so they may register and unregister. Each source has its own schedulers,
//! which is why a slow one delays no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::lock;

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(10 * 365 * 86_400);
/// A busy machine delays any thread by less than this.
const NOTICEABLE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Due,
    /// Out of turn, because the job has ended.
    Hurried,
}

type Callback = Box<dyn FnMut(Occasion) + Send>;

struct Task {
    id: TaskId,
    period: Duration,
    due: Instant,
    /// `None` while it runs.
    callback: Option<Callback>,
    is_hurried: bool,
    /// How many calls in a row outlasted the period.
    overruns: u32,
    took: Duration,
}

#[derive(Default)]
struct State {
    tasks: Vec<Task>,
    made: u64,
    thread: Option<ThreadId>,
    /// With its start and its period.
    running: Option<(TaskId, Instant, Duration)>,
    is_held: bool,
    is_stopped: bool,
    has_panicked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Health {
    /// How long the present call has lasted, if that is longer than its period.
    pub overdue: Option<Duration>,
    /// How long a callback takes that keeps outlasting its period, and that period.
    pub slow: Option<(Duration, Duration)>,
    pub has_panicked: bool,
}

#[derive(Clone, Default)]
pub struct Scheduler(Arc<(Mutex<State>, Condvar)>);

impl Scheduler {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.0)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.1.notify_all();
    }

    /// While it is held, no callback starts.
    pub fn hold(&self, is_held: bool) {
        self.change(|state| state.is_held = is_held);
    }

    /// The first call comes after `delay`. `None` once stopped, or if there can be no thread.
    pub fn register(
        &self,
        delay: Duration,
        period: Duration,
        callback: impl FnMut(Occasion) + Send + 'static,
    ) -> Option<TaskId> {
        let mut state = Some(self.state()).filter(|state| !state.is_stopped)?;
        if state.thread.is_none() {
            let scheduler = self.clone();
            let thread = thread::Builder::new().name("scheduler".into()).spawn(move || scheduler.run());
            state.thread = Some(thread.ok()?.thread().id());
        }
        state.made += 1;
        let id = TaskId(state.made);
        state.tasks.push(Task {
            id,
            period: period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD),
            due: Instant::now() + delay.min(LONGEST_PERIOD),
            callback: Some(Box::new(callback)),
            is_hurried: false,
            overruns: 0,
            took: Duration::ZERO,
        });
        self.0.1.notify_all();
        Some(id)
    }

    /// Outside a callback, it also waits for a running call of this task, until the scheduler is stopped.
    pub fn unregister(&self, id: TaskId) {
        self.change(|state| state.tasks.retain(|task| task.id != id));
        let must_wait = |state: &mut State| {
            state.running.is_some_and(|(running, ..)| running == id)
                && state.thread != Some(thread::current().id())
                && !state.is_stopped
        };
        drop(self.0.1.wait_while(self.state(), must_wait));
    }

    /// Makes every callback run once more, now.
    pub fn hurry(&self) {
        self.change(|state| state.tasks.iter_mut().for_each(|task| task.is_hurried = true));
    }

    /// No callback starts any more.
    pub fn stop(&self) {
        self.change(|state| {
            state.is_stopped = true;
            state.tasks.clear();
        });
    }

    /// Waits until no callback is running or hurried.
    pub fn settle(&self, deadline: Instant) {
        let is_busy =
            |state: &mut State| state.running.is_some() || state.tasks.iter().any(|task| task.is_hurried);
        let patience = deadline.saturating_duration_since(Instant::now());
        drop(self.0.1.wait_timeout_while(self.state(), patience, is_busy));
    }

    pub fn health(&self) -> Health {
        let state = self.state();
        Health {
            overdue: state
                .running
                .and_then(|(_, since, period)| Some(since.elapsed()).filter(|lasted| *lasted > period)),
            slow: state.tasks.iter().find(|task| task.overruns >= 2).map(|task| (task.took, task.period)),
            has_panicked: state.has_panicked,
        }
    }

    fn run(&self) {
        let mut state = self.state();
        loop {
            let (now, is_held) = (Instant::now(), state.is_held);
            let Some(task) = state.tasks.iter_mut().min_by_key(|task| (!task.is_hurried, task.due)) else {
                state.thread = None;
                return;
            };
            if is_held || (task.due > now && !task.is_hurried) {
                let patience = if is_held { LONGEST_PERIOD } else { task.due - now };
                state = self.0.1.wait_timeout(state, patience).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let occasion =
                if std::mem::take(&mut task.is_hurried) { Occasion::Hurried } else { Occasion::Due };
            let (id, period, mut callback) = (task.id, task.period, task.callback.take());
            state.running = Some((id, now, period));
            drop(state);

            let call = AssertUnwindSafe(|| callback.iter_mut().for_each(|callback| callback(occasion)));
            let has_panicked = catch_unwind(call).is_err();

            state = self.state();
            (state.running, state.has_panicked) = (None, state.has_panicked || has_panicked);
            state.tasks.retain(|task| !(has_panicked && task.id == id));
            if let Some(task) = state.tasks.iter_mut().find(|task| task.id == id) {
                (task.callback, task.took) = (callback, now.elapsed());
                task.overruns = if task.took > task.period.max(NOTICEABLE) { task.overruns + 1 } else { 0 };
                task.due = next_due(task.due, task.period, Instant::now());
            }
            self.0.1.notify_all();
        }
    }
}

/// Deadlines neither drift nor come in a burst after a delay.
fn next_due(due: Instant, period: Duration, now: Instant) -> Instant {
    match now.checked_duration_since(due) {
        Some(late) => now + period - Duration::from_nanos((late.as_nanos() % period.as_nanos()) as u64),
        None => due,
    }
}

#[cfg(test)]
mod tests;
