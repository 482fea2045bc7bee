//! How long each device had anything to do.

use std::collections::BTreeMap;

use gpuwhy_recording::Span;
use serde::Serialize;

const PARTS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Device {
    /// As the process numbers it.
    pub device: u32,
    /// The time in which at least one kernel, graph, copy or set ran.
    pub busy_ns: u64,
    /// From the start of the process's first work to the end of its last, on any device.
    pub span_ns: u64,
    /// The busy time in each twentieth of the span, which tells a slow start from a starved GPU.
    pub parts_ns: [u64; PARTS],
}

/// Work arrives in any order, so its intervals are held: 16 bytes each.
#[derive(Default)]
pub struct Busy(BTreeMap<u32, Vec<(u64, u64)>>);

impl Busy {
    pub fn add(&mut self, work: &Span) {
        self.0.entry(work.device).or_default().push((work.start_ns, work.end_ns()));
    }

    pub fn finish(self) -> Vec<Device> {
        let intervals = self.0.values().flatten();
        let (first, last) =
            intervals.fold((u64::MAX, 0), |(first, last), (start, end)| (first.min(*start), last.max(*end)));
        let measure = |(device, mut intervals): (u32, Vec<(u64, u64)>)| {
            let span_ns = last - first;
            let ends: [u64; PARTS] = std::array::from_fn(|part| {
                first + (u128::from(span_ns) * (part as u128 + 1) / PARTS as u128) as u64
            });
            intervals.sort_unstable_by_key(|(start, _)| *start);
            let (mut parts_ns, mut part, mut reached) = ([0; PARTS], 0, 0);
            for (start, end) in intervals {
                reached = reached.max(start);
                while reached < end {
                    while ends[part] <= reached {
                        part += 1;
                    }
                    let until = end.min(ends[part]);
                    parts_ns[part] += until - reached;
                    reached = until;
                }
            }
            Device { device, busy_ns: parts_ns.iter().sum(), span_ns, parts_ns }
        };
        self.0.into_iter().map(measure).collect()
    }
}

impl Device {
    /// The busy share of each part.
    pub fn shares(&self) -> [f64; PARTS] {
        self.parts_ns.map(|ns| (ns as f64 * PARTS as f64 / self.span_ns.max(1) as f64).min(1.0))
    }
}
