//! What could not be seen, said once for all the ranks that it concerns.

use gpuwhy_recording::snapshot::{Gap, GpuBlock, Outcome};

use super::{Job, Rank};
use crate::coalesce::coalesce;
use crate::verdict::Kind;
use crate::words;

const MOST_RANKS: u32 = 1 << 20;

pub fn find(job: &Job, kind: Kind) -> Vec<Gap> {
    let each = job.ranks.iter().flat_map(|rank| of_rank(rank).into_iter().map(|gap| (gap, rank.number)));
    let named = |(gap, ranks): (Gap, Vec<(Gap, u32)>)| {
        let ranks: Vec<_> = ranks.into_iter().map(|(_, rank)| rank).collect();
        let is_all = ranks.len() == job.ranks.len();
        Gap {
            what: if is_all { gap.what } else { format!("{} of {}", gap.what, words::ranks(&ranks)) },
            ..gap
        }
    };
    let mut gaps: Vec<Gap> = coalesce(each, |(gap, _)| gap.clone()).into_iter().map(named).collect();
    let missing = missing(job);
    if !missing.is_empty() && kind != Kind::RankExited {
        gaps.push(match job.ranks[0].attached {
            attached if attached.saved => Gap::new(words::ranks(&missing), "there is no text for them"),
            attached if attached.whole_job => Gap::new(words::ranks(&missing), "no such process is left"),
            _ => Gap::new(
                words::ranks(&missing),
                "no such process was found: other nodes run them, or they have ended",
            )
            .fix("reach every node with --via srun or --via mpiexec"),
        });
    }
    if job.ranks.len() > 1 && job.ranks.iter().any(|rank| rank.attached.unranked) {
        gaps.push(Gap::new("the true ranks", "nothing names them, so processes are numbered in order"));
    } else if let Some(pair) = job.ranks.windows(2).find(|pair| pair[0].number == pair[1].number) {
        let why = format!("several processes are rank {}, and may belong to different jobs", pair[0].number);
        gaps.push(Gap::new("one job alone", why).fix("choose its processes with --pid, or its files"));
    }
    gaps
}

fn of_rank(Rank { attached, process, .. }: &Rank) -> Vec<Gap> {
    let failure = |why| Gap::new("GPU waves", why);
    let obstacle = attached.obstacle.clone().or(match attached.outcome {
        Outcome::Analyzed => None,
        Outcome::Skipped => Some(Gap::new("anything", "the process had ended")),
        Outcome::TimedOut => Some(failure("the debugger ran out of time")),
        Outcome::Failed => Some(failure("the debugger gave no answer")),
    });
    let in_workgroups =
        process.gpu.iter().flat_map(|look| &look.frames).filter_map(|frame| frame.function.as_ref());
    let is_unplaced = attached.calls.iter().any(|call| call.block == GpuBlock::unplaced(call.block[0]));
    let unplaced = (is_unplaced && in_workgroups.clone().any(|name| name.contains("_wg"))).then(|| {
        Gap::new("misuse of _wg calls", "the debugger does not know the waves' workgroups")
            .fix("start the job with HSA_ENABLE_DEBUG=1")
    });
    let cut = attached.is_cut.then(|| Gap::new("some stacks", "the text is cut off"));
    [obstacle, cut, unplaced].into_iter().flatten().collect()
}

/// The ranks that the job has, or that a higher rank implies, and of which nothing was seen.
pub fn missing(job: &Job) -> Vec<u32> {
    let size = |rank: &Rank| {
        rank.attached.world_size.or((rank.attached.saved && job.ranks.len() > 1).then_some(rank.number))
    };
    let size = job.ranks.iter().filter_map(size).max().unwrap_or(0).min(MOST_RANKS);
    (0..size).filter(|number| job.ranks.binary_search_by_key(number, |rank| rank.number).is_err()).collect()
}
