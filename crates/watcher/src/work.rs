//! When a stalled job was last seen working. Work has pauses, so one sample of rest proves nothing.

use std::time::{Duration, Instant};

/// A job that was working is watched without a break for `--stall`, within these bounds, before it is called blocked.
const DOUBT: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];
/// However long they take, as a large job's rounds do.
const LEAST_SAMPLES: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Work {
    seen_at: Option<Instant>,
    sampled_at: Instant,
    /// The first of the samples since then, and their number.
    rest: Option<(Instant, u32)>,
}

impl Work {
    pub fn new(now: Instant) -> Self {
        Self { seen_at: None, sampled_at: now, rest: None }
    }

    pub fn sample(&mut self, now: Instant, is_busy: bool) {
        self.sampled_at = now;
        if is_busy {
            (self.seen_at, self.rest) = (Some(now), None);
        } else {
            self.rest.get_or_insert((now, 0)).1 += 1;
        }
    }

    /// It has been seen working, and has not been seen to rest for long enough to say that it has stopped.
    pub fn may_go_on(&self, stall: Duration) -> bool {
        let is_short = |(since, samples)| {
            samples < LEAST_SAMPLES || self.sampled_at - since < stall.clamp(DOUBT[0], DOUBT[1])
        };
        self.seen_at.is_some() && self.rest.is_none_or(is_short)
    }

    /// How long it has done no work, in a stall that began at `since`.
    pub fn idle_for(&self, now: Instant, since: Instant) -> Duration {
        now.saturating_duration_since(self.seen_at.map_or(since, |seen_at| seen_at.max(since)))
    }

    /// Under `--kill-after`, the last stretch before the limit is sampled without a break.
    pub fn wants_sample(
        &self,
        now: Instant,
        since: Instant,
        stall: Duration,
        limit: Option<Duration>,
    ) -> bool {
        let is_near = |limit: Duration| {
            now - self.sampled_at >= limit / 4
                || self.idle_for(now, since) + (limit / 2).min(DOUBT[1]) >= limit
        };
        (self.rest.is_some() && self.may_go_on(stall)) || limit.is_some_and(is_near)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a stall is ended under the default `--stall`, if it is within two hours.
    fn ended_at(limit: u64, works: impl Fn(u64) -> bool) -> Option<u64> {
        let (start, stall, limit) = (Instant::now(), Duration::from_secs(10), Duration::from_secs(limit));
        let mut work = Work::new(start);
        (10..7200).find(|second| {
            let now = start + Duration::from_secs(*second);
            if *second == 10 || work.wants_sample(now, start, stall, Some(limit)) {
                work.sample(now, works(*second));
            }
            !work.may_go_on(stall) && work.idle_for(now, start) >= limit
        })
    }

    #[test]
    fn work_with_pauses_is_never_ended_whatever_its_rhythm() {
        for (limit, period) in
            [18, 60, 600].into_iter().flat_map(|limit| (1..9).map(move |period| (limit, period)))
        {
            assert_eq!(ended_at(limit, |second| second % period == 0), None, "{limit} {period}");
        }
    }

    #[test]
    fn the_limit_counts_from_the_last_work_that_was_seen() {
        assert_eq!(ended_at(600, |_| false), Some(600));
        assert!((1450..=1600).contains(&ended_at(600, |second| second < 1000).unwrap()));
    }
}
