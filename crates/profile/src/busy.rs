//! How long each device had anything to do.

use std::collections::BTreeMap;

use gpuwhy_recording::Span;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Device {
    /// As the process numbers it.
    pub device: u32,
    /// The time in which at least one kernel, graph, copy or set ran.
    pub busy_ns: u64,
    /// From the start of the process's first work to the end of its last, on any device.
    pub span_ns: u64,
}

/// Work arrives in any order, so its intervals are held: 16 bytes each.
#[derive(Default)]
pub struct Busy(BTreeMap<u32, Vec<(u64, u64)>>);

impl Busy {
    pub fn add(&mut self, work: &Span) {
        self.0.entry(work.device).or_default().push((work.start_ns, work.end_ns()));
    }

    pub fn finish(self) -> Vec<Device> {
        let (mut first, mut last) = (u64::MAX, 0);
        let mut busy = Vec::new();
        for (device, mut intervals) in self.0 {
            intervals.sort_unstable_by_key(|(start, _)| *start);
            let (mut busy_ns, mut reached) = (0, 0);
            for (start, end) in intervals {
                busy_ns += end.saturating_sub(start.max(reached));
                (first, reached) = (first.min(start), reached.max(end));
            }
            last = last.max(reached);
            busy.push((device, busy_ns));
        }
        busy.into_iter().map(|(device, busy_ns)| Device { device, busy_ns, span_ns: last - first }).collect()
    }
}
