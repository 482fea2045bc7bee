//! A process's rank from its NCCL communicators, of which none need span the job.

/// One process's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub id: u64,
    pub rank: u32,
    /// 0 before NCCL 2.27.
    pub size: u32,
}

/// Takes each process's communicators in the order of their making; `all` are those of the processes in sight.
///
/// The largest is the job, unless another reaches beyond it. Then they are the axes of a grid, as tensor- and
/// pipeline-parallel groups are, and the one that was made first counts fastest.
pub fn rank(own: &[Membership], all: &[&[Membership]]) -> Option<u32> {
    let members = |one: &Membership| -> Vec<usize> {
        (0..all.len()).filter(|index| all[*index].iter().any(|its| its.id == one.id)).collect()
    };
    let seen: Vec<Vec<usize>> = own.iter().map(members).collect();
    let size = |index: usize| own[index].size.max(seen[index].len() as u32);
    let is_all_here = |index: usize| own[index].size as usize == seen[index].len();
    let crosses = |new: usize, axis: usize| {
        let shared = seen[new].iter().filter(|member| seen[axis].contains(member)).count();
        shared == 1 && (seen[new].len() > 1 || is_all_here(axis) && own[new].size > 1)
    };
    let mut largest_first: Vec<usize> = (0..own.len()).collect();
    largest_first.sort_by_key(|index| std::cmp::Reverse(own[*index].size));
    let mut axes = vec![*largest_first.first()?];
    for index in largest_first.into_iter().skip(1) {
        // Where both leave the node, neither is known to reach beyond the other.
        if axes.iter().all(|axis| crosses(index, *axis)) {
            axes.push(index);
        }
    }
    axes.sort_unstable();
    axes.iter().rev().try_fold(0u32, |rank, axis| rank.checked_mul(size(*axis))?.checked_add(own[*axis].rank))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranks found for those in sight. Each kind of group has a size, and a stride between its members.
    fn ranks(in_sight: std::ops::Range<u32>, kinds: &[(u32, u32)]) -> Vec<u32> {
        let of = |global: u32| -> Vec<Membership> {
            let membership = |(kind, &(size, stride)): (u64, &(u32, u32))| {
                let rank = global / stride % size;
                Membership { id: kind << 32 | u64::from(global - rank * stride), rank, size }
            };
            (1..).zip(kinds).map(membership).collect()
        };
        let all: Vec<_> = in_sight.map(of).collect();
        let all: Vec<_> = all.iter().map(Vec::as_slice).collect();
        all.iter().map(|own| rank(own, &all).unwrap()).collect()
    }

    #[test]
    fn every_worker_gets_its_rank_in_the_whole_job() {
        let cases: [(_, &[_]); 7] = [
            (0..4, &[(2, 1), (2, 2)]),
            (0..8, &[(2, 1), (4, 2), (2, 1)]),
            (0..8, &[(2, 1), (2, 2), (2, 4)]),
            (8..16, &[(8, 1), (2, 8)]),
            (4..6, &[(2, 1), (4, 2)]),
            (8..16, &[(8, 1), (16, 1), (2, 8), (16, 1)]),
            (3..4, &[(4, 1), (2, 1), (2, 2)]),
        ];
        for (in_sight, kinds) in cases {
            assert_eq!(ranks(in_sight.clone(), kinds), Vec::from_iter(in_sight), "{kinds:?}");
        }
    }
}
