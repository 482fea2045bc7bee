//! Where records go: to the counters, to the watcher, and to the collector's phases.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use gpuwhy_ring::trace::{Counter, IN_GRAPH, KINDS, NEW_BUFFER, SpanKind, TraceRegion, row};
use gpuwhy_ring::{MAX_NAME_BYTES, Names, Record};

use crate::cupti::Cupti;
use crate::cupti::records::{Activity, MEMCPY2};
use crate::tally::Tally;

pub struct Sink {
    region: &'static TraceRegion,
    is_shared: bool,
    kernels: HashMap<Vec<u8>, u32>,
    others: HashMap<(u32, [u32; 3]), u32>,
    pub tally: Option<Tally>,
}

/// 0 once the region has no more room for names.
pub fn add_name(region: &TraceRegion, text: &[u8]) -> u32 {
    Names(&region.names).add(&region.names_used, &text[..text.len().min(MAX_NAME_BYTES)]).unwrap_or(0)
}

pub fn count(region: &TraceRegion, counter: Counter, more: u64) {
    region.report.counters[counter as usize].fetch_add(more, Relaxed);
}

impl Sink {
    pub fn new(region: &'static TraceRegion, is_shared: bool) -> Self {
        Self { region, is_shared, kernels: HashMap::new(), others: HashMap::new(), tally: None }
    }

    pub fn begin_buffer(&mut self, requested_at: u64) {
        if self.is_shared {
            self.region.ring.push(&Record { function: NEW_BUFFER, start: requested_at, ..Record::default() });
        }
    }

    pub fn end_buffer(&mut self, dropped: u64) {
        count(self.region, Counter::Buffers, 1);
        count(self.region, Counter::CuptiDropped, dropped);
    }

    pub fn take(&mut self, activity: &Activity, cupti: &Cupti) {
        let own = if activity.kind == MEMCPY2 {
            Some(row::MEMCPY)
        } else {
            KINDS.iter().position(|kind| kind.code == activity.kind)
        };
        for row in own.into_iter().chain((own == Some(row::CONCURRENT_KERNEL)).then_some(row::KERNEL)) {
            self.region.report.kinds[row].records.fetch_add(1, Relaxed);
        }
        if let Some(tally) = &mut self.tally {
            tally.take(activity);
        }
        let Some(span) = activity.span else { return };
        count(self.region, Counter::Graphs, (span == SpanKind::Graph).into());
        if !activity.is_timed() {
            count(self.region, Counter::Untimed, span.is_work().into());
        }
        // Work without times is passed on too, because it still stands for its launch.
        if self.is_shared && (activity.is_timed() || span.is_work()) {
            let record = Record {
                start: if activity.is_timed() { activity.start } else { 0 },
                end: activity.end,
                function: span as u8,
                result: activity.device as u16,
                name: self.name(activity, cupti),
                tid: activity.lane,
                stream: u64::from(activity.correlation) | if activity.in_graph { IN_GRAPH } else { 0 },
                a: activity.a,
                b: activity.b,
            };
            self.region.ring.push(&record);
        }
    }

    /// Only a name that found room is remembered, so the tables are bounded as the region is.
    fn name(&mut self, activity: &Activity, cupti: &Cupti) -> u32 {
        let key = (activity.kind, activity.details);
        let known =
            activity.name.map_or_else(|| self.others.get(&key), |name| self.kernels.get(name.to_bytes()));
        if let Some(known) = known {
            return *known;
        }
        let api = |domain| cupti.api_name(domain, activity.details[0]).map(|name| name.to_bytes().to_vec());
        let text = match activity.span {
            Some(SpanKind::Kernel) => activity.name.map(|name| name.to_bytes().to_vec()),
            Some(SpanKind::Driver) => api(1),
            Some(SpanKind::Runtime) => api(2),
            _ => activity.description().map(String::into_bytes),
        };
        let Some(text) = text else { return 0 };
        let name = add_name(self.region, &text);
        match activity.name {
            _ if name == 0 => count(self.region, Counter::Unnamed, 1),
            Some(_) => drop(self.kernels.insert(text, name)),
            None => drop(self.others.insert(key, name)),
        }
        name
    }
}
