//! What the nodes' samplers recorded, summed up. The fields are the keys of `telemetry` in the JSON.

mod energy;
mod text;

use std::collections::BTreeMap;

use gpuwhy_present::{describe_event, words};
use gpuwhy_recording::snapshot::{self, Gap, NodeEvent, SourceStatus, Usage};
use gpuwhy_recording::telemetry::{Kind, Point, Series, Telemetry};
use serde::Serialize;

pub use energy::PhaseEnergy;

#[derive(Debug, Serialize)]
pub struct Nodes {
    /// Of the GPUs that the job may have used.
    pub energy_joules: Option<f64>,
    /// They were sampled without a job.
    pub alone: bool,
    pub nodes: Vec<Node>,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub host: String,
    pub sources: Vec<SourceStatus>,
    pub gpus: Vec<Gpu>,
    pub events: Vec<Event>,
    /// By source, device and metric.
    pub series: Vec<Summary>,
    /// The oldest samples have been thinned to about one in this time. 0 if none has been.
    pub thinned_to_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub source: String,
    pub device: String,
    pub model: Option<String>,
    pub usage: Usage,
    pub energy_joules: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Event {
    #[serde(flatten)]
    pub event: NodeEvent,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub series: Series,
    pub samples: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    pub min: f64,
    pub max: f64,
    pub last: f64,
    /// A gauge's, over time.
    pub mean: Option<f64>,
    /// A counter's, from its first sample to its last.
    pub increase: Option<f64>,
}

impl Summary {
    fn new(series: &Series, first: Point) -> Self {
        let (ns, value) = (first.unix_ns(), first.value);
        Self {
            series: series.clone(),
            samples: 0,
            first_ns: ns,
            last_ns: ns,
            min: value,
            max: value,
            last: value,
            mean: (series.kind == Kind::Gauge).then_some(value),
            increase: (series.kind == Kind::Counter).then_some(0.0),
        }
    }

    /// A point stands for the time since the one before it.
    fn add(&mut self, point: Point) {
        let (before, value) = (self.seconds(), point.value);
        (self.samples, self.last_ns) = (self.samples + 1, self.last_ns.max(point.unix_ns()));
        (self.min, self.max, self.last) = (self.min.min(value), self.max.max(value), value);
        let all = self.seconds();
        self.mean = self
            .mean
            .map(|mean| if all > before { mean + (value - mean) * (1.0 - before / all) } else { mean });
        self.increase = self.increase.map(|_| self.max - self.min);
    }

    fn seconds(&self) -> f64 {
        (self.last_ns - self.first_ns) as f64 / 1e9
    }
}

impl Nodes {
    pub fn of(telemetry: &Telemetry, gaps: &mut Vec<Gap>) -> Option<Self> {
        gaps.extend(telemetry.gaps());
        let sampled = telemetry.nodes();
        let nodes: Vec<Node> = sampled.iter().map(|node| Node::of(telemetry, node, gaps)).collect();
        let used = nodes.iter().flat_map(|node| &node.gpus).filter(|gpu| gpu.usage != Usage::Unused);
        let energy_joules = used.filter_map(|gpu| gpu.energy_joules).reduce(|a, b| a + b);
        (!nodes.is_empty()).then(|| Self {
            energy_joules,
            alone: sampled.iter().all(|node| node.alone),
            nodes,
        })
    }
}

impl Node {
    fn of(telemetry: &Telemetry, sampled: &snapshot::Node, gaps: &mut Vec<Gap>) -> Self {
        let mut all = BTreeMap::<Series, Summary>::new();
        let step_us = telemetry.read(&sampled.host, gaps, |series, points| {
            let summary = all.entry(series.clone()).or_insert_with(|| Summary::new(series, points[0]));
            points.iter().for_each(|point| summary.add(*point));
        });
        let event = |event: &NodeEvent| Event {
            event: event.clone(),
            text: words::capitalised(&describe_event(sampled, event)),
        };
        let mut node = Self {
            host: sampled.host.clone(),
            sources: sampled.sources.clone(),
            gpus: Vec::new(),
            events: sampled.events.iter().map(event).collect(),
            series: all.into_values().collect(),
            thinned_to_ns: step_us.saturating_mul(1000),
        };
        for gpu in &sampled.gpus {
            let find =
                |metric| node.find(&gpu.source, &gpu.device, metric).filter(|summary| summary.samples > 1);
            let from_power = || find("power").and_then(|power| Some(power.mean? * power.seconds()));
            let energy_joules = find("energy").and_then(|energy| energy.increase).or_else(from_power);
            let (source, device, model) = (gpu.source.clone(), gpu.device.clone(), gpu.model.clone());
            node.gpus.push(Gpu { source, device, model, usage: gpu.usage, energy_joules });
        }
        node
    }

    fn find(&self, source: &str, device: &str, metric: &str) -> Option<&Summary> {
        let order = |Summary { series, .. }: &Summary| {
            (&*series.source, &*series.device, &*series.metric).cmp(&(source, device, metric))
        };
        self.series.binary_search_by(order).ok().map(|at| &self.series[at])
    }
}
