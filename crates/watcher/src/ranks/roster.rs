//! What is known of the processes' ranks. The recorder tells it of the rings, and the survey of the rest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::Pulse;
use gpuwhy_recording::snapshot::ProcessGroup;

use super::communicators::Membership;
use super::numbering::{self, Known, Number};
use super::variables::{Launched, Variables};

/// Ended processes still tell of the ranks of their siblings and their orphans. This many are kept.
const MOST_ENDED: usize = 128;

#[derive(Default)]
pub struct Roster {
    known: BTreeMap<u32, Known>,
    numbers: BTreeMap<u32, Number>,
    is_stale: bool,
    /// The depth of the launcher whose ranks count. Without one, every process is rank 0.
    innermost: Option<usize>,
    world_size: Option<u32>,
}

impl Roster {
    /// Nothing is learned of a process before this. One that has been reaped has no pulse.
    pub fn meet(&mut self, pid: u32, pulse: Option<Pulse>) {
        let started_ticks = pulse.map_or(0, |pulse| pulse.started_ticks);
        if self.known.get(&pid).is_some_and(|known| pulse.is_none() || known.started_ticks == started_ticks) {
            return;
        }
        let age = pulse.map_or(Duration::ZERO, |pulse| pulse.least_age());
        let known = Known {
            parent: pulse.map_or(0, |pulse| pulse.parent),
            started_ticks,
            began: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
            ended: None,
            command: 0,
            variables: Variables::default(),
            group: None,
            communicators: Vec::new(),
        };
        self.known.insert(pid, known);
        self.is_stale = true;
    }

    fn learn(&mut self, pid: u32, change: impl FnOnce(&mut Known)) {
        let Some(known) = self.known.get_mut(&pid) else { return };
        let before = known.clone();
        change(known);
        self.is_stale |= *known != before;
    }

    pub fn learn_variables(&mut self, pid: u32, variables: Variables) {
        self.learn(pid, |known| known.variables.update(variables));
    }

    pub fn learn_command(&mut self, pid: u32, command: u64) {
        self.learn(pid, |known| known.command = command);
    }

    /// A process keeps its rank when it has destroyed its communicators.
    pub fn learn_communicators(&mut self, pid: u32, communicators: Vec<Membership>) {
        if !communicators.is_empty() {
            self.learn(pid, |known| known.communicators = communicators);
        }
    }

    /// A fork has a copy of its parent's group, and is no member of it.
    pub fn learn_group(&mut self, pid: u32, group: ProcessGroup) {
        let place = |group: ProcessGroup| (group.rank, group.size);
        let parent = |known: &&Known| self.known.get(&known.parent);
        let mut above = std::iter::successors(self.known.get(&pid), parent).skip(1).take(numbering::DEEPEST);
        if group.size > 1 && above.all(|known| known.group.map(place) != Some(place(group))) {
            self.learn(pid, |known| known.group = Some(group));
        }
    }

    pub fn has_ended(&mut self, pid: u32, at: Instant) {
        self.learn(pid, |known| _ = known.ended.get_or_insert(at));
    }

    /// Brings the answers below up to what has been learned.
    pub fn settle(&mut self) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let ended =
            self.known.iter().filter_map(|(pid, known)| Some((self.is_rank(*pid), known.ended?, *pid)));
        let mut ended: Vec<_> = ended.collect();
        ended.sort_unstable();
        for (.., pid) in ended.into_iter().rev().skip(MOST_ENDED) {
            self.known.remove(&pid);
        }
        self.numbers = numbering::number(&self.known);
        let ranks = self.numbers.iter().filter(|(_, number)| number.is_own);
        let latest = ranks.map(|(pid, number)| (&self.known[pid], number.launched));
        if let Some((known, Launched { depth, rank })) = latest.max_by_key(|(known, _)| known.began) {
            let before = self.world_size.filter(|_| self.innermost == Some(depth));
            (self.innermost, self.world_size) = (Some(depth), known.variables.world_size(rank).or(before));
        }
    }

    /// What a launcher or its peers have told it, or the process above it.
    pub fn number(&self, pid: u32) -> Option<Number> {
        self.numbers.get(&pid).copied()
    }

    /// `None` for a launcher's own processes.
    pub fn rank(&self, pid: u32) -> Option<u32> {
        self.number(pid).map(|number| number.launched.rank).or(self.innermost.is_none().then_some(0))
    }

    /// It is a rank, and not a helper of one.
    pub fn is_rank(&self, pid: u32) -> bool {
        self.number(pid).is_some_and(|number| number.is_own)
    }

    pub fn is_member(&self, pid: u32) -> bool {
        self.known.get(&pid).is_some_and(Known::is_member)
    }

    pub fn began(&self, pid: u32) -> Option<Instant> {
        Some(self.known.get(&pid)?.began)
    }

    /// When the first of the processes began that have taken this rank since then.
    pub fn restarted_at(&self, rank: u32, since: Instant) -> Option<Instant> {
        let ranks = self.numbers.iter().filter(|(_, it)| it.is_own && it.launched.rank == rank);
        ranks.map(|(pid, _)| self.known[pid].began).filter(|began| *began > since).min()
    }

    pub fn innermost(&self) -> Option<usize> {
        self.innermost
    }

    pub fn world_size(&self) -> Option<u32> {
        self.world_size
    }
}
