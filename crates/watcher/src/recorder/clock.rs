//! Turns the processor's ticks into time. The job reads ticks because that is three times as fast as a clock.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gpuwhy_ring::ticks;

/// A line from ticks to Unix time that never jumps, so calls keep their order. It is steered to stay true.
pub struct Clock {
    first: (u64, Instant),
    first_unix_ns: u64,
    ticks: u64,
    ns: u64,
    ns_per_tick: f64,
}

/// Being preempted between the two readings would skew them, so the tightest of a few pairs is taken.
fn now() -> (u64, Instant) {
    let readings = [(); 3].map(|()| (ticks(), Instant::now(), ticks()));
    let [first, rest @ ..] = readings.map(|(before, time, after)| (after.wrapping_sub(before), before, time));
    let (_, ticks, time) = rest.into_iter().fold(first, Ord::min);
    (ticks, time)
}

impl Clock {
    pub fn new() -> Self {
        let first = now();
        let ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let mut clock = Self { first, first_unix_ns: ns, ticks: first.0, ns, ns_per_tick: 0.0 };
        std::thread::sleep(Duration::from_micros(200));
        clock.steer();
        clock
    }

    pub fn steer(&mut self) {
        let (ticks, time) = now();
        let elapsed = (time - self.first.1).as_nanos() as u64;
        let (truth, ours) = (self.first_unix_ns + elapsed, self.unix_ns(ticks));
        let rate = elapsed as f64 / ticks.wrapping_sub(self.first.0).max(1) as f64;
        let error = truth.wrapping_sub(ours) as i64 as f64;
        (self.ticks, self.ns, self.ns_per_tick) = if self.ns_per_tick > 0.0 && error.abs() < 1e7 {
            (ticks, ours, rate * (1.0 + error / 1e9))
        } else if self.ns_per_tick > 0.0 {
            // The counter has jumped, as after a suspend or a migration: start again at the old rate.
            (self.first, self.first_unix_ns) = ((ticks, time), truth);
            (ticks, truth, self.ns_per_tick)
        } else {
            (ticks, truth, rate)
        };
    }

    pub fn unix_ns(&self, ticks: u64) -> u64 {
        self.ns.wrapping_add_signed((ticks.wrapping_sub(self.ticks) as i64 as f64 * self.ns_per_tick) as i64)
    }

    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        (ticks as f64 * self.ns_per_tick).round() as u64
    }

    pub fn now_ns(&self) -> u64 {
        self.unix_ns(ticks())
    }
}
