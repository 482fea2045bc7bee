//! `rank-absent`, `rank-exited` and `collective-mismatch`: one verdict for all the ranks of a job.

mod absent;
mod aftermath;
mod culprit;
mod gates;
mod graph;
mod inside;
mod mismatch;
mod roster;
mod stacks;
mod victims;

use gpuwhy_recording::snapshot::{Wait, WaitKind};

use super::{Finding, callback, deadlock};
use crate::coalesce::distinct;
use crate::scene::Scene;
use crate::verdict::{Kind, Role};
pub use culprit::is_teardown;
use gates::Gates;
use graph::{Graph, Node};
use roster::Rank;

/// NCCL may take this long to load its kernels and connect, on many nodes or a loaded one.
const LONGEST_SET_UP_MS: u64 = 60_000;
const SETTING_UP: &str = "every rank has come, and NCCL is still setting up";
const SETTING_UP_ADVICE: &str = "If it does not end, set NCCL_DEBUG=INFO, and check that NCCL_SOCKET_IFNAME names an interface that all nodes share.";

/// Ranks are known by their places in `ranks`.
struct Job<'a> {
    scene: Scene<'a>,
    ranks: Vec<Rank<'a>>,
    gates: Gates<'a>,
    /// The ranks that wait neither for others nor for their GPUs.
    free: Vec<usize>,
}

pub fn find(scene: Scene) -> Option<Finding> {
    let ranks = roster::of(scene);
    let gates = Gates::new(&ranks);
    let mut job = Job { scene, ranks, gates, free: Vec::new() };
    job.free = (0..job.ranks.len()).filter(|rank| job.is_free(*rank)).collect();
    let mut finding =
        by_collectives(&job).or_else(|| stacks::find(&job)).or_else(|| aftermath::find(&job))?;

    // A deadlock inside the awaited rank is why it is absent. Anywhere else it is the surer news.
    if let Some(inner) = deadlock::find(scene).or_else(|| callback::find(scene)) {
        let is_why = inner.verdict.culprits.iter().any(|rank| finding.verdict.culprits.contains(rank));
        if finding.verdict.kind != Kind::RankAbsent || !is_why {
            return None;
        }
        let outer = &mut finding.verdict;
        outer.evidence.retain(|sentence| !sentence.starts_with("It is "));
        outer.evidence.insert(outer.evidence.len().min(1), format!("{}.", inner.verdict.summary));
        (outer.busy, outer.next_steps) = (inner.verdict.busy, inner.verdict.next_steps);
        finding.cast.splice(0..0, inner.cast.into_iter().filter(|(_, role)| *role == Role::Culprit));
    }
    Some(finding)
}

fn by_collectives(job: &Job) -> Option<Finding> {
    let stalled: Vec<usize> = (0..job.ranks.len()).filter(|rank| job.is_stalled(*rank)).collect();
    let standing = stalled.iter().copied().filter(|rank| job.gates.heads(*rank).next().is_some());
    let graph = Graph::from(job, standing.map(Node::Gpu));
    let roots = graph.roots();
    // NCCL often gets through a mismatch, with wrong data, and hangs some collectives later or not at all.
    let queued = stalled.iter().flat_map(|rank| job.gates.queues[*rank].iter().flatten().copied());
    let involved = graph.gates().chain(queued).map(|gate| job.gates.all[gate].communicator);
    let ended = job.gates.groups.keys().copied().filter(|_| job.scene.snapshot.ending.is_some());
    let mismatches =
        distinct(involved.chain(ended)).into_iter().filter_map(|id| job.gates.groups[&id].first_mismatch());
    if let Some(entries) = mismatches.max_by_key(|entries| entries[0].collective.age_ms) {
        return Some(mismatch::of_calls(job, &entries));
    }
    if graph.nodes.is_empty() {
        return inside::find(job, &stalled);
    }
    if roots.is_empty() {
        return mismatch::of_order(job, &graph.cycle());
    }
    // The ranks at the end of the chain may themselves be inside a collective that lacks nobody.
    let are_inside = roots.iter().all(|rank| job.ranks[*rank].blocking_wait().is_some());
    are_inside.then(|| inside::find(job, &roots)).flatten().or_else(|| absent::find(job, &graph, &roots))
}

impl Job<'_> {
    /// It has waited `--stall` for its queue, or a collective in its queue has lacked a rank for that long.
    fn is_stalled(&self, rank: usize) -> bool {
        let stall = self.scene.snapshot.stall_ms;
        let lacks_a_rank = |gate: usize| {
            let gate = &self.gates.all[gate];
            !gate.absent.is_empty() && gate.open_ms.is_some_and(|ms| ms >= stall)
        };
        let has_waited = !self.gates.queues[rank].is_empty() && self.ranks[rank].waited_ms() >= stall;
        has_waited || self.gates.heads(rank).any(lacks_a_rank)
    }

    fn is_free(&self, index: usize) -> bool {
        let rank = self.ranks[index];
        // Ranks get stuck one after another, so those that are nearly there count as waiting too.
        let waits = rank.waited_ms() >= self.scene.snapshot.stall_ms / 4;
        let stands = self.gates.heads(index).next().is_some();
        rank.has_ended() || !(waits || stands || rank.peer_wait(self.scene).is_some())
    }

    /// Whether these are all in NCCL's set-up, lack no other, and have not been there suspiciously long.
    fn is_setting_up(&self, ranks: &[usize]) -> bool {
        let sets_up = |wait: &Wait| {
            matches!(wait.kind, WaitKind::Creating | WaitKind::Collective)
                && wait.lasted_ms < LONGEST_SET_UP_MS
        };
        self.scene.unseen_ranks() == 0
            && ranks.iter().all(|rank| self.ranks[*rank].blocking_wait().is_some_and(sets_up))
    }

    fn numbers(&self, ranks: impl IntoIterator<Item = usize>) -> Vec<u32> {
        distinct(ranks.into_iter().map(|rank| self.ranks[rank].number))
    }

    /// "rank 2 (node17, pid 41873)", or "ranks 2,5"
    fn name(&self, ranks: &[usize]) -> String {
        match ranks {
            [rank] => self.scene.name(self.ranks[*rank].process),
            _ => crate::words::ranks(&self.numbers(ranks.iter().copied())),
        }
    }

    fn blame(&self, ranks: &[usize], finding: &mut Finding) {
        finding.verdict.culprits = self.numbers(ranks.iter().copied());
        ranks.iter().for_each(|rank| finding.cast(self.ranks[*rank].actor(), Role::Culprit));
    }
}
