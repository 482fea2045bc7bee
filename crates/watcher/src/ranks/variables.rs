//! What launchers' variables say of a process.

use std::ffi::CStr;

use gpuwhy_inspect::proc;
use gpuwhy_ring::{LAUNCHERS, RANK_VARIABLES};

/// Launchers nest, as in `srun torchrun`, and the innermost is right. It compares as the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launched {
    pub depth: usize,
    pub rank: u32,
}

/// The depth of a rank that only `LOCAL_RANK` gives.
pub const LOCAL_DEPTH: usize = LAUNCHERS.len() + 1;
const NODE_VARIABLES: [&CStr; 2] = [c"NODE_RANK", c"GROUP_RANK"];

/// The values of one row of [`LAUNCHERS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub rank: Option<u32>,
    pub size: Option<u32>,
    pub local_size: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Variables {
    pub local: Option<u32>,
    pub node: Option<u32>,
    places: [Place; LAUNCHERS.len()],
}

impl Variables {
    pub fn read(mut value: impl FnMut(&'static str) -> Option<u32>) -> Self {
        let mut number = |name: &'static CStr| value(name.to_str().ok()?);
        Self {
            local: number(RANK_VARIABLES[0]),
            node: NODE_VARIABLES.map(&mut number).into_iter().flatten().next(),
            places: LAUNCHERS.map(|launcher| Place {
                rank: number(launcher.rank),
                size: number(launcher.size),
                local_size: launcher.local_size.and_then(&mut number),
            }),
        }
    }

    pub fn of_process(pid: u32) -> Self {
        let mut names = Vec::new();
        Self::read(|name| {
            names.push(name);
            None
        });
        let found = proc::environment(pid, &names);
        Self::read(|name| found.iter().find(|(key, _)| key == name)?.1.parse().ok())
    }

    /// Takes in a later reading. A process keeps its rank when a library unsets it, or makes it a world of one.
    pub fn update(&mut self, later: Self) {
        if later.torch().size == Some(1) && self.places().any(|place| place.size > Some(1)) {
            return;
        }
        (self.local, self.node) = (later.local.or(self.local), later.node.or(self.node));
        for (old, new) in self.places.iter_mut().zip(later.places) {
            *old = Place {
                rank: new.rank.or(old.rank),
                size: new.size.or(old.size),
                local_size: new.local_size.or(old.local_size),
            };
        }
    }

    /// `RANK`, `WORLD_SIZE` and `LOCAL_WORLD_SIZE`.
    pub fn torch(&self) -> Place {
        self.places[0]
    }

    pub fn launched(&self) -> Option<Launched> {
        // An operator may give a whole pod a `RANK`, which torchrun replaces as it adds `LOCAL_RANK`.
        let by_torchrun = self.local.and(self.torch().rank).map(|rank| Launched { depth: 0, rank });
        let mut outer = (1..).zip(self.places);
        by_torchrun
            .or_else(|| outer.find_map(|(depth, place)| Some(Launched { depth, rank: place.rank? })))
            .or_else(|| {
                let rank = self.across_nodes(self.node, self.torch().local_size.unwrap_or(0))?;
                Some(Launched { depth: LOCAL_DEPTH, rank })
            })
    }

    /// Its rank if each node has that many.
    pub fn across_nodes(&self, node: Option<u32>, per_node: u32) -> Option<u32> {
        node.unwrap_or(0).checked_mul(per_node)?.checked_add(self.local?)
    }

    /// Those of the launchers that have told both a rank and a size, the innermost first.
    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        self.places.into_iter().filter(|place| place.rank.is_some() && place.size.is_some())
    }

    /// How many ranks the launcher that gave it this one has started.
    pub fn world_size(&self, rank: u32) -> Option<u32> {
        let given = self.places().next().filter(|place| place.rank == Some(rank));
        let counted = (self.local.is_some() && self.torch().rank.is_none()).then(|| self.torch().size);
        counted.flatten().or(given.and_then(|place| place.size))
    }

    /// A child that has only inherited its variables is of the same rank.
    pub fn has_rank_of(&self, other: &Self) -> bool {
        self.local == other.local && self.launched() == other.launched()
    }
}

pub fn from_environment(pid: u32) -> Option<Launched> {
    Variables::of_process(pid).launched()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// From words such as `RANK=1`.
    pub fn variables(words: &str) -> Variables {
        let value = |name: &str| words.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        Variables::read(|name| value(name)?.parse().ok())
    }

    fn launched(words: &str) -> Launched {
        variables(words).launched().unwrap()
    }

    #[test]
    fn every_launcher_gives_a_rank() {
        for name in ["RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID"]
        {
            assert_eq!(launched(&format!("{name}=5")).rank, 5, "{name}");
        }
        assert_eq!(launched("LOCAL_RANK=1 NODE_RANK=2 LOCAL_WORLD_SIZE=4").rank, 9);
        assert_eq!(variables("").launched(), None);
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let (agent, worker) =
            (launched("SLURM_PROCID=1 RANK=1"), launched("SLURM_PROCID=1 RANK=11 LOCAL_RANK=3"));
        assert!(worker.rank == 11 && worker.depth < agent.depth);
        assert_eq!(launched("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=2").rank, 2);
    }

    #[test]
    fn a_rank_survives_a_library_that_clears_it() {
        let mut known = variables("RANK=3 WORLD_SIZE=4");
        known.update(variables(""));
        known.update(variables("RANK=0 WORLD_SIZE=1"));
        assert_eq!(known, variables("RANK=3 WORLD_SIZE=4"));
    }
}
