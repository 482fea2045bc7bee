//! A process's rank, from its launcher's variables.

use gpuwhy_ring::RANK_VARIABLES;

/// Launchers nest, as in `srun torchrun`, and the innermost is right. It compares as the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launched {
    pub depth: usize,
    pub rank: u32,
}

/// Takes the values of [`RANK_VARIABLES`].
pub fn from_values(values: [Option<u32>; RANK_VARIABLES.len()]) -> Option<Launched> {
    match values {
        // An operator may give a whole pod a `RANK`, which torchrun replaces as it adds `LOCAL_RANK`.
        [Some(_), Some(rank), ..] => Some(Launched { depth: 0, rank }),
        [local, others @ ..] => {
            let mut outer = others.into_iter().chain([local]).enumerate();
            outer.find_map(|(index, rank)| Some(Launched { depth: index + 1, rank: rank? }))
        }
    }
}

/// What a process's launcher has told; and its rank in its largest communicator, with that one's size.
pub type Told = (Option<Launched>, Option<(u32, Option<u32>)>);

/// NCCL's rank for one of a watcher's processes, if its launcher gave none, or gave the same to several
/// members of one communicator, as `srun` does to the workers that a task forks.
pub fn with_nccl(all: &[Told], index: usize) -> Option<Launched> {
    let (launched, nccl) = all[index];
    let (rank, size) = nccl?;
    let is_twin =
        |(other, nccl): &Told| *other == launched && nccl.is_some_and(|its| its.0 != rank && its.1 == size);
    (launched.is_none() || all.iter().any(is_twin)).then_some(Launched { depth: 0, rank })
}

pub fn from_environment(pid: u32) -> Option<Launched> {
    let names = RANK_VARIABLES.map(|name| name.to_str().unwrap_or_default());
    let found = gpuwhy_inspect::proc::environment(pid, &names);
    from_values(names.map(|name| found.iter().find(|(key, _)| key == name)?.1.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launched(variables: &[(&str, u32)]) -> Option<Launched> {
        from_values(
            RANK_VARIABLES.map(|name| {
                variables.iter().find(|(key, _)| Ok(*key) == name.to_str()).map(|(_, value)| *value)
            }),
        )
    }

    #[test]
    fn every_launcher_gives_a_rank() {
        for name in ["RANK", "LOCAL_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID"]
        {
            assert_eq!(launched(&[(name, 5)]).map(|found| found.rank), Some(5), "{name}");
        }
        assert_eq!(launched(&[]), None);
    }

    #[test]
    fn nccl_gives_the_rank_only_where_the_launcher_does_not_tell_processes_apart() {
        let task = |rank| launched(&[("SLURM_PROCID", rank)]);
        let ranks = |all: [Told; 2]| [0, 1].map(|index| with_nccl(&all, index).map(|found| found.rank));
        let (second, third) = (Some((2, Some(4))), Some((3, Some(4))));
        assert_eq!(ranks([(None, second), (None, None)]), [Some(2), None]);
        assert_eq!(ranks([(task(1), second), (task(1), third)]), [Some(2), Some(3)]);
        assert_eq!(ranks([(task(6), second), (task(7), third)]), [None, None]);
    }

    #[test]
    fn the_innermost_launcher_wins() {
        let agent = launched(&[("SLURM_PROCID", 1), ("RANK", 1)]).unwrap();
        let worker = launched(&[("SLURM_PROCID", 1), ("RANK", 11), ("LOCAL_RANK", 3)]).unwrap();
        assert_eq!(worker.rank, 11);
        assert!(worker.depth < agent.depth);
        assert_eq!(launched(&[("SLURM_PROCID", 0), ("OMPI_COMM_WORLD_RANK", 2)]).unwrap().rank, 2);
    }
}
