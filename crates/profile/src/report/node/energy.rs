//! The energy of phases: what a process's GPUs drew while the phase was open.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{Node, NodeGpu, Usage};
use gpuwhy_recording::telemetry::{Point, Telemetry};

use crate::phases::Phase;
use crate::survey::{self, Survey};

/// Joules since the first sample, by Unix time. It is straight between its points, and flat outside them.
#[derive(Default)]
struct Curve(Vec<(u64, f64)>);

impl Curve {
    /// Power is sampled more often, so it gives the shape. The counter, where there is one, gives the sum.
    fn new(power: &[Point], energy: &[Point]) -> Self {
        let mut curve = Self::default();
        for point in power {
            let (ns, joules) = curve.0.last().copied().unwrap_or((point.unix_ns(), 0.0));
            let elapsed = point.unix_ns().saturating_sub(ns);
            curve.0.push((ns + elapsed, joules + point.value * elapsed as f64 / 1e9));
        }
        let [first, .., last] = energy else { return curve };
        let (from, to) = (first.unix_ns(), last.unix_ns());
        match curve.at(to) - curve.at(from) {
            drawn if drawn > 0.0 && curve.0[0].0 <= from.saturating_add(1_000_000) => {
                curve.0.iter_mut().for_each(|(_, joules)| *joules *= (last.value - first.value) / drawn);
                curve
            }
            _ => Self(energy.iter().map(|point| (point.unix_ns(), point.value - first.value)).collect()),
        }
    }

    fn at(&self, ns: u64) -> f64 {
        let (before, after) = self.0.split_at(self.0.partition_point(|(time, _)| *time <= ns));
        match (before.last(), after.first()) {
            (Some(a), Some(b)) if b.0 > a.0 => {
                a.1 + (b.1 - a.1) * ns.saturating_sub(a.0) as f64 / (b.0 - a.0) as f64
            }
            (a, _) => a.map_or(0.0, |(_, joules)| *joules),
        }
    }
}

/// One process's time on one GPU.
struct Tenancy {
    from_ns: u64,
    until_ns: u64,
    /// By row: its joules, and the time up to which they are counted.
    rows: HashMap<u32, (f64, u64)>,
}

pub struct PhaseEnergy<'a> {
    telemetry: &'a Telemetry,
    nodes: HashMap<&'a str, &'a Node>,
    /// Those of one host at a time, by its GPUs.
    curves: (Option<&'a str>, Vec<Curve>),
    /// By host and GPU.
    tenancies: HashMap<(&'a str, usize), Vec<Tenancy>>,
    /// The host and the GPUs of the present process.
    present: (&'a str, Vec<usize>),
}

impl<'a> PhaseEnergy<'a> {
    pub fn new(telemetry: &'a Telemetry) -> Self {
        let nodes = telemetry.nodes().into_iter().map(|node| (node.host.as_str(), node)).collect();
        Self {
            telemetry,
            nodes,
            curves: Default::default(),
            tenancies: HashMap::default(),
            present: Default::default(),
        }
    }

    /// Where the driver names none of the job's processes, as in a container, each has a share of every GPU.
    pub fn begin(&mut self, host: &str, survey: &Survey) {
        self.present.1.clear();
        let Some(&node) = self.nodes.get(host) else { return };
        let is_unnamed = node.gpus.iter().all(|gpu| gpu.pids.is_empty());
        let uses = |gpu: &NodeGpu| {
            gpu.pids.contains(&survey.process.host.pid) || (is_unnamed && gpu.usage != Usage::Unused)
        };
        self.present = (&node.host, (0..node.gpus.len()).filter(|at| uses(&node.gpus[*at])).collect());
        let from_ns =
            survey.phases.first().map_or(u64::MAX, |phase| phase.start_ns).min(survey.first_call_ns);
        for gpu in &self.present.1 {
            let tenancy = Tenancy { from_ns, until_ns: survey.last_ns, rows: HashMap::default() };
            self.tenancies.entry((&node.host, *gpu)).or_default().push(tenancy);
        }
        if !survey.phases.is_empty() && !self.present.1.is_empty() && self.curves.0 != Some(host) {
            self.curves = (Some(&node.host), self.read_curves(node));
        }
    }

    fn read_curves(&self, node: &Node) -> Vec<Curve> {
        let mut points = vec![[Vec::new(), Vec::new()]; node.gpus.len()];
        self.telemetry.read_whole(&node.host, &mut Vec::new(), |series, more| {
            let gpu =
                node.gpus.iter().position(|gpu| gpu.source == series.source && gpu.device == series.device);
            if let Some((gpu, metric)) =
                gpu.zip(["power", "energy"].iter().position(|name| *name == series.metric))
            {
                points[gpu][metric].extend_from_slice(more);
            }
        });
        points.into_iter().map(|[power, energy]| Curve::new(&power, &energy)).collect()
    }

    /// Phases come by their starts. Time in which two of one row are open counts once.
    pub fn count(&mut self, row: u32, phase: &survey::Phase) {
        for gpu in &self.present.1 {
            let curve = &self.curves.1[*gpu];
            let tenancy = self.tenancies.get_mut(&(self.present.0, *gpu)).and_then(|all| all.last_mut());
            if let Some(tenancy) = tenancy.filter(|_| curve.0.len() > 1) {
                let (joules, until_ns) = tenancy.rows.entry(row).or_default();
                let from_ns = phase.start_ns.max(*until_ns);
                *until_ns = phase.end_ns.max(*until_ns);
                *joules += curve.at(*until_ns) - curve.at(from_ns);
            }
        }
    }

    /// Processes that are on a GPU at the same time share its energy evenly.
    pub fn finish(self, rows: &mut [Phase]) {
        let mut gpus: Vec<_> = self.tenancies.into_iter().collect();
        // The same recording then gives the same sums, to the last digit.
        gpus.sort_by_key(|(gpu, _)| *gpu);
        for (_, all) in &gpus {
            for own in all.iter().filter(|own| !own.rows.is_empty()) {
                let overlap = |other: &Tenancy| {
                    other.until_ns.min(own.until_ns).saturating_sub(other.from_ns.max(own.from_ns)) as f64
                };
                let tenants = (all.iter().map(overlap).sum::<f64>() / overlap(own).max(1.0)).max(1.0);
                for (row, (joules, _)) in &own.rows {
                    *rows[*row as usize].energy_joules.get_or_insert(0.0) += joules / tenants;
                }
            }
        }
    }
}
