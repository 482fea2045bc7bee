//! The one phase that a call belongs to most closely, by the rule in `attribution`.

use foldhash::HashMap;
use gpuwhy_recording::Origin;

use super::timeline::Timeline;
use crate::survey::Phase;

/// Of some phases, the one that began last and is still open. They count from 1.
#[derive(Default)]
struct Latest {
    timeline: Timeline,
    /// Ends and numbers, in the order of beginning. Only the last is sure to be open.
    begun: Vec<(u64, u32)>,
}

impl Latest {
    fn end_until(&mut self, until_ns: u64) {
        while let Some((ns, _)) = self.begun.pop_if(|(end, _)| *end <= until_ns) {
            while self.begun.pop_if(|(end, _)| *end <= ns).is_some() {}
            self.timeline.set(ns, self.begun.last().map_or(0, |(_, number)| *number));
        }
    }

    fn begin(&mut self, number: u32, phase: &Phase) {
        self.end_until(phase.start_ns);
        self.begun.push((phase.end_ns, number));
        self.timeline.set(phase.start_ns, number);
    }
}

/// For one process.
#[derive(Default)]
pub struct Innermost {
    threads: HashMap<u32, Latest>,
    process: Latest,
}

impl Innermost {
    /// The phases come in a survey's order.
    pub fn new(phases: &[Phase]) -> Self {
        let mut all = Self::default();
        for (number, phase) in (1..).zip(phases) {
            all.threads.entry(phase.tid).or_default().begin(number, phase);
            all.process.begin(number, phase);
        }
        all.threads.values_mut().chain([&mut all.process]).for_each(|latest| latest.end_until(u64::MAX));
        all
    }

    /// An index into the phases.
    pub fn at(&mut self, call: Origin) -> Option<usize> {
        let own = self.threads.get_mut(&call.tid).map_or(0, |thread| thread.timeline.at(call.ns));
        let number = if own > 0 { own } else { self.process.timeline.at(call.ns) };
        (number as usize).checked_sub(1)
    }
}
