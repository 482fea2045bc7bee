//! The edges between ranks: through collectives, and through waits that do not say for whom.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::WaitKind;

use super::node::{Edges, Node};
use super::solver::Outlook;
use crate::collectives::Collectives;
use crate::job::{Job, ProcessId, waits_of};
use crate::ranks::{self, PeerWait, Rank};
use crate::warps::Warps;

/// Ranks are known by their places in `all`.
pub struct Ranks<'a> {
    pub all: Vec<Rank<'a>>,
    pub(crate) collectives: Collectives<'a>,
    pub peer_waits: Vec<Option<PeerWait<'a>>>,
    /// Those that wait neither for others nor for their GPUs.
    pub free: Vec<usize>,
    of_process: HashMap<ProcessId, usize>,
}

impl<'a> Ranks<'a> {
    pub fn new(job: &Job<'a>, warps: Option<&Warps<'a>>) -> Self {
        let all = ranks::of(job);
        let mut ranks = Self {
            collectives: Collectives::new(&all),
            peer_waits: all.iter().map(|rank| rank.host_wait(job)).collect(),
            free: Vec::new(),
            of_process: all.iter().enumerate().map(|(index, rank)| (job.id(rank.process), index)).collect(),
            all,
        };
        if !(0..ranks.all.len()).any(|rank| ranks.stands(rank)) {
            let gpu_waits = ranks::gpu_waits(job, &ranks.all);
            for ((wait, gpu_wait), rank) in ranks.peer_waits.iter_mut().zip(gpu_waits).zip(&ranks.all) {
                let warps = warps.filter(|_| !rank.is_advancing());
                let in_warps = warps.and_then(|warps| warps.peer_wait(rank.number));
                *wait = in_warps.map(|(group, hint)| PeerWait::Warps(group, hint)).or(*wait).or(gpu_wait);
            }
        }
        let is_free = |index: &usize| {
            let rank = ranks.all[*index];
            let waits = waits_of(rank.process).iter().any(|wait| wait.lasted_ms >= job.waiting_ms())
                || ranks.stands(*index)
                || ranks.peer_waits[*index].is_some();
            rank.is_seen() && (rank.has_ended() || !waits)
        };
        ranks.free = (0..ranks.all.len()).filter(is_free).collect();
        ranks
    }

    /// Whether its GPU is at a collective that does not pass.
    pub fn stands(&self, rank: usize) -> bool {
        self.collectives.heads(rank).next().is_some()
    }

    /// What a thread that waits for its GPU or for peers needs of other ranks.
    pub(super) fn awaited_by(&self, process: ProcessId) -> Option<Node> {
        let rank = *self.of_process.get(&process)?;
        match self.peer_waits[rank] {
            _ if self.stands(rank) => Some(Node::Gpu(rank)),
            // A rank that has begun to shut down will not come, whoever else does.
            Some(PeerWait::Call(wait)) if wait.kind == WaitKind::Destroying => None,
            Some(_) if !self.free.is_empty() => Some(Node::Peers),
            _ => None,
        }
    }

    pub(super) fn of_rank(&self, job: &Job, index: usize) -> Edges {
        let (rank, process) = (self.all[index], job.id(self.all[index].process));
        let waits = self.peer_waits[index].is_some() || rank.blocking_wait().is_some();
        match self.awaited_by(process) {
            _ if rank.has_ended() => Edges::Root(Outlook::Never),
            Some(others) if waits => Edges::All(vec![others]),
            _ => Edges::All(vec![Node::Thread((process, rank.tid()))]),
        }
    }

    pub(super) fn of_gpu(&self, rank: usize) -> Edges {
        Edges::all_or(self.collectives.heads(rank).map(Node::Collective).collect(), Outlook::Working)
    }

    pub(super) fn of_collective(&self, instance: usize) -> Edges {
        let absent = self.collectives.all[instance].absent.iter().copied().map(Node::Rank);
        Edges::all_or(
            absent.chain(self.collectives.held_up(instance).map(Node::Gpu)).collect(),
            Outlook::Overdue,
        )
    }

    pub(super) fn of_peers(&self) -> Edges {
        Edges::all_or(self.free.iter().copied().map(Node::Rank).collect(), Outlook::Overdue)
    }
}
