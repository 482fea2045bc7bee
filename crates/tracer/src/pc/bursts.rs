//! Chooses the launches that the serialized tier samples. It knows neither CUPTI nor a clock.
//!
//! A sampled launch waits for all earlier kernels, and then for its own. Nothing can end that wait. So a launch is
//! sampled only while every unfinished kernel, its own included, has been seen to finish soon and alone.

use std::collections::HashMap;
use std::time::Duration;

/// A burst ends when its launches have taken this long. The first also waits for the queue, which does not count.
const BURST: Duration = Duration::from_millis(50);
/// At most one part in this many of the job's time is spent in sampled launches.
const DUTY: u32 = 25;
const MOST_TRACKED: usize = 1 << 17;
const MOST_STREAMS: usize = 64;
/// Parts of the names of kernels that wait for other processes, in lower case.
const COLLECTIVES: [&str; 8] = [
    "nccl",
    "nvshmem",
    "allreduce",
    "all_reduce",
    "cross_device_reduce",
    "deep_ep",
    "symmetric_memory",
    "multimem",
];

/// A kernel's run, as CUPTI has recorded it.
#[derive(Clone, Copy)]
pub struct Run {
    pub kernel: u64,
    pub correlation: u32,
    /// The device and the stream.
    pub lane: (u32, u32),
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Pass,
    /// A burst is due, but this launch cannot be in it.
    HoldBack,
    Sample {
        begins_burst: bool,
    },
    /// There are too many launches to keep track of.
    GiveUp,
}

#[derive(Default)]
pub struct Bursts {
    /// Whether each kernel that has ever finished has always done so soon and alone.
    is_proven: HashMap<u64, bool>,
    /// The unfinished launches of other kernels, each with its kernel.
    unproven: HashMap<u32, u64>,
    /// The latest run in each stream.
    latest: Vec<Run>,
    /// In a burst, how long its first launch took, and how long all have.
    spent: Option<(Duration, Duration)>,
    rests_until: Duration,
}

pub fn is_collective(kernel: &[u8]) -> bool {
    let name = String::from_utf8_lossy(kernel).to_ascii_lowercase();
    COLLECTIVES.iter().any(|part| name.contains(part))
}

impl Bursts {
    pub fn is_new(&self, kernel: u64) -> bool {
        !self.is_proven.contains_key(&kernel)
    }

    pub fn launching(&mut self, kernel: u64, correlation: u32, now: Duration) -> Choice {
        if self.is_proven.get(&kernel) != Some(&true) {
            self.unproven.insert(correlation, kernel);
        }
        match self.unproven.len() {
            many if many.max(self.is_proven.len()) > MOST_TRACKED => Choice::GiveUp,
            _ if now < self.rests_until => Choice::Pass,
            0 => Choice::Sample { begins_burst: self.spent.is_none() },
            _ => Choice::HoldBack,
        }
    }

    pub fn failed(&mut self, correlation: u32) {
        self.unproven.remove(&correlation);
    }

    /// A sampled launch has returned.
    pub fn sampled(&mut self, took: Duration, now: Duration) {
        let (first, all) = self.spent.map_or((took, took), |(first, all)| (first, all + took));
        // A long kernel is a burst by itself.
        let is_over = all - first >= BURST || all >= 10 * BURST;
        self.spent = (!is_over).then_some((first, all));
        if is_over {
            self.rests_until = now + all * (DUTY - 1);
        }
    }

    /// Runs come in the order of their launches. `is_brief` if the GPU's buffer can hold its samples.
    pub fn finished(&mut self, mut run: Run, is_brief: bool) {
        // While modules come and go, a record can have the name of an earlier kernel.
        run.kernel = self.unproven.remove(&run.correlation).unwrap_or(run.kernel);
        self.latest.retain(|earlier| earlier.lane != run.lane && earlier.end > run.start);
        // A kernel that ended after a later one began may have been waiting for it.
        self.is_proven.extend(self.latest.iter().map(|earlier| (earlier.kernel, false)));
        *self.is_proven.entry(run.kernel).or_insert(true) &= is_brief && self.latest.is_empty();
        self.latest.truncate(MOST_STREAMS);
        self.latest.insert(0, run);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const FIRST: Choice = Choice::Sample { begins_burst: true };

    fn run(kernel: u64, correlation: u32, stream: u32, start: u64, end: u64) -> Run {
        Run { kernel, correlation, lane: (0, stream), start, end }
    }

    #[test]
    fn nothing_is_sampled_while_an_unproven_kernel_may_be_running() {
        let mut bursts = Bursts::default();
        assert_eq!(bursts.launching(7, 1, MS), Choice::HoldBack);
        bursts.finished(run(7, 1, 1, 10, 20), true);
        assert_eq!(bursts.launching(7, 2, MS), FIRST);
        assert_eq!(bursts.launching(8, 3, MS), Choice::HoldBack);
        assert_eq!(bursts.launching(7, 4, MS), Choice::HoldBack, "kernel 8 may never end");
        bursts.failed(3);
        assert_eq!(bursts.launching(7, 5, MS), FIRST);
    }

    #[test]
    fn kernels_that_ran_side_by_side_or_for_long_are_never_sampled() {
        let mut bursts = Bursts::default();
        let runs = [run(1, 1, 1, 10, 50), run(2, 2, 2, 20, 30), run(3, 3, 2, 60, 70), run(4, 4, 2, 69, 80)];
        runs.into_iter().for_each(|run| bursts.finished(run, true));
        bursts.finished(run(5, 5, 1, 90, 9000), false);
        bursts.finished(run(1, 6, 1, 9001, 9002), true);
        let choices = [1, 2, 3, 4, 5].map(|kernel| {
            let choice = bursts.launching(kernel, 9, MS);
            bursts.failed(9);
            choice == FIRST
        });
        assert_eq!(choices, [false, false, true, true, false]);
    }

    #[test]
    fn sampled_launches_stay_under_the_cap_however_long_they_take() {
        for (queue, each) in [(0, 1), (70, 1), (0, 400), (3000, 2)] {
            let mut bursts = Bursts::default();
            bursts.finished(run(7, 0, 1, 0, 1), true);
            let (mut now, mut spent, mut count) = (Duration::ZERO, Duration::ZERO, 0);
            while count < 20 {
                if let Choice::Sample { begins_burst } = bursts.launching(7, 1, now) {
                    assert!(!begins_burst || spent * DUTY <= now, "{spent:?} of {now:?}");
                    let took = MS * (each + if begins_burst { queue } else { 0 });
                    (now, spent, count) = (now + took, spent + took, count + u32::from(begins_burst));
                    bursts.sampled(took, now);
                }
                now += MS;
            }
            assert!(spent * 2 * DUTY > now, "it rests for too long");
        }
    }

    #[test]
    fn collectives_are_known_by_name() {
        assert!(is_collective(
            b"_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE"
        ));
        assert!(is_collective(b"_ZN4vllm26cross_device_reduce_1stageI6__halfLi2EEEvPNS_8RankDataE"));
        assert!(!is_collective(b"_ZN2at6native13reduce_kernelILi512ELi1EEEvT1_"));
    }
}
