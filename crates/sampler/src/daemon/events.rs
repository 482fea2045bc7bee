//! Turns changes of the built-in metrics into events. A first value is no change, so old faults are none.

use std::collections::BTreeMap;

use gpuwhy_recording::snapshot::{NodeEvent, NodeEventKind as Kind};

use super::readings::{Entry, Readings};

const MOST_EVENTS: usize = 24;
/// Repeats within this time are one event.
const QUIET_MS: u64 = 60_000;

const RETRIES: [&str; 18] = [
    "pcie_replays",
    "nvlink_replays",
    "nvlink_crc_errors",
    "symbol_error",
    "port_rcv_errors",
    "link_error_recovery",
    "local_ack_timeout_err",
    "packet_seq_err",
    "rnr_nak_retry_err",
    "roce_adp_retrans",
    "pct_sct_timeouts",
    "pct_spt_timeouts",
    "pct_tct_timeouts",
    "pct_retry_srb_requests",
    "rh:sct_timeouts",
    "rh:spt_timeouts",
    "rh:nacks",
    "rh:connections_cancelled",
];

pub struct Events {
    pub list: Vec<NodeEvent>,
    /// How often each device has raised each Xid.
    pub xids: BTreeMap<(String, u64), u64>,
}

impl Events {
    pub fn new(list: Vec<NodeEvent>) -> Self {
        Self { list, xids: BTreeMap::new() }
    }

    /// Returns whether there is a new event.
    pub fn observe(&mut self, entry: &Entry) -> bool {
        let (series, change) = (&entry.series, entry.change());
        let (kind, count) = match series.metric.as_str() {
            "xid" => (Kind::Xid, 1.0),
            "link_up" | "nvlinks_up" if change < 0.0 => (Kind::LinkDown, -change),
            _ if change <= 0.0 => return false,
            "link_downed" => (Kind::LinkDown, change),
            "lost" => (Kind::GpuLost, change),
            "ecc_uncorrected" => (Kind::Ecc, change),
            "oom_kills" => (Kind::OomKill, change),
            metric if RETRIES.contains(&metric) => (Kind::Retries, change),
            _ => return false,
        };
        let (now, code) = (entry.last.unix_us / 1000, (kind == Kind::Xid).then_some(entry.last.value as u64));
        code.into_iter().for_each(|code| *self.xids.entry((series.device.clone(), code)).or_default() += 1);
        // The node counts the kills in the job's cgroup too, and is read just before it.
        if kind == Kind::OomKill && series.device == "cgroup" {
            self.list.retain(|event| {
                (event.kind, &*event.device) != (kind, "node") || event.first_unix_ms + 2000 < now
            });
        }
        let is_same = |event: &&mut NodeEvent| {
            (event.kind, event.code, &event.source, &event.device) == (kind, code, &series.source, &series.device)
                && (kind != Kind::Retries || event.metric == series.metric)
                // Each kill is its own, since one may be the job's and the next not.
                && kind != Kind::OomKill
                && now < event.last_unix_ms + QUIET_MS
        };
        if let Some(event) = self.list.iter_mut().rfind(is_same) {
            // A port's state and its counter tell of the same fall.
            event.count += if event.metric == series.metric { count as u64 } else { 0 };
            event.last_unix_ms = now;
            return false;
        }
        self.list.push(NodeEvent {
            kind,
            source: series.source.clone(),
            device: series.device.clone(),
            metric: series.metric.clone(),
            code,
            count: count as u64,
            first_unix_ms: now,
            last_unix_ms: now,
            ..NodeEvent::default()
        });
        if self.list.len() > MOST_EVENTS {
            let weight = |event: &NodeEvent| (event.kind != Kind::Retries, event.last_unix_ms);
            let least = (0..self.list.len()).min_by_key(|at| weight(&self.list[*at]));
            least.map(|at| self.list.remove(at));
        }
        // Retries can wait for the next tick.
        kind != Kind::Retries
    }

    /// Notes which links are up again, and which GPUs answer again.
    pub fn review(&mut self, readings: &Readings) {
        for event in &mut self.list {
            let entry = |metric| readings.entry(&event.source, &event.device, metric);
            let is_over = match (event.kind, entry("nvlinks_up")) {
                // A sampler that took over after the fall has never seen more links than are left.
                (Kind::LinkDown, Some(links)) => {
                    (links.least < links.most).then_some(links.last.value >= links.most)
                }
                (Kind::LinkDown, None) => entry("link_up").map(|up| up.last.value > 0.0),
                (Kind::GpuLost, _) => entry("lost").map(|lost| lost.last.value == 0.0),
                _ => None,
            };
            event.is_over = is_over.unwrap_or(event.is_over);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::{Reading, Value};

    /// What a new sampler makes of these counts of links that are up.
    fn after(inherited: Vec<NodeEvent>, counts: &[f64]) -> Vec<NodeEvent> {
        let (mut readings, mut events) = (Readings::default(), Events::new(inherited));
        for &count in counts {
            let value = Value("nvlinks_up".into(), "".into(), Reading::Gauge(count));
            events.observe(readings.take("nvml", "gpu0", 0, value, true).unwrap());
            events.review(&readings);
        }
        events.list
    }

    #[test]
    fn an_nvlink_is_back_only_when_it_has_been_seen_to_come_back() {
        assert!(after(vec![], &[18.0, 17.0, 18.0])[0].is_over);
        let fallen = after(vec![], &[18.0, 17.0]);
        assert!(!fallen[0].is_over);
        assert!(!after(fallen.clone(), &[17.0, 17.0])[0].is_over);
        assert!(after(fallen, &[17.0, 18.0])[0].is_over);
    }
}
