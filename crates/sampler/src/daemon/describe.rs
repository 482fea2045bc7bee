//! What the sampler knows of its node at present, for verdicts.

use gpuwhy_recording::snapshot::{Node, NodeGpu, SourceStatus};

use super::Daemon;
use super::usage::Tracked;

const THROTTLES: [&str; 4] = ["thermal", "power_brake", "hardware", "power_cap"];
/// An older value says nothing about the present.
const FRESH_MS: u64 = 15_000;

impl Daemon {
    pub(super) fn describe(&mut self, now_unix_ms: u64) -> Node {
        self.events.review(&self.readings);
        for event in &mut self.events.list {
            event.usage = self.job.usage_of_event(event, &self.readings);
        }
        let cgroup = |metric| self.readings.entry("host", "cgroup", metric);
        let throttled =
            cgroup("cpu_throttled_periods").zip(cgroup("cpu_periods").filter(|all| all.change() > 0.0));
        let gpus = self.job.devices.iter().filter(|tracked| tracked.device.is_gpu);
        let mut gpus: Vec<NodeGpu> = gpus.map(|tracked| self.gpu(tracked, now_unix_ms)).collect();
        gpus.sort_by_key(|gpu| (gpu.source.clone(), gpu.device.len(), gpu.device.clone()));
        Node {
            host: crate::host_name(),
            started_unix_ms: self.since_unix_ms,
            updated_unix_ms: now_unix_ms,
            alone: self.job.is_absent(),
            gpus,
            events: self.events.list.clone(),
            sources: self.sources().into_iter().cloned().collect(),
            cpu_throttled: throttled.map(|(some, all)| (some.change() / all.change()).min(1.0)),
            memory_limit: cgroup("memory_limit").map(|limit| limit.last.value as u64),
        }
    }

    /// A source that runs several times is as well as its worst run.
    pub(super) fn sources(&self) -> Vec<&SourceStatus> {
        let mut sources: Vec<&SourceStatus> = Vec::new();
        for status in self.slots.iter().filter(|slot| !slot.is_absent).map(|slot| &slot.status) {
            match sources.iter_mut().find(|known| known.name == status.name) {
                Some(known) if known.trouble.is_none() && status.trouble.is_some() => *known = status,
                Some(_) => {}
                None => sources.push(status),
            }
        }
        sources
    }

    fn gpu(&self, tracked: &Tracked, now_unix_ms: u64) -> NodeGpu {
        // An Intel GPU of several tiles has some of its metrics only for each tile.
        let (name, tile) = (&tracked.device.name, format!("{}.0", tracked.device.name));
        let last = |metric: &str| {
            [name, &tile]
                .iter()
                .find_map(|device| Some(self.readings.entry(&tracked.source, device, metric)?.last))
        };
        let fresh = |metric: &str| {
            last(metric).filter(|last| last.unix_us / 1000 + FRESH_MS >= now_unix_ms).map(|last| last.value)
        };
        let is_on = |reason: &&str| fresh(&format!("throttled_{reason}")).is_some_and(|flag| flag > 0.0);
        NodeGpu {
            source: tracked.source.clone(),
            device: name.clone(),
            model: tracked.device.model.clone(),
            usage: self.job.usage(tracked, &self.readings),
            pids: tracked.pids.clone(),
            uuid: tracked.device.cuda.as_ref().map(|(_, uuid)| uuid.clone()),
            other_processes: tracked.other_processes(),
            processes: tracked.users.len(),
            memory_used: fresh("memory_used"),
            memory_total: last("memory_total").map(|last| last.value),
            utilization: fresh("utilization"),
            power: fresh("power"),
            power_limit: last("power_limit").map(|last| last.value),
            clock: fresh("clock"),
            clock_max: last("clock_max").map(|last| last.value),
            temperature: fresh("temperature"),
            throttled: THROTTLES.into_iter().filter(is_on).map(String::from).collect(),
        }
    }
}
