//! `node-fault`, and what the node's telemetry adds to every other verdict.
//!
//! An event becomes the verdict only if the job uses its device, it came when the trouble began, and it can
//! cause that kind of trouble. Otherwise it is evidence, or is left out.

mod gauges;
mod phrases;
mod xids;

use gpuwhy_recording::snapshot::{Ending, Node, NodeEvent, NodeEventKind, Process, SourceState, Usage};

use super::{Finding, was_asked_to_end};
use crate::scene::Scene;
use crate::verdict::{Confidence, Kind, Verdict};
use crate::words;
pub use phrases::{describe_event, device_name};
use xids::Blame;

/// A queue or a timeout can put this much time between a fault and the job's trouble, either way round.
const CLOSE_MS: u64 = 60_000;
const MOST_SENTENCES: usize = 3;
/// Fewer are usual on a busy network.
const MANY_RETRIES: u64 = 10;
const NETWORK_LIBRARIES: [&str; 4] = ["MPI", "Gloo", "UCX", "NCCL"];

/// An event, and how it stands to the job's trouble.
#[derive(Clone, Copy)]
struct Clue<'a> {
    node: &'a Node,
    event: &'a NodeEvent,
    is_close: bool,
}

pub fn refine(scene: Scene, mut finding: Finding) -> Finding {
    let nodes = &scene.snapshot.nodes;
    let stalled_ms = (finding.verdict.stall_seconds.unwrap_or(0.0) * 1000.0) as u64;
    let onset = scene.snapshot.taken_unix_ms.saturating_sub(stalled_ms);
    let is_close = |event: &NodeEvent| {
        event.last_unix_ms.saturating_add(CLOSE_MS) >= onset
            && event.first_unix_ms <= onset.saturating_add(CLOSE_MS)
    };
    let all = nodes.iter().flat_map(|node| {
        node.events.iter().map(move |event| Clue { node, event, is_close: is_close(event) })
    });
    let mut clues: Vec<Clue> = all.filter(|clue| clue.may_concern_the_job()).collect();
    clues.sort_by_key(|clue| (clue.rank(), clue.event.first_unix_ms));

    let case = Case::new(scene, &finding);
    let cause = clues.iter().enumerate().find_map(|(at, clue)| Some((at, case.is_caused_by(*clue)?)));
    let before = finding.verdict.kind;
    if let Some((at, confidence)) = cause {
        blame(scene, clues.remove(at), confidence, &mut finding.verdict);
    } else if let [node] = &nodes[..]
        && node.alone
    {
        finding.verdict.summary = format!("The sampler saw no fault of {}", node.host);
    }

    let verdict = &mut finding.verdict;
    clues.retain(|clue| clue.is_worth_telling(verdict.kind.is_trouble(), onset));
    let mut sentences: Vec<String> = clues
        .iter()
        .take(MOST_SENTENCES)
        .map(|clue| phrases::evidence(*clue, scene.snapshot.taken_unix_ms))
        .collect();
    if let more @ 1.. = clues.len().saturating_sub(MOST_SENTENCES) {
        sentences.push(format!(
            "The nodes had {}; `gpuwhy report` lists them.",
            words::count(more as u64, "more event")
        ));
    }
    // One screen shows only the first few sentences, and the job's own account comes first.
    let at = verdict.evidence.len().min(2);
    let rest = sentences.split_off(sentences.len().min(1));
    verdict.evidence.splice(at..at, sentences);
    if before.is_trouble() {
        verdict.evidence.extend(gauges::evidence(scene, before, verdict.busy));
    }
    verdict.evidence.extend(rest);
    if verdict.kind.is_trouble() {
        let is_blind =
            |state| matches!(state, SourceState::Stuck | SourceState::Failed | SourceState::Crashed);
        let gaps = nodes
            .iter()
            .flat_map(Node::gaps)
            .filter(|(source, _)| !source.is_plugin && is_blind(source.state));
        verdict.gaps.extend(gaps.map(|(_, gap)| gap).take(MOST_SENTENCES));
    }
    finding
}

impl Clue<'_> {
    fn blame(self) -> Blame {
        match (self.event.kind, self.event.code) {
            (NodeEventKind::Xid, Some(code)) => xids::explain(code).1,
            (NodeEventKind::GpuLost, _) if !self.event.is_over => Blame::Fatal,
            (NodeEventKind::GpuLost | NodeEventKind::Ecc, _) => Blame::Hardware,
            _ => Blame::Other,
        }
    }

    /// The most telling first. An Xid says more than that the GPU is gone.
    fn rank(self) -> u8 {
        match (self.blame(), self.event.kind) {
            (Blame::Fatal | Blame::Hardware, NodeEventKind::Xid) => 0,
            (Blame::Fatal | Blame::Hardware, _) => 1,
            (_, NodeEventKind::OomKill) => 2,
            (_, NodeEventKind::LinkDown) => 3,
            (_, NodeEventKind::Retries) => 5,
            _ => 4,
        }
    }

    /// Outside the job's cgroup, a kill may be anyone's.
    fn may_concern_the_job(self) -> bool {
        match (self.event.kind, self.event.usage) {
            (NodeEventKind::Unknown, _) | (_, Usage::Unused) => false,
            (NodeEventKind::OomKill, Usage::Unknown) => self.node.alone || self.event.device == "cgroup",
            _ => true,
        }
    }

    fn is_worth_telling(self, is_trouble: bool, onset: u64) -> bool {
        let is_recent =
            self.node.alone || (is_trouble && self.event.last_unix_ms.saturating_add(CLOSE_MS) >= onset);
        match (self.event.kind, self.blame()) {
            (NodeEventKind::Retries, _) => is_recent && self.event.count >= MANY_RETRIES,
            (NodeEventKind::Xid, Blame::Program | Blame::Other) => is_recent,
            (NodeEventKind::OomKill, _) if self.event.device != "cgroup" => is_recent,
            _ => true,
        }
    }

    fn is_the_only_gpu(self) -> bool {
        self.node.gpus.iter().filter(|gpu| gpu.usage != Usage::Unused).count() <= 1
    }
}

/// What there is to explain.
struct Case<'a> {
    kind: Kind,
    /// The job's own evidence explains it: a deadlock, a mismatch, or work in progress.
    is_settled: bool,
    waits_for_network: bool,
    ending: Option<Ending>,
    has_killed_rank: bool,
    /// Where the ranks are that are absent or have ended.
    culprit_hosts: Vec<&'a str>,
}

impl<'a> Case<'a> {
    fn new(scene: Scene<'a>, finding: &Finding) -> Self {
        let verdict = &finding.verdict;
        let culprits: std::collections::HashSet<u32> = verdict.culprits.iter().copied().collect();
        let is_elsewhere =
            matches!(verdict.kind, Kind::RankAbsent | Kind::RankExited) && !scene.snapshot.nodes.is_empty();
        let culprits = scene
            .processes()
            .filter(|process| is_elsewhere && process.rank.is_some_and(|rank| culprits.contains(&rank)));
        let is_proved = verdict.confidence == Confidence::Certain
            && (verdict.kind == Kind::HostWait || !verdict.gpu_groups.is_empty());
        let is_network = |library: &str| NETWORK_LIBRARIES.iter().any(|name| library.contains(name));
        let has_events = scene.snapshot.nodes.iter().any(|node| !node.events.is_empty());
        Self {
            kind: verdict.kind,
            is_settled: verdict.busy
                || (is_proved && verdict.kind != Kind::GpuFault)
                || matches!(verdict.kind, Kind::Paused | Kind::CollectiveMismatch | Kind::GridNotResident),
            waits_for_network: matches!(verdict.kind, Kind::GpuWait | Kind::DriverWait | Kind::Unknown)
                || (verdict.kind == Kind::HostWait
                    && has_events
                    && scene
                        .actors()
                        .any(|actor| scene.hint(actor.thread).is_some_and(|hint| is_network(&hint.library)))),
            ending: scene.snapshot.ending,
            has_killed_rank: scene
                .processes()
                .any(|process| process.exit.and_then(|exit| exit.how).is_some_and(was_killed)),
            culprit_hosts: crate::coalesce::distinct(culprits.map(|process| scene.host_of(process))),
        }
    }

    /// Without a stall or a GPU fault, and not at someone's request.
    fn has_failed(&self) -> bool {
        match self.ending.filter(|_| !self.kind.is_trouble()) {
            None | Some(Ending::Status(0) | Ending::KillAfter) => false,
            Some(ending) => !was_asked_to_end(ending),
        }
    }

    fn is_caused_by(&self, clue: Clue) -> Option<Confidence> {
        let (event, blame, is_used) = (clue.event, clue.blame(), clue.event.usage == Usage::Used);
        let is_gpu = matches!(blame, Blame::Fatal | Blame::Hardware);
        let is_there = self.culprit_hosts.is_empty()
            || self.culprit_hosts.binary_search(&clue.node.host.as_str()).is_ok();
        let is_open = self.kind.is_trouble() && !self.is_settled && is_there;
        let is_killed = self.ending.is_some_and(was_killed) || self.has_killed_rank;
        let if_so = |is_so: bool, confidence| is_so.then_some(confidence);
        match event.kind {
            _ if clue.node.alone => if_so(
                is_gpu || matches!(event.kind, NodeEventKind::LinkDown | NodeEventKind::OomKill),
                Confidence::Certain,
            ),
            // A job cannot go on without its GPU, so this needs no other sign.
            _ if blame == Blame::Fatal && is_used && self.ending.is_none() && !self.kind.is_trouble() => {
                if_so(
                    self.kind == Kind::Idle || (self.kind == Kind::Healthy && clue.is_close),
                    Confidence::Certain,
                )
            }
            _ if is_gpu => {
                let is_near = clue.is_close || (event.kind == NodeEventKind::GpuLost && !event.is_over);
                let confidence = match () {
                    _ if is_used && blame == Blame::Fatal => Confidence::Certain,
                    _ if is_used || clue.is_the_only_gpu() => Confidence::Likely,
                    _ => Confidence::Guess,
                };
                if_so(
                    is_near && (self.has_failed() || (is_open && (is_used || self.kind != Kind::HostWait))),
                    confidence,
                )
            }
            _ if !clue.is_close => None,
            NodeEventKind::OomKill if is_used => {
                let (is_own, is_hurt) =
                    (event.device == "cgroup", self.has_failed() || (is_open && self.kind != Kind::GpuFault));
                if_so(
                    is_hurt && (is_own || is_killed),
                    if is_own && is_killed { Confidence::Certain } else { Confidence::Likely },
                )
            }
            NodeEventKind::LinkDown => if_so(
                (is_open && self.waits_for_network) || (self.has_failed() && is_used && !is_killed),
                if event.is_over { Confidence::Guess } else { Confidence::Likely },
            ),
            _ => None,
        }
    }
}

/// A shell passes SIGKILL on as 137.
fn was_killed(ending: Ending) -> bool {
    matches!(ending, Ending::Signal(9) | Ending::Status(137) | Ending::LauncherKilled)
}

/// The verdict so far becomes the account of what the fault did to the job.
fn blame(scene: Scene, clue: Clue, confidence: Confidence, verdict: &mut Verdict) {
    let Clue { node, event, .. } = clue;
    let when = phrases::when(event, scene.snapshot.taken_unix_ms);
    let effect = match scene.snapshot.ending {
        _ if node.alone => format!("That was {when}."),
        _ if verdict.kind.is_trouble() => format!("That was {when}. {}.", verdict.summary),
        Some(ending) => format!("That was {when}, and then the job {}.", words::ending(ending)),
        None => format!("That was {when}. The job uses this GPU, and cannot go on with it."),
    };
    verdict.evidence.insert(0, effect);
    let gpu = node.gpus.iter().find(|gpu| (&gpu.source, &gpu.device) == (&event.source, &event.device));
    let users = gpu.map_or(&[][..], |gpu| &gpu.pids);
    let ranks = |is_hit: &dyn Fn(&Process) -> bool| -> Vec<u32> {
        let here = scene.processes().filter(|process| scene.host_of(process) == node.host);
        here.filter(|process| is_hit(process)).filter_map(|process| process.rank).collect()
    };
    let choices = [
        ranks(&|process| users.contains(&process.host.pid)),
        ranks(&|process| process.exit.and_then(|exit| exit.how).is_some_and(was_killed)),
        if verdict.kind == Kind::RankExited { verdict.culprits.clone() } else { Vec::new() },
        ranks(&|_| true),
    ];
    verdict.culprits = choices.into_iter().find(|ranks| !ranks.is_empty()).unwrap_or_default();
    verdict.summary = words::capitalised(&describe_event(node, event));
    verdict.next_steps = phrases::advice(node, event);
    (verdict.kind, verdict.confidence, verdict.busy) = (Kind::NodeFault, confidence, false);
}
