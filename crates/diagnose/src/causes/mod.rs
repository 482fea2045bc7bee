//! Names what lies at the roots of the wait-for graph, and weighs that against the warps and the nodes' events.

mod absent;
mod collectives;
mod culprits;
mod deadlock;
mod death;
mod driver;
mod host;
mod mismatch;
mod outliers;
mod peers;
mod quiet;
mod victims;

use gpuwhy_recording::snapshot::{DumpCause, Process};

use crate::blocker::{Blocker, blocker_of};
use crate::coalesce::distinct;
use crate::deaths::{self, Deaths};
use crate::diagnosis::{Cause, Confidence, Doing, DriverWait, Finding, Kind, Missed, Quiet, Role};
use crate::graph::Graph;
use crate::hints::HintRole;
use crate::job::{Job, ThreadRef, main_thread, threads_of};
use crate::node::{self, NodeFindings};
use crate::ranks::{PeerWait, Rank};
use crate::suspects::Suspects;
use crate::warps::{self, Warps};
pub use outliers::missing_ranks;

pub struct Diagnosis<'a> {
    /// Its kind, confidence and culprits are those of the whole diagnosis.
    pub finding: Finding<'a>,
    /// What else stands out among the ranks.
    pub others: Vec<Cause<'a>>,
    pub warps: Option<(Warps<'a>, Weight)>,
    pub nodes: NodeFindings<'a>,
    /// Whatever has died, and whether that bears on the finding.
    pub deaths: Option<(Deaths<'a>, bool)>,
    /// The ranks that `attach` or saved text shows.
    pub attached: Vec<Rank<'a>>,
}

impl Diagnosis<'_> {
    /// Whether others wait for a rank of which no stack could be read, at a place where idle workers wait too.
    pub fn is_culprit_unread(&self) -> bool {
        let Cause::Absent { culprits, from, .. } = &self.finding.cause else { return false };
        let is_in_a_step = matches!(from, Missed::Collective(call) if !absent::hands_out_work(call));
        matches!(culprits[0].doing, Doing::Sitting(None)) && !is_in_a_step
    }

    /// Whether it is of a death of which the job has printed all that is known.
    pub fn is_said(&self, job: &Job) -> bool {
        matches!(&self.finding.cause, Cause::Death(deaths) if !deaths.is_news(job))
            && self.nodes.cause.is_none()
    }

    /// Whether all that is known is that the counters show a kernel to take long.
    pub fn may_be_only_long(&self) -> bool {
        let is_plain = |suspects: &Suspects| {
            suspects.hint.is_none()
                && suspects.running_ms().is_some()
                && suspects.candidates().iter().all(|work| work.kind.is_kernel())
        };
        self.warps.is_none()
            && self.finding.kind != Kind::NodeFault
            && match &self.finding.cause {
                Cause::Driver {
                    suspects,
                    why: DriverWait::Work | DriverWait::FullQueue,
                    awaited: None,
                    ..
                } => is_plain(suspects),
                Cause::Absent { culprits, .. } => {
                    matches!(&culprits[0].doing, Doing::InKernel(it) if is_plain(it))
                }
                _ => false,
            }
    }

    /// Whether the warps of the ranks that wait could say more. A record of its collective says what a rank waits for.
    pub fn warps_could_tell(&self) -> bool {
        let finding = &self.finding;
        let is_unexplained = |(one, role): &(ThreadRef, Role)| {
            let is_for_gpu = one.wait().is_some_and(|wait| !wait.kind.is_for_peers());
            is_for_gpu && (*role == Role::Culprit || !finding.has_collectives())
        };
        matches!(finding.kind, Kind::GpuWait | Kind::GridNotResident | Kind::DriverWait | Kind::Unknown)
            || finding.kind == Kind::RankAbsent && finding.roles.iter().any(is_unexplained)
    }
}

/// How much the warps count beside the hosts' finding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// They are the whole answer.
    Alone,
    /// They are the answer, and the host says who waits for them.
    Lead,
    /// A blocked `cudaFree` or an absent rank is the news, and the kernel is evidence for it.
    Evidence,
    /// They only wait for other ranks, and the hosts know more of those.
    Echo,
    /// The finding is made of them.
    Told,
}

pub fn diagnose<'a>(job: &Job<'a>) -> Diagnosis<'a> {
    let readings =
        job.processes().filter_map(|process| Some((process.rank.unwrap_or(0), process.gpu.as_ref()?)));
    let warps = warps::analyse(&readings.collect::<Vec<_>>(), job.hints);
    let graph = Graph::new(job, warps.as_ref());
    let attached: Vec<Rank> =
        graph.ranks.all.iter().copied().filter(|rank| rank.process.attached.is_some()).collect();
    let is_recorded = job.processes().any(|process| process.activity.is_some());

    let found = fault(job).or_else(|| paused(job)).or_else(|| stall(&graph));
    let mut finding = found.unwrap_or_else(|| quiet::describe(&graph, !attached.is_empty() && !is_recorded));
    let mut warps = warps.map(|warps| {
        let weight = weigh(&mut finding, &warps);
        (warps, weight)
    });
    let is_settled = match finding.kind {
        Kind::GpuFault | Kind::Paused => true,
        Kind::RankAbsent | Kind::RankExited | Kind::CollectiveMismatch | Kind::DriverWait => {
            is_recorded && !is_of_warps(&finding)
        }
        _ => false,
    };
    let mut others = Vec::new();
    if let Some((warps, weight)) = warps.as_mut().filter(|_| !attached.is_empty() && !is_settled) {
        others = outliers::compare(&graph, warps, &mut finding);
        *weight = if is_of_warps(&finding) { Weight::Told } else { *weight };
    }
    if !attached.is_empty() && !is_recorded {
        finding.lasted_ms = None;
        finding.give(attached.iter().filter_map(|rank| main_thread(rank.process)), Role::Victim);
    }
    let deaths = deaths::of(job).map(|deaths| {
        death::weigh(job, &deaths, &mut finding);
        let bears = finding.kind.is_trouble() && death::is_awaited(job, &deaths, &finding);
        (deaths, bears)
    });
    if job.snapshot.log.is_some() {
        finding.lasted_ms.take_if(|ms| *ms == 0);
        // A thread or a helper has died, and the log ends there.
        if finding.kind == Kind::Healthy && deaths.is_some() {
            (finding.kind, finding.confidence) = (Kind::Unknown, Confidence::Guess);
        }
    }
    warps.take_if(|_| matches!(finding.cause, Cause::Death(_)));
    let nodes = node::weigh(job, &mut finding, warps.is_some());
    finding.culprits = distinct(std::mem::take(&mut finding.culprits));
    Diagnosis { finding, others, warps, nodes, deaths, attached }
}

fn stall<'a>(graph: &Graph<'_, 'a>) -> Option<Finding<'a>> {
    let deadlock = driver::callback(graph).or_else(|| deadlock::find(graph));
    // A deadlock inside the awaited rank is why it is absent. Anywhere else it is the surer news.
    let is_explained = |finding: &Finding| match &finding.cause {
        Cause::Absent { culprits, .. } => matches!(culprits[0].doing, Doing::Stuck(_)),
        _ => false,
    };
    let of_ranks =
        collectives::find(graph).or_else(|| peers::find(graph)).or_else(|| absent::aftermath(graph));
    of_ranks
        .filter(|finding| deadlock.is_none() || is_explained(finding))
        .or(deadlock)
        .or_else(|| driver::find(graph))
        .or_else(|| host::known(graph))
        .or_else(|| host::outside(graph))
}

fn is_of_warps(finding: &Finding) -> bool {
    match &finding.cause {
        Cause::Absent { from: Missed::Peers(_, wait), .. } | Cause::Vanished { wait, .. } => {
            matches!(wait, PeerWait::Warps(..))
        }
        Cause::Apart { parties } => matches!(parties[0].1, Some(PeerWait::Warps(..))),
        Cause::Misuse(_) | Cause::WaveCount { .. } | Cause::Quiet(Quiet::Advancing) => true,
        _ => false,
    }
}

fn weigh(finding: &mut Finding, warps: &Warps) -> Weight {
    let awaits_peers = warps.groups[0].hint.is_some_and(|hint| hint.peers);
    let is_echo =
        awaits_peers && (finding.kind == Kind::Paused || matches!(finding.cause, Cause::Inside { .. }));
    let has_culprit = finding.roles.iter().any(|(_, role)| *role == Role::Culprit);
    let weight = match finding.kind {
        _ if warps.kind == Kind::GpuFault => Weight::Alone,
        _ if is_echo => Weight::Echo,
        kind if !kind.is_trouble() => Weight::Alone,
        Kind::GpuWait | Kind::Unknown if !has_culprit => Weight::Lead,
        _ => Weight::Evidence,
    };
    if matches!(weight, Weight::Alone | Weight::Lead) {
        (finding.kind, finding.confidence, finding.busy) = (warps.kind, warps.confidence, warps.busy);
        finding.culprits.clone_from(&warps.culprits);
        (finding.compared, finding.waiting_in, finding.chain) = Default::default();
        finding.lasted_ms.take_if(|_| weight == Weight::Alone);
    }
    weight
}

/// A driver call has reported an error that only a kernel can cause.
fn fault<'a>(job: &Job<'a>) -> Option<Finding<'a>> {
    let faults =
        job.processes().filter_map(|process| Some((process, process.activity.as_ref()?.fault.as_ref()?)));
    let has_dumped =
        |process: &&Process| process.core.as_ref().is_some_and(|core| core.cause == DumpCause::Fault);
    let (process, failure) = match faults.clone().min_by_key(|(_, fault)| fault.unix_ms) {
        Some((process, fault)) => (process, Some((fault, Suspects::of_fault(process, fault, job.hints)))),
        None => (job.processes().find(has_dumped)?, None),
    };
    let several = failure
        .as_ref()
        .map(|(_, suspects)| suspects)
        .filter(|it| it.pending.length != 1 || it.work.len() != 1);
    let is_own = !failure.as_ref().is_some_and(|(_, suspects)| suspects.may_be_foreign);
    let confidence =
        if is_own { several.map_or(Confidence::Certain, Suspects::confidence) } else { Confidence::Guess };
    let cause = Cause::Fault { process, failure, later: faults.count().saturating_sub(1) };
    let mut finding = Finding::new(Kind::GpuFault, confidence, cause);
    finding.culprits.extend(process.rank.filter(|_| is_own));
    // The abort after a dump leaves no traceback, so the stack of the last wait stands in for it.
    finding.give(threads_of(process).take(usize::from(has_dumped(&process))), Role::Victim);
    Some(finding)
}

/// Someone has stopped a process on purpose, so whatever waits for it is not hung.
fn paused<'a>(job: &Job<'a>) -> Option<Finding<'a>> {
    use gpuwhy_recording::snapshot::RunState::{Stopped, Traced};
    // A stopped helper that never used the GPU does not explain a wait for the GPU.
    let gpu_is_awaited = !job.stalled_waits().is_empty();
    let is_paused = |process: &&'a Process| {
        matches!(process.host.state, Stopped | Traced)
            || threads_of(process).any(|one| matches!(blocker_of(job, one), Blocker::Paused))
    };
    let process =
        job.processes().filter(|process| process.activity.is_some() || !gpu_is_awaited).find(is_paused)?;
    let thread =
        threads_of(process).find(|one| job.has_role(*one, HintRole::Paused)).or_else(|| main_thread(process));
    let mut finding = Finding::new(Kind::Paused, Confidence::Certain, Cause::Paused { process, thread });
    finding.give(thread, Role::Culprit);
    Some(finding)
}
