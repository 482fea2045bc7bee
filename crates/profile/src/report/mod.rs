//! Where a job's time went. The fields are the keys of `gpuwhy report --json`.

mod findings;
pub mod hot;
pub mod node;
mod outline;
mod sums;
mod table;
mod text;

use gpuwhy_recording::snapshot::{self, Ending, Gap, OpenPhase, Trace};
use gpuwhy_recording::telemetry::Telemetry;
use gpuwhy_recording::{Name, Recording, Selection};
use serde::Serialize;

use crate::busy::Busy;
pub use crate::busy::Device;
use crate::findings::{Collector, Gpus, Setting, examine};
pub use crate::findings::{Finding, Steps};
use crate::names::Names;
use crate::phases::{Attribution, Tree};
pub use crate::phases::{Phase, Phases, Tally};
use crate::survey::{Row, Survey};
use crate::{Totals, gaps};
pub use findings::overview;
pub(crate) use outline::outline;
use sums::Sums;
pub use text::render;

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub program: String,
    pub started_unix_ms: u64,
    pub duration_ms: u64,
    pub ending: Option<Ending>,
    /// What `--from`, `--to` and `--rank` have narrowed it to.
    pub selection: Selection,
    /// Whether GPU times were recorded, or meant to be.
    pub traced: bool,
    /// The costliest first.
    pub findings: Vec<Finding>,
    /// Of one process: the longest that the first finding concerns.
    pub steps: Option<Steps>,
    pub totals: Totals,
    /// The longest first; then, as without a trace, the most launched.
    pub kernels: Vec<Kernel>,
    /// What `--pc` sampled.
    pub pc_sampling: Option<hot::Hot>,
    /// Copies and sets by their direction, the longest first.
    pub copies: Vec<Copies>,
    /// The longest first.
    pub calls: Vec<Calls>,
    pub phases: Phases,
    /// By rank.
    pub processes: Vec<Process>,
    /// What the nodes' samplers recorded.
    pub telemetry: Option<node::Nodes>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Times {
    pub count: u64,
    pub total_ns: u64,
    pub mean_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Kernel {
    /// Short, and unlike every other in the report.
    pub name: String,
    pub symbol: Name,
    pub signature: String,
    /// Of its runs on the GPU.
    #[serde(flatten)]
    pub times: Times,
    /// Of all kernels' time.
    pub share: f64,
    /// Calls that launched it. A graph's launch is none.
    pub launches: u64,
}

#[derive(Debug, Serialize)]
pub struct Copies {
    pub name: Name,
    /// "copy" or "set".
    pub kind: &'static str,
    #[serde(flatten)]
    pub times: Times,
    /// Of the time of all copies and sets.
    pub share: f64,
    pub bytes: u64,
    pub bytes_per_second: f64,
}

#[derive(Debug, Serialize)]
pub struct Calls {
    pub function: Name,
    /// "launch", "copy", "wait", "poll" or "other". A poll's times are those of whole runs of polls.
    pub kind: &'static str,
    #[serde(flatten)]
    pub times: Times,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct Process {
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub devices: Vec<Device>,
    pub steps: Option<Steps>,
    /// Of the records that are kept.
    pub totals: Totals,
    /// What the process itself counted since it began.
    pub counted: snapshot::Totals,
    pub open_phases: Vec<OpenPhase>,
    pub trace: Option<Tracer>,
}

#[derive(Debug, Serialize)]
pub struct Tracer {
    #[serde(flatten)]
    pub trace: Trace,
    pub platform: &'static str,
    pub exit_report: String,
}

impl Report {
    /// How often it reads each segment, at most.
    pub const PASSES: u64 = 2;

    /// What cannot be read becomes a gap.
    pub fn of(recording: &Recording) -> Self {
        let (mut names, mut sums, mut tree) = (Names::default(), Sums::default(), Tree::default());
        let (mut processes, mut gaps) = (Vec::new(), Vec::new());
        let telemetry = Telemetry::of(recording);
        let mut energy = node::PhaseEnergy::new(&telemetry);
        let (mut gpus, mut outcomes) = (Gpus::default(), Vec::new());
        for track in recording.tracks() {
            let (mut busy, mut collector) = (Busy::default(), Collector::default());
            let survey = Survey::take(&track, &mut names, &mut gaps, |row, names| {
                sums.count(row, names);
                collector.add(row);
                match row {
                    Row::Span(span) if span.kind.is_work() => busy.add(span),
                    _ => {}
                }
            });
            let Some(survey) = survey else { continue };
            let (host, pid) = (&track.manifest.host, survey.process.host.pid);
            let gpus = gpus.of_process(&telemetry, host, pid);
            let setting =
                Setting { pid, rank: survey.process.rank, phases: &survey.phases, names: &names, gpus };
            let mut process = Process::new(&survey, host);
            energy.begin(host, &survey);
            let attribute = || {
                process.devices = busy.finish();
                if !survey.phases.is_empty() {
                    let count = |row, phase: &_| energy.count(row, phase);
                    let mut attribution = Attribution::new(&survey.phases, &mut tree, &names, count);
                    survey.read_again(&track, |row| attribution.count(row));
                    attribution.finish(&mut tree);
                }
            };
            let outcome = beside(|| examine(collector.finish(), &setting), attribute);
            process.steps = outcome.as_ref().and_then(|outcome| outcome.steps.clone());
            outcomes.extend(outcome);
            processes.push(process);
        }
        let (findings, steps) = crate::findings::of_job(&outcomes);
        energy.finish(&mut tree.rows);
        processes.sort_by_key(|process| (process.rank.is_none(), process.rank));
        let mut totals = Totals::default();
        processes.iter().for_each(|process| totals.add(&process.totals));
        let calls = processes.iter().map(|process| process.counted.calls).fold(0, u64::saturating_add);

        let manifests = || recording.watchers.iter().map(|watcher| &watcher.manifest);
        let started_unix_ms = manifests().map(|manifest| manifest.started_unix_ms).min().unwrap_or(0);
        let updated_unix_ms = manifests().map(|manifest| manifest.updated_unix_ms).max().unwrap_or(0);
        Self {
            schema: 1,
            program: manifests().next().map(|manifest| manifest.program.clone()).unwrap_or_default(),
            started_unix_ms,
            duration_ms: updated_unix_ms.saturating_sub(started_unix_ms),
            ending: recording.ending(),
            selection: recording.selection().clone(),
            traced: totals.work() > 0 || processes.iter().any(|process| process.trace.is_some()),
            findings,
            steps,
            totals,
            kernels: sums.kernels(&names, &totals),
            pc_sampling: hot::Hot::of(recording),
            copies: sums.copies(&names, &totals),
            calls: sums.calls(&names),
            phases: Phases(tree.rows),
            processes,
            telemetry: node::Nodes::of(&telemetry, &mut gaps),
            gaps: gaps::of_job(recording, calls, gaps),
        }
    }
}

/// Runs the two at once, or in turn where no thread can be had.
fn beside<T: Send>(first: impl FnOnce() -> T + Send, second: impl FnOnce()) -> T {
    let (mut first, mut result) = (Some(first), None);
    let mut run = || result = first.take().map(|first| first()).or(result.take());
    std::thread::scope(|scope| {
        drop(std::thread::Builder::new().spawn_scoped(scope, &mut run));
        second();
    });
    run();
    result.expect("it has run in one thread or the other")
}

impl Process {
    fn new(survey: &Survey, host: &str) -> Self {
        Self {
            rank: survey.process.rank,
            host: host.to_owned(),
            pid: survey.process.host.pid,
            program: survey.process.host.program.clone(),
            devices: Vec::new(),
            steps: None,
            totals: survey.totals,
            counted: survey.counted(),
            open_phases: survey.open_phases().to_vec(),
            trace: survey.trace().map(|trace| Tracer {
                trace: trace.clone(),
                platform: trace.platform(),
                exit_report: trace.exit_report(),
            }),
        }
    }
}
