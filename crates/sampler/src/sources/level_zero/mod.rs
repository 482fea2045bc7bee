//! Intel's GPUs, through Level Zero's Sysman. `gpu0.1` is a tile of `gpu0`, and `gpu0:port1` a fabric port.

#[allow(unsafe_code)]
mod sysman;

use crate::source::{Batch, Context, Count, Device, Outcome, Report, Unfit};
use sysman::*;

/// Reads one part of a GPU.
type Read = Box<dyn FnMut(&mut Batch) + Send>;
/// The device under which a part is reported, the metric that it stands for, and its reader.
type Part = (String, &'static str, Read);

const POWER_CAP: u32 = 1 | 1 << 1 | 1 << 2 | 1 << 9;
const THERMAL: u32 = 1 << 3 | 1 << 8;
const POWER_SUPPLY: u32 = 1 << 4;

pub fn initialize(context: &Context) -> Outcome {
    let (sysman, mut outcome) = (Sysman::load().ok_or(Unfit::Absent)?, Err(Unfit::Absent));
    for (index, handle) in sysman.devices().into_iter().enumerate() {
        let gpu = Gpu { sysman, handle, name: format!("gpu{index}") };
        context.report(Report::Device(Device { name: gpu.name.clone(), is_gpu: true, ..Device::default() }));
        let mut parts = None;
        context.sample(&gpu.name.clone(), move |batch, _| {
            for parts in parts.get_or_insert_with(|| gpu.parts()).chunk_by_mut(|a, b| a.0 == b.0) {
                batch.turn_to(&parts[0].0);
                parts.iter_mut().for_each(|(_, _, read)| read(batch));
            }
        });
        outcome = Ok(None);
    }
    outcome
}

struct Gpu {
    sysman: &'static Sysman,
    handle: Handle,
    name: String,
}

/// How fast one count has grown against another since the call before.
fn rate(before: &mut Option<(u64, u64)>, now: Option<(u64, u64)>) -> Option<f64> {
    let (before, now) = (std::mem::replace(before, now)?, now?);
    Some((now.0.checked_sub(before.0)? as f64 / now.1.checked_sub(before.1)? as f64 * 1e3).round() / 1e3)
}

/// Sysman gives a negative value for one that it does not know.
fn known(value: f64) -> Option<f64> {
    (value >= 0.0).then_some(value)
}

impl Gpu {
    /// Of several parts for one metric, such as a card's and its package's power, the first is taken.
    fn parts(&self) -> Vec<Part> {
        let all = |kind, part: fn(&Self, Handle) -> Option<Part>| {
            self.sysman.parts(self.handle, kind).into_iter().filter_map(move |handle| part(self, handle))
        };
        let ports = self.sysman.parts(self.handle, "FabricPorts").into_iter().enumerate();
        let mut parts: Vec<Part> = all("FrequencyDomains", Self::frequency)
            .chain(all("PowerDomains", Self::power))
            .chain(all("EngineGroups", Self::engine))
            .chain(all("TemperatureSensors", Self::sensor))
            .chain(ports.map(|(index, handle)| self.port(index, handle)))
            .chain([self.memory()])
            .collect();
        parts.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        parts.dedup_by(|a, b| (&a.0, a.1) == (&b.0, b.1));
        parts
    }

    fn place(&self, on_tile: u8, tile: u32) -> String {
        if on_tile == 0 { self.name.clone() } else { format!("{}.{tile}", self.name) }
    }

    fn frequency(&self, handle: Handle) -> Option<Part> {
        let (sysman, properties) =
            (self.sysman, self.sysman.ask::<FrequencyProperties>(handle).unwrap_or_default());
        let metric = *["clock", "memory_clock"].get(properties.domain as usize)?;
        let read = move |batch: &mut Batch| {
            let Some(state) = sysman.ask::<FrequencyState>(handle) else { return };
            batch.gauge(metric, "hertz", known(state.actual * 1e6));
            if metric == "clock" {
                batch.gauge("clock_max", "hertz", Some(properties.max * 1e6).filter(|max| *max > 0.0));
                batch.flag("throttled_power_cap", Some(state.throttle_reasons & POWER_CAP != 0));
                batch.flag("throttled_thermal", Some(state.throttle_reasons & THERMAL != 0));
                batch.flag("throttled_power_brake", Some(state.throttle_reasons & POWER_SUPPLY != 0));
            }
        };
        Some((self.place(properties.on_tile, properties.tile), metric, Box::new(read)))
    }

    fn power(&self, handle: Handle) -> Option<Part> {
        let (sysman, properties) =
            (self.sysman, self.sysman.ask::<PowerProperties>(handle).unwrap_or_default());
        let mut before = None;
        let read = move |batch: &mut Batch| {
            let now = sysman.ask::<Energy>(handle).map(|energy| (energy.microjoules, energy.microseconds));
            batch.counter("energy", "joules", now.map(|(microjoules, _)| microjoules), Count::of(1e-6));
            batch.gauge("power", "watts", rate(&mut before, now));
        };
        Some((self.place(properties.on_tile, properties.tile), "energy", Box::new(read)))
    }

    /// Only the groups of all engines, and of all that compute or copy.
    fn engine(&self, handle: Handle) -> Option<Part> {
        let (sysman, properties) =
            (self.sysman, self.sysman.ask::<EngineProperties>(handle).unwrap_or_default());
        let metrics = [Some("utilization"), Some("compute_utilization"), None, Some("copy_utilization")];
        let (metric, mut before) = ((*metrics.get(properties.group as usize)?)?, None);
        let read = move |batch: &mut Batch| {
            let now = sysman.ask::<Activity>(handle).map(|activity| (activity.active, activity.time));
            batch.gauge(metric, "ratio", rate(&mut before, now));
        };
        Some((self.place(properties.on_tile, properties.tile), metric, Box::new(read)))
    }

    /// The hottest of all sensors, of the GPU's and of its memory's.
    fn sensor(&self, handle: Handle) -> Option<Part> {
        let (sysman, properties) =
            (self.sysman, self.sysman.ask::<SensorProperties>(handle).unwrap_or_default());
        let metric = *["temperature", "temperature", "memory_temperature"].get(properties.place as usize)?;
        let read = move |batch: &mut Batch| {
            batch.gauge(metric, "celsius", sysman.ask::<Temperature>(handle).map(|state| state.celsius));
        };
        Some((self.place(properties.on_tile, properties.tile), metric, Box::new(read)))
    }

    fn port(&self, index: usize, handle: Handle) -> Part {
        let sysman = self.sysman;
        let read = move |batch: &mut Batch| {
            // Unknown, healthy, degraded, failed, disabled.
            let status =
                sysman.ask::<PortState>(handle).map(|state| state.status).filter(|status| *status != 0);
            batch.flag("link_up", status.map(|status| status <= 2));
            batch.flag("link_degraded", status.map(|status| status == 2));
            let throughput = sysman.ask::<Throughput>(handle);
            batch.counter("sent", "bytes", throughput.map(|counts| counts.sent), Count::PLAIN);
            batch.counter("received", "bytes", throughput.map(|counts| counts.received), Count::PLAIN);
        };
        (format!("{}:port{index}", self.name), "link_up", Box::new(read))
    }

    /// All modules together.
    fn memory(&self) -> Part {
        let (sysman, modules) = (self.sysman, self.sysman.parts(self.handle, "MemoryModules"));
        fn sum<T: Copy>(answers: &Option<Vec<T>>, of: fn(T) -> u64) -> Option<u64> {
            answers.as_ref()?.iter().copied().map(of).reduce(u64::wrapping_add)
        }
        let read = move |batch: &mut Batch| {
            // The size is deprecated, so a driver may leave it out.
            let state = |module: &Handle| sysman.ask::<MemoryState>(*module).filter(|state| state.size != 0);
            let states = modules.iter().map(state).collect();
            let used = sum(&states, |state| state.size.saturating_sub(state.free));
            batch.gauge("memory_used", "bytes", used.map(|bytes| bytes as f64));
            batch.gauge("memory_total", "bytes", sum(&states, |state| state.size).map(|bytes| bytes as f64));
            let counts = modules.iter().map(|module| sysman.ask::<Bandwidth>(*module)).collect();
            batch.counter("memory_read", "bytes", sum(&counts, |counts| counts.read), Count::PLAIN);
            batch.counter("memory_written", "bytes", sum(&counts, |counts| counts.written), Count::PLAIN);
        };
        (self.name.clone(), "memory_used", Box::new(read))
    }
}
