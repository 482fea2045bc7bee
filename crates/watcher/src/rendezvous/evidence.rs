//! Which other watchers are of this job. A folder, a scheduler's job id and an address prove nothing: independent
//! runs share those.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::Ordering::Acquire;

use gpuwhy_inspect::proc;
use gpuwhy_ring::nccl::{Facts, MAX_COMMUNICATORS};

use crate::launch::{self, Endpoint, variable};
use crate::observer::Observer;

const WORLD_VARIABLES: [&str; 5] =
    ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"];
/// The innermost launcher's comes first.
const TASK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"];

/// Watchers that are one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The same in all of them, and a file's name.
    pub name: String,
    /// This watcher's lowest rank in it. If another has the same, there are two jobs after all.
    pub rank: Option<u32>,
}

impl Group {
    fn new(kind: &str, key: impl Hash, rank: Option<u32>) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        Self { name: format!("{kind}-{hash:016x}"), rank }
    }
}

/// The ranks that torchrun and its like number together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct World {
    size: u32,
    master: Option<String>,
    port: Option<String>,
    run: Option<String>,
}

impl World {
    /// With the rank in it.
    fn of(variable: impl Fn(&str) -> Option<String>) -> Option<(Self, u32)> {
        let [rank, size, master, port, run] = WORLD_VARIABLES.map(variable);
        let master = master.as_deref().map(launch::host_key);
        let world = Self { size: size?.parse().ok()?, master, port, run };
        // Libraries set a size of 1 for helpers of their own.
        (world.size > 1 || world.run.is_some()).then_some((world, rank?.parse().ok()?))
    }

    fn of_process(pid: u32) -> Option<(Self, u32)> {
        let found = proc::environment(pid, &WORLD_VARIABLES);
        Self::of(|name| Some(found.iter().find(|(key, _)| key == name)?.1.clone()))
    }
}

pub struct Evidence {
    /// What this watcher was started with, the strongest first.
    given: Vec<Group>,
    own_world: Option<World>,
    /// By pid, and by whether it had called the driver: just after a fork, the variables are still the parent's.
    worlds: BTreeMap<(u32, bool), Option<(World, u32)>>,
    /// The world of the ranks below this watcher, and those of them that it has seen.
    workers: Option<(World, BTreeSet<u32>)>,
    communicator: Option<Group>,
    communicator_changes: u64,
    refuted: Vec<Group>,
}

impl Evidence {
    pub fn new(launch: Option<&str>, rendezvous: Option<&Endpoint>) -> Self {
        let number = |name| variable(name)?.parse().ok();
        let task = TASK_VARIABLES.into_iter().find_map(number);
        let own_world = World::of(variable);
        let master = (variable("MASTER_ADDR").as_deref().map(launch::host_key), variable("MASTER_PORT"));
        let given = [
            launch.map(|launch| Group { name: format!("launch-{launch}"), rank: task }),
            rendezvous
                .map(|at| Group::new("rendezvous", (launch::host_key(&at.host), &at.port, &at.id), at.node)),
            own_world.as_ref().map(|(world, rank)| Group::new("world", world, Some(*rank))),
            number("PMI_SIZE").filter(|size| *size > 1).map(|size| Group::new("pmi", size, task)),
            number("NODE_RANK").map(|node| Group::new("nodes", master, Some(node))),
        ];
        Self {
            given: given.into_iter().flatten().collect(),
            own_world: own_world.map(|(world, _)| world),
            worlds: BTreeMap::new(),
            workers: None,
            communicator: None,
            communicator_changes: 0,
            refuted: Vec::new(),
        }
    }

    /// `None` if nothing shows that the job goes beyond this watcher.
    pub fn group(&self) -> Option<Group> {
        let is_whole = self.workers.as_ref().is_some_and(|(world, ranks)| ranks.len() >= world.size as usize);
        let workers =
            self.workers.iter().map(|(world, ranks)| Group::new("world", world, ranks.first().copied()));
        let launched = self.given.iter().cloned().chain(workers).filter(|_| !is_whole);
        launched.chain(self.communicator.clone()).find(|group| !self.refuted.contains(group))
    }

    /// Another watcher has this one's rank in the group.
    pub fn refute(&mut self, group: Group) {
        if !self.refuted.contains(&group) {
            self.refuted.push(group);
        }
    }

    pub fn update(&mut self, observer: &Observer) {
        let recorder = observer.recorder.lock();
        let live = || recorder.processes.iter().filter(|process| process.ended.is_none());
        let headers = || live().map(|process| process.tap.memory.header());
        let changes = headers().map(|header| u64::from(header.communicator_changes.load(Acquire))).sum();
        if std::mem::replace(&mut self.communicator_changes, changes) != changes {
            let numbers = 0..MAX_COMMUNICATORS as u32;
            let all = headers()
                .flat_map(|header| numbers.clone().filter_map(|number| header.communicator(number).get()));
            self.communicator = widest(all).or(self.communicator.take());
        }
        let on_gpu: Vec<u32> = live().map(|process| process.pid).collect();
        drop(recorder);
        let others = observer.tree.members.keys().map(|pid| (*pid, false));
        self.find_workers(others.chain(on_gpu.into_iter().map(|pid| (pid, true))).collect());
    }

    fn find_workers(&mut self, processes: BTreeSet<(u32, bool)>) {
        self.worlds.retain(|process, _| processes.contains(process));
        for process in processes {
            self.worlds.entry(process).or_insert_with(|| World::of_process(process.0));
        }
        let ranks =
            || self.worlds.values().flatten().filter(|(world, _)| Some(world) != self.own_world.as_ref());
        let Some(largest) = ranks().map(|(world, _)| world).max() else { return };
        self.workers.take_if(|(known, _)| known != largest);
        let (_, seen) = self.workers.get_or_insert_with(|| (largest.clone(), BTreeSet::new()));
        seen.extend(ranks().filter(|(world, _)| world == largest).map(|(_, rank)| *rank));
    }
}

/// The largest communicator that has ranks elsewhere. NCCL before 2.27 tells no size, and its first is taken.
fn widest(all: impl Iterator<Item = Facts>) -> Option<Group> {
    let mut by_id = BTreeMap::<u64, Vec<Facts>>::new();
    all.filter(|facts| facts.id != 0 && !facts.is_destroyed)
        .for_each(|facts| by_id.entry(facts.id).or_default().push(facts));
    by_id.retain(|_, local| local.len() != local[0].size as usize);
    let order = |facts: &Facts| {
        (std::cmp::Reverse(facts.size), if facts.size == 0 { facts.created_ticks } else { facts.id })
    };
    let (id, local) = by_id.iter().min_by_key(|(_, local)| order(&local[0]))?;
    Some(Group::new("nccl", id, local.iter().map(|facts| facts.rank).min()))
}
