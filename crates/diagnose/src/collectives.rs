//! Matches collectives across ranks, and finds how far each rank's GPU can have got.
//!
//! The black box sees what is enqueued, and only later what has finished. So the queues are played through:
//! a collective passes when it is first in the queue of all its ranks. What is left stands where the GPUs stand.

use std::cmp::Reverse;

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{Collective, Communicator};

use crate::coalesce::{coalesce, distinct};
use crate::digests::{Divergence, divergence, is_ambiguous};
use crate::ranks::Rank;

/// A rank, by its place among the job's, in one communicator.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub rank: usize,
    pub communicator: &'a Communicator,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub member: Member<'a>,
    pub collective: &'a Collective,
}

#[derive(Default)]
pub struct Group<'a> {
    /// Those that have begun the fewest collectives come first.
    pub members: Vec<Member<'a>>,
    by_rank: HashMap<u32, Member<'a>>,
    pub size: Option<u32>,
    miscounted: bool,
}

/// One collective, or one send with its receive.
pub struct Instance<'a> {
    pub communicator: u64,
    /// Every rank's record of it, finished or not.
    pub entries: Vec<Entry<'a>>,
    /// The live ranks that have it in their queues.
    pub queued: Vec<usize>,
    /// The ranks that have not enqueued it.
    pub absent: Vec<usize>,
    /// How many of its ranks are not in the snapshot.
    pub unseen: u32,
    /// Since the first rank came. `None` for a send or a receive, which may be posted long before the other.
    pub open_ms: Option<u64>,
    arrived: usize,
    pub passes: bool,
}

pub struct Collectives<'a> {
    pub groups: HashMap<u64, Group<'a>>,
    pub all: Vec<Instance<'a>>,
    /// For each rank, the instances that are not known to have finished. Those of one batch run together.
    pub queues: Vec<Vec<Vec<usize>>>,
    /// For each rank, the batch that does not pass.
    heads: Vec<usize>,
}

/// The sender and the receiver.
fn ends(entry: Entry) -> Option<(u32, u32)> {
    let (own, peer) = (entry.member.communicator.rank, entry.collective.peer?);
    entry
        .collective
        .is_point_to_point()
        .then(|| if entry.collective.is_send() { (own, peer) } else { (peer, own) })
}

impl<'a> Instance<'a> {
    fn add(&mut self, entry: Entry<'a>) {
        let age = (!entry.collective.is_point_to_point()).then_some(entry.collective.age_ms);
        self.open_ms = self.open_ms.max(age);
        self.entries.push(entry);
    }

    /// The record of the rank that has waited longest.
    pub fn oldest(&self) -> Entry<'a> {
        let key = |entry: &&Entry| (!entry.collective.finished, entry.collective.age_ms);
        *self.entries.iter().max_by_key(key).expect("an instance is made for an entry")
    }
}

fn disagree(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.collective.shape() != entries[0].collective.shape())
}

impl<'a> Collectives<'a> {
    pub fn new(ranks: &[Rank<'a>]) -> Self {
        let mut matched =
            Self { groups: groups(ranks), all: Vec::new(), queues: Vec::new(), heads: Vec::new() };
        let mut known = HashMap::default();
        let entries = |rank: usize| {
            ranks[rank].communicators().iter().flat_map(move |communicator| {
                let member = Member { rank, communicator };
                communicator.recent.iter().map(move |collective| Entry { member, collective })
            })
        };
        let key = |entry: Entry| (entry.member.communicator.id, ends(entry), entry.collective.order);
        for (index, rank) in ranks.iter().enumerate() {
            let mut queue = Vec::new();
            for entry in entries(index).filter(|entry| !entry.collective.finished) {
                let communicator = entry.member.communicator;
                if communicator.destroyed || matched.groups[&communicator.id].miscounted {
                    continue;
                }
                let instance = *known.entry(key(entry)).or_insert_with(|| {
                    matched.all.push(matched.groups[&communicator.id].instance(entry));
                    matched.all.len() - 1
                });
                if !rank.has_ended() && matched.all[instance].queued.last() != Some(&index) {
                    matched.all[instance].queued.push(index);
                    queue.push((entry.collective.batch, instance));
                }
            }
            queue.sort_unstable();
            // A process that drives several GPUs has a queue for each, so its own order says nothing.
            let has_many = matched.has_many_gpus(*rank);
            let batches = queue.chunk_by(|a, b| has_many || a.0 == b.0);
            matched
                .queues
                .push(batches.map(|batch| batch.iter().map(|(_, instance)| *instance).collect()).collect());
        }
        for entry in (0..ranks.len()).flat_map(entries) {
            known.get(&key(entry)).into_iter().for_each(|instance| matched.all[*instance].add(entry));
        }
        matched.play();
        matched
    }

    fn has_many_gpus(&self, rank: Rank) -> bool {
        let ids = rank.communicators().iter().map(|communicator| communicator.id);
        distinct(ids).len() < rank.communicators().len()
    }

    fn play(&mut self) {
        self.heads = vec![0; self.queues.len()];
        let mut left = vec![0; self.queues.len()];
        let mut arriving: Vec<usize> = (0..self.queues.len()).collect();
        while let Some(rank) = arriving.pop() {
            let Some(batch) = self.queues[rank].get(self.heads[rank]) else { continue };
            left[rank] = batch.len();
            for instance in batch {
                let instance = &mut self.all[*instance];
                instance.arrived += 1;
                if instance.arrived < instance.queued.len()
                    || !instance.absent.is_empty()
                    || disagree(&instance.entries)
                {
                    continue;
                }
                instance.passes = true;
                for &other in &instance.queued {
                    left[other] -= 1;
                    if left[other] == 0 {
                        self.heads[other] += 1;
                        arriving.push(other);
                    }
                }
            }
        }
    }

    /// The instances at which a rank's GPU stands.
    pub fn heads(&self, rank: usize) -> impl Iterator<Item = usize> {
        self.queues[rank]
            .get(self.heads[rank])
            .into_iter()
            .flatten()
            .copied()
            .filter(|instance| !self.all[*instance].passes)
    }

    /// The ranks that have enqueued an instance behind one that does not pass.
    pub fn held_up(&self, instance: usize) -> impl Iterator<Item = usize> {
        self.all[instance]
            .queued
            .iter()
            .copied()
            .filter(move |rank| !self.heads(*rank).any(|head| head == instance))
    }
}

fn groups<'a>(ranks: &[Rank<'a>]) -> HashMap<u64, Group<'a>> {
    let mut groups: HashMap<u64, Group> = HashMap::default();
    for (rank, process) in ranks.iter().enumerate() {
        for communicator in process.communicators() {
            let (group, member) = (groups.entry(communicator.id).or_default(), Member { rank, communicator });
            group.members.push(member);
            group.by_rank.insert(communicator.rank, member);
            group.size = group.size.max(communicator.size);
            group.miscounted |= communicator.miscounted;
        }
    }
    for group in groups.values_mut() {
        group.members.sort_by_key(|member| member.communicator.collectives);
        group.miscounted |=
            group.size.is_none() && is_ambiguous(group.members.iter().map(|it| it.communicator));
    }
    groups
}

impl<'a> Group<'a> {
    pub fn rank_of(&self, rank_in_it: u32) -> Option<usize> {
        Some(self.by_rank.get(&rank_in_it)?.rank)
    }

    pub fn has_diverged(&self) -> bool {
        self.members.iter().any(|member| member.communicator.has_diverged)
    }

    /// Its parties are places in `members`.
    pub fn divergence(&self) -> Option<Divergence> {
        divergence(&self.members.iter().map(|member| member.communicator).collect::<Vec<_>>())
    }

    /// Every rank's record of the earliest collective on which they disagree, whether it has finished or not.
    pub fn first_mismatch(&self) -> Option<Vec<Entry<'a>>> {
        let entries = self.members.iter().filter(|_| !self.miscounted).flat_map(|member| {
            member.communicator.recent.iter().map(|collective| Entry { member: *member, collective })
        });
        let calls = coalesce(entries, |entry| (ends(*entry), entry.collective.order)).into_iter();
        let earliest =
            |entries: &Vec<Entry>| (Reverse(entries[0].collective.age_ms), entries[0].collective.batch);
        let odd = calls.map(|(_, entries)| entries).filter(|entries| disagree(entries));
        let (mut peers, mut all): (Vec<_>, Vec<_>) = odd.partition(|entries| ends(entries[0]).is_some());
        all.sort_by_key(|entries| entries[0].collective.order);
        peers.sort_by_key(earliest);
        all.into_iter().take(1).chain(peers.into_iter().take(1)).min_by_key(earliest)
    }

    fn instance(&self, entry: Entry<'a>) -> Instance<'a> {
        let (own, collective) = (entry.member.communicator, entry.collective);
        let (absent, unseen) = match collective.peer.filter(|_| collective.is_point_to_point()) {
            Some(peer) => {
                let has_begun = |peer: &Member| {
                    let counts = peer.communicator.peers.iter().find(|counts| counts.rank == own.rank);
                    let begun = counts
                        .map(|counts| if collective.is_send() { counts.receives } else { counts.sends });
                    begun.unwrap_or(0) >= collective.order
                };
                let peer = self.by_rank.get(&peer);
                (
                    peer.filter(|peer| !has_begun(peer)).map(|peer| peer.rank).into_iter().collect(),
                    peer.is_none().into(),
                )
            }
            None => {
                let behind = self
                    .members
                    .iter()
                    .take_while(|member| member.communicator.collectives < collective.order);
                let unseen = self.size.unwrap_or(0).saturating_sub(self.by_rank.len() as u32);
                (behind.map(|member| member.rank).collect(), unseen)
            }
        };
        Instance {
            communicator: own.id,
            entries: Vec::new(),
            queued: Vec::new(),
            absent,
            unseen,
            open_ms: None,
            arrived: 0,
            passes: false,
        }
    }
}
