//! Gives each of a watcher's processes its rank, from all that is known of all of them.

use std::collections::BTreeMap;
use std::time::Instant;

use gpuwhy_recording::snapshot::ProcessGroup;

use super::communicators::{self, Membership};
use super::variables::{LOCAL_DEPTH, Launched, Variables};

/// A chain of parents is followed this far. Reused pids can make it a circle.
pub const DEEPEST: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    /// The first that it was seen with.
    pub parent: u32,
    pub started_ticks: u64,
    pub began: Instant,
    pub ended: Option<Instant>,
    /// The same for processes whose command lines differ only in numbers.
    pub command: u64,
    pub variables: Variables,
    pub group: Option<ProcessGroup>,
    pub communicators: Vec<Membership>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub launched: Launched,
    /// It is the rank, and not a helper of one.
    pub is_own: bool,
}

impl Known {
    /// It takes part in collectives with other processes.
    pub fn is_member(&self) -> bool {
        self.group.is_some() || !self.communicators.is_empty()
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.ended.is_none_or(|at| other.began < at) && other.ended.is_none_or(|at| self.began < at)
    }

    fn size(&self) -> Option<u32> {
        self.group.map(|group| group.size).or(self.communicators.iter().map(|one| one.size).max())
    }
}

/// By pid. A launcher has no number.
pub fn number(all: &BTreeMap<u32, Known>) -> BTreeMap<u32, Number> {
    let stands_out = |one: &Known| {
        let is_inherited = all.get(&one.parent).is_some_and(|it| one.variables.has_rank_of(&it.variables));
        one.is_member() || one.variables.launched().is_some() && !is_inherited
    };
    let heads: Vec<(u32, &Known)> =
        all.iter().filter(|(_, one)| stands_out(one)).map(|(pid, one)| (*pid, one)).collect();
    let mut own: BTreeMap<u32, Launched> = BTreeMap::new();
    for (pid, one) in &heads {
        let others = heads.iter().filter(|(other, it)| other != pid && it.overlaps(one));
        own.extend(own_rank(one, &others.map(|(_, it)| *it).collect::<Vec<_>>()).map(|rank| (*pid, rank)));
    }
    let innermost = own.values().map(|launched| launched.depth).min();
    own.retain(|_, launched| Some(launched.depth) == innermost);
    drop_launchers(all, &mut own);
    add_siblings(all, &mut own);
    let inherited = |pid: u32| {
        let lineage = std::iter::successors(Some(pid), |pid| Some(all.get(pid)?.parent));
        let (head, launched) = lineage.take(DEEPEST).find_map(|pid| own.get_key_value(&pid))?;
        Some((pid, Number { launched: *launched, is_own: *head == pid }))
    };
    all.keys().copied().filter_map(inherited).collect()
}

fn own_rank(one: &Known, others: &[&Known]) -> Option<Launched> {
    let (variables, given) = (&one.variables, one.variables.launched());
    // `srun` gives one rank to all the workers that a task starts, and an operator to all those of a pod.
    let is_twin = |other: &&Known| {
        let are_peers = match (one.group, other.group) {
            (Some(own), Some(its)) => own.size == its.size && own.rank != its.rank,
            _ => one.communicators.iter().any(|own| other.communicators.iter().any(|its| its.id == own.id)),
        };
        let are_apart = variables.local.zip(other.variables.local).is_some_and(|(own, its)| own != its);
        other.variables.launched() == given && (are_peers || are_apart)
    };
    let is_shared = others.iter().any(is_twin);
    if !is_shared && given.is_some_and(|given| given.depth < LOCAL_DEPTH) {
        return given;
    }
    let local_ranks = others.iter().filter_map(|other| other.variables.local).chain(variables.local);
    let per_node = variables.torch().local_size.or(local_ranks.max().map(|last| last.saturating_add(1)));
    let node = variables.node.or(given.filter(|given| given.depth < LOCAL_DEPTH).map(|given| given.rank));
    let counted = per_node.and_then(|per_node| variables.across_nodes(node, per_node));
    let of_nccl = || {
        let all: Vec<_> = others.iter().chain([&one]).map(|it| &it.communicators[..]).collect();
        communicators::rank(&one.communicators, &all)
    };
    // A communicator may be of a part of the job.
    let spans_job = is_shared && variables.torch().rank.is_some()
        || match variables.torch().size {
            Some(size) => one.size() == Some(size),
            None => one.size() > per_node,
        };
    let of_peers = || one.group.map(|group| group.rank).or_else(of_nccl);
    let rank = spans_job.then(of_peers).flatten().or(counted).or_else(of_peers);
    let depth = given.filter(|_| !is_shared).map_or(0, |given| given.depth);
    Some(Launched { depth, rank: rank? })
}

/// A launcher may set its own variables, for its children to inherit. Rank 0 may start the others too.
fn drop_launchers(all: &BTreeMap<u32, Known>, own: &mut BTreeMap<u32, Launched>) {
    let is_launcher = |(pid, launched): &(&u32, &Launched)| {
        let ranks = || own.iter().filter(|(child, _)| all[child].parent == **pid);
        let takes_its_place = |(child, its): (&u32, &Launched)| {
            its.rank < launched.rank || its.rank == launched.rank && all[child].is_member()
        };
        !all[pid].is_member() && ranks().any(|(_, its)| its != *launched) && ranks().any(takes_its_place)
    };
    let launchers: Vec<(u32, Launched)> =
        own.iter().filter(is_launcher).map(|(pid, it)| (*pid, *it)).collect();
    for (launcher, launched) in launchers {
        own.remove(&launcher);
        let children = || all.iter().filter(|(_, one)| one.parent == launcher);
        let commands: Vec<u64> =
            children().filter(|(pid, _)| own.contains_key(pid)).map(|(_, one)| one.command).collect();
        let heirs = children().filter(|(_, one)| commands.contains(&one.command));
        heirs.for_each(|(pid, _)| _ = own.entry(*pid).or_insert(launched));
    }
}

/// A process that has joined nothing yet has the rank of its place among its like, if all the others have that.
fn add_siblings(all: &BTreeMap<u32, Known>, own: &mut BTreeMap<u32, Launched>) {
    let mut families: BTreeMap<(u32, u64), Vec<(u32, &Known)>> = BTreeMap::new();
    all.iter()
        .for_each(|(pid, one)| families.entry((one.parent, one.command)).or_default().push((*pid, one)));
    for mut family in families.into_values() {
        family.sort_by_key(|(pid, one)| (one.started_ticks, *pid));
        let Some(&(_, last)) = family.iter().rfind(|(pid, one)| one.is_member() && own.contains_key(pid))
        else {
            continue;
        };
        family.retain(|(_, one)| one.overlaps(last));
        let placed = || (0..).zip(&family).map(|(place, (pid, _))| (place, *pid));
        let firsts: Vec<(i64, usize)> = placed()
            .filter_map(|(place, pid)| own.get(&pid).map(|it| (i64::from(it.rank) - place, it.depth)))
            .collect();
        let (first, depth) = firsts[0];
        if firsts.iter().any(|other| other.0 != first) {
            continue;
        }
        for (place, pid) in placed() {
            let is_free =
                |rank: &u32| !own.iter().any(|(it, its)| its.rank == *rank && all[it].overlaps(last));
            let rank = u32::try_from(first + place).ok().filter(|rank| Some(*rank) < last.size());
            if let Some(rank) = rank.filter(is_free) {
                own.entry(pid).or_insert(Launched { depth, rank });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::variables::tests::variables;
    use super::*;

    /// Pids count from 1. Each process is its parent's pid, its command, its variables, and its rank in a group of 4.
    fn ranks(processes: &[(u32, u64, &str, Option<u32>)]) -> Vec<Option<u32>> {
        let began = Instant::now();
        let known = |&(parent, command, words, rank): &(u32, u64, &str, Option<u32>)| Known {
            parent,
            started_ticks: 0,
            began,
            ended: None,
            command,
            variables: variables(words),
            group: rank.map(|rank| ProcessGroup { rank, size: 4, is_forming: false }),
            communicators: Vec::new(),
        };
        let all: BTreeMap<u32, Known> = (1..).zip(processes.iter().map(known)).collect();
        let numbers = number(&all);
        all.keys().map(|pid| Some(numbers.get(pid)?.launched.rank)).collect()
    }

    #[test]
    fn a_first_rank_may_start_the_others_of_its_node() {
        for outer in ["NODE_RANK=1", "SLURM_PROCID=1", "RANK=1"] {
            let [first, second] = [0, 1].map(|local| format!("{outer} LOCAL_RANK={local}"));
            let job = [(0, 1, &*first, None), (1, 1, &*second, None), (1, 1, &first, None)];
            assert_eq!(ranks(&job), [Some(2), Some(3), Some(2)], "{outer}");
        }
    }

    #[test]
    fn a_launcher_is_no_rank_whatever_variables_it_has() {
        let expected = [None, Some(0), Some(1)];
        assert_eq!(
            ranks(&[(0, 1, "RANK=1", None), (1, 2, "RANK=0", None), (1, 2, "RANK=1", None)]),
            expected
        );
        assert_eq!(
            ranks(&[(0, 1, "RANK=0", None), (1, 2, "RANK=0", Some(0)), (1, 2, "RANK=1", None)]),
            expected
        );
        let task = "SLURM_PROCID=0";
        assert_eq!(ranks(&[(0, 1, task, None), (1, 2, task, Some(0)), (1, 2, task, Some(1))]), expected);
    }

    #[test]
    fn a_launcher_that_tells_processes_apart_is_believed() {
        let job = [(0, 1, "SLURM_PROCID=6", Some(2)), (0, 1, "SLURM_PROCID=7", Some(3))];
        assert_eq!(ranks(&job), [Some(6), Some(7)]);
    }

    #[test]
    fn a_worker_that_has_not_joined_has_the_rank_of_its_place() {
        let spawned = |ranks: [Option<u32>; 3]| {
            [(0, 1, "", None), (1, 2, "", None)].into_iter().chain(ranks.map(|rank| (1, 3, "", rank)))
        };
        let found = |given| ranks(&spawned(given).collect::<Vec<_>>());
        assert_eq!(found([Some(0), None, Some(2)]), [None, None, Some(0), Some(1), Some(2)]);
        assert_eq!(found([Some(2), None, Some(0)]), [None, None, Some(2), None, Some(0)]);
    }
}
