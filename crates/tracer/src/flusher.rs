//! The tracer's threads. A flush blocks for as long as a `cudaFree` waits behind a stuck kernel, so no
//! thread of the job ever waits for a forced one without a deadline.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::contain::{contained, lock};
use crate::cupti::{Flush, Thread};
use crate::tracer::Tracer;
use crate::{pc, sys};

/// Without it, CUPTI delivers only full buffers.
const FLUSH_EVERY: Duration = Duration::from_millis(400);
const DRAIN_EVERY: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(50);

pub static FLUSHER: Flusher =
    Flusher { state: Mutex::new(State { is_stopping: false, running: 0 }), changed: Condvar::new() };

struct State {
    is_stopping: bool,
    /// Threads that may still call CUPTI.
    running: u32,
}

pub struct Flusher {
    state: Mutex<State>,
    changed: Condvar,
}

impl Flusher {
    pub fn start(&'static self, tracer: &'static Tracer) -> std::io::Result<()> {
        let spawn = |name, work: fn(&Self, &Tracer, &mut Thread)| {
            sys::spawn(name, move || {
                contained((), || work(self, tracer, &mut Thread::at_entry()));
                lock(&self.state).running -= 1;
                self.changed.notify_all();
            })
        };
        let mut state = lock(&self.state);
        let threads = [
            ("gpuwhy-force", Self::force_on_request as fn(&Self, &Tracer, &mut Thread)),
            ("gpuwhy-flush", Self::flush_regularly),
            ("gpuwhy-pc", Self::drain_samples),
        ];
        for (name, work) in threads.into_iter().take(if pc::sampler().is_some() { 3 } else { 2 }) {
            spawn(name, work)?;
            state.running += 1;
        }
        Ok(())
    }

    /// Whether to go on.
    fn sleep(&self, duration: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.state), duration, |state| !state.is_stopping);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_stopping
    }

    fn flush_regularly(&self, tracer: &Tracer, thread: &mut Thread) {
        while self.sleep(POLL / 5) && !tracer.meet_devices(thread) {}
        while self.sleep(FLUSH_EVERY) {
            tracer.flush(thread, Flush::Plain);
        }
    }

    fn drain_samples(&self, tracer: &Tracer, thread: &mut Thread) {
        let Some(sampler) = pc::sampler() else { return };
        let mut is_needed = true;
        while self.sleep(DRAIN_EVERY) {
            is_needed = is_needed && sampler.tick(thread);
        }
        if tracer.is_tracing() { sampler.at_exit(thread) } else { sampler.give_way(thread) }
    }

    fn force_on_request(&self, tracer: &Tracer, thread: &mut Thread) {
        let region = tracer.region;
        while self.sleep(POLL) {
            let asked = region.flushes_asked.load(Relaxed);
            if asked != region.flushes_done.load(Relaxed) && tracer.flush(thread, Flush::Forced) {
                region.flushes_done.store(asked, Release);
            }
        }
        tracer.flush(thread, Flush::Forced);
    }

    /// Takes a last forced flush and ends the threads. Gives whether that was done in time.
    pub fn stop(&self, patience: Duration) -> bool {
        let mut state = lock(&self.state);
        state.is_stopping = true;
        self.changed.notify_all();
        let waited = self.changed.wait_timeout_while(state, patience, |state| state.running > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.running == 0
    }
}
