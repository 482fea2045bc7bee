//! What the node's sampler saw of the GPUs that a process may have used.

use foldhash::HashMap;
use gpuwhy_present::device_name;
use gpuwhy_recording::snapshot::{NodeGpu, Usage};
use gpuwhy_recording::telemetry::{Point, Telemetry};

/// The metric, what it means, and what to try.
pub const REASONS: [(&str, &str, &str); 4] = [
    ("throttled_thermal", "heat", "Check the GPU's fans and airflow, or move the job to another node."),
    (
        "throttled_power_brake",
        "the power brake",
        "Have the node's power supply checked, or move the job to another node.",
    ),
    (
        "throttled_hardware",
        "a hardware slowdown",
        "Have the node's cooling and power checked, or move the job to another node.",
    ),
    (
        "throttled_power_cap",
        "its power limit",
        "Compare its power limit with the default: nvidia-smi -q -d POWER.",
    ),
];
const POWER_CAP: usize = 3;
/// A healthy GPU under full load meets its power limit, and then runs at more than this share of its top clock.
const USUAL_CAP: f64 = 0.6;

/// What the sampler saw of one GPU.
pub struct Gpu {
    pub name: String,
    pids: Vec<u32>,
    pub top_clock: Option<f64>,
    /// Each stands for the time since the one before it, and has the reason for which the clock was held down.
    clocks: Vec<(Point, Option<usize>)>,
    /// What a pinned copy reaches, in bytes for each nanosecond.
    pub link_rate: Option<f64>,
}

/// Those of one host at a time.
#[derive(Default)]
pub struct Gpus(Option<String>, Vec<Gpu>);

impl Gpus {
    /// Where the driver names none of the job's processes, as in a container, it may have used any.
    pub fn of_process(&mut self, telemetry: &Telemetry, host: &str, pid: u32) -> Vec<&Gpu> {
        if self.0.as_deref() != Some(host) {
            let mut all = HashMap::<[String; 3], Vec<Point>>::default();
            telemetry.read_whole(host, &mut Vec::new(), |series, points| {
                if ["clock", "throttled_", "pcie_generation", "pcie_width"]
                    .iter()
                    .any(|start| series.metric.starts_with(start))
                {
                    all.entry([&series.source, &series.device, &series.metric].map(Clone::clone))
                        .or_default()
                        .extend(points);
                }
            });
            let gpus =
                telemetry.nodes().into_iter().filter(|node| node.host == host).flat_map(|node| &node.gpus);
            *self = Self(
                Some(host.into()),
                gpus.filter(|gpu| gpu.usage != Usage::Unused).map(|gpu| Gpu::new(gpu, &all)).collect(),
            );
        }
        let is_unnamed = self.1.iter().all(|gpu| gpu.pids.is_empty());
        self.1.iter().filter(|gpu| is_unnamed || gpu.pids.contains(&pid)).collect()
    }
}

impl Gpu {
    fn new(gpu: &NodeGpu, all: &HashMap<[String; 3], Vec<Point>>) -> Self {
        let series = |metric: &str| {
            let of = |device: String| all.get(&[gpu.source.clone(), device, metric.into()]);
            of(gpu.device.clone()).or_else(|| of(format!("{}.0", gpu.device))).map_or(&[][..], Vec::as_slice)
        };
        let highest = |metric| series(metric).iter().map(|point| point.value).reduce(f64::max);
        let top_clock = highest("clock_max").or(highest("clock"));
        let flags = REASONS.map(|(metric, ..)| series(metric));
        let with_reason = |clock: &Point| {
            let is_on = |flags: &&[Point]| {
                let sampled =
                    flags.partition_point(|flag| flag.unix_us <= clock.unix_us.saturating_add(10_000));
                flags[..sampled].last().is_some_and(|flag| flag.value >= 0.5)
            };
            let is_usual = clock.value >= USUAL_CAP * top_clock.unwrap_or(0.0);
            (*clock, flags.iter().position(is_on).filter(|reason| *reason != POWER_CAP || !is_usual))
        };
        let link = highest("pcie_generation").zip(highest("pcie_width")).filter(|(_, lanes)| *lanes >= 4.0);
        Self {
            name: device_name(&gpu.source, &gpu.device),
            pids: gpu.pids.clone(),
            top_clock,
            clocks: series("clock").iter().map(with_reason).collect(),
            link_rate: link.map(|(generation, lanes)| 0.8 * lanes * (generation - 3.0).exp2()),
        }
    }

    /// The samples that stand for some of this time, each with the start of its own.
    pub fn between(
        &self,
        from: u64,
        until: u64,
    ) -> impl Iterator<Item = (u64, Point, Option<usize>)> + Clone {
        let starts = [0].into_iter().chain(self.clocks.iter().map(|(clock, _)| clock.unix_ns()));
        let mut last = self.clocks.len();
        let samples = starts.zip(&self.clocks).map(move |(start, &(clock, reason))| {
            last -= 1;
            // The latest also stands for whatever came after it.
            (start, Point { unix_us: if last == 0 { u64::MAX } else { clock.unix_us }, ..clock }, reason)
        });
        samples.filter(move |(start, clock, _)| *start < until && clock.unix_ns() > from)
    }
}
