//! A GPU whose clock is held down. The kernels are taken to speed up with the clock, which is the most that they can.

use foldhash::HashMap;
use gpuwhy_present::device_name;
use gpuwhy_recording::snapshot::{NodeGpu, Usage};
use gpuwhy_recording::telemetry::{Point, Telemetry};

use crate::findings::causes::{Causes, Explanation, Part, Remedy, Suspect, WorkRemedy, claim};
use crate::findings::process::Subject;
use crate::findings::steps::median;
use crate::units::quantity;

/// The metric, what it means, and what to try.
const REASONS: [(&str, &str, &str); 4] = [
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
    name: String,
    pids: Vec<u32>,
    top_clock: Option<f64>,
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
    fn between(&self, from: u64, until: u64) -> impl Iterator<Item = (u64, Point, Option<usize>)> + Clone {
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

pub fn find(Subject { events, steady, setting }: &Subject, causes: &mut Causes) -> Vec<Suspect> {
    let (from, until) = (steady.start_ns, steady.start_ns.saturating_add(steady.ns as u64));
    let held = |gpu: &&Gpu| gpu.between(from, until).filter(|(.., reason)| reason.is_some()).count();
    let Some(gpu) = setting.gpus.iter().copied().max_by_key(held).filter(|gpu| held(gpu) > 0) else {
        return Vec::new();
    };
    let (slow, free): (Vec<_>, Vec<_>) = gpu.between(from, until).partition(|(.., reason)| reason.is_some());
    let clock = slow.iter().map(|(_, clock, _)| clock.value).sum::<f64>() / slow.len() as f64;
    let usual = median(&free.iter().map(|(_, clock, _)| clock.value).collect::<Vec<_>>());
    let Some(usual) =
        Some(usual).filter(|usual| *usual > clock).or(gpu.top_clock).filter(|usual| *usual > clock)
    else {
        return Vec::new();
    };

    let cause = causes.add(Remedy { work: WorkRemedy::Scaled(clock.max(0.0) / usual), ..Remedy::default() });
    let mut example = None;
    for at in
        steady.events().filter(|at| events.shape(*at).class.is_launch() && !events.shape(*at).is_collective)
    {
        let ran = events.list[at].start_ns.saturating_add(events.list[at].delay as u64);
        let sample = slow.get(slow.partition_point(|(_, clock, _)| clock.unix_ns() < ran));
        if sample.is_some_and(|(start, ..)| *start < ran) && claim(&mut causes.claims[at].work, cause) {
            example = example.or(Some(at));
        }
    }
    let Some(example) = example else { return Vec::new() };
    let times = |reason: &usize| slow.iter().filter(|(.., own)| *own == Some(*reason)).count();
    let (_, reason, advice) = REASONS[(0..REASONS.len()).max_by_key(times).unwrap_or(0)];
    let [clock, usual] = [clock, usual].map(|hertz| quantity(hertz, "hertz"));
    let explanation = Explanation {
        title: format!("{} is throttled by {reason}", gpu.name),
        site: 0,
        evidence: vec![format!(
            "{} ran at {clock} in place of {usual}, in {} of {} samples.",
            gpu.name,
            slow.len(),
            slow.len() + free.len()
        )],
        advice: advice.into(),
        example,
    };
    vec![vec![Part { cause, explanation }]]
}
