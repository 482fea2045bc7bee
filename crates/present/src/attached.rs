//! What a verdict adds for ranks that `attach` or saved text shows: how their warps compare, and what was not seen.

use foldhash::HashSet;
use gpuwhy_diagnose::causes::missing_ranks;
use gpuwhy_diagnose::coalesce::{coalesce, distinct};
use gpuwhy_diagnose::diagnosis::Kind;
use gpuwhy_diagnose::ranks::Rank;
use gpuwhy_recording::snapshot::{Attached, Frame, Gap, GpuBlock, Outcome};

use crate::text::Text;
use crate::warps::{GpuGroup, Spread, unit_word};
use crate::words::{self, count};

fn each<'a>(ranks: &[Rank<'a>]) -> impl Iterator<Item = (Rank<'a>, &'a Attached)> {
    ranks.iter().filter_map(|rank| Some((*rank, rank.process.attached.as_ref()?)))
}

/// Orders the groups by how few ranks have them, and leaves out the culled ones.
pub fn arrange(ranks: &[Rank], groups: &mut Vec<GpuGroup>, text: &mut Text) {
    let mut culled = HashSet::<Vec<&Frame>>::default();
    for (warps, attached) in
        each(ranks).filter_map(|(rank, attached)| Some((rank.process.gpu.as_ref()?, attached)))
    {
        culled.extend(
            attached.culled.iter().filter_map(|&site| Some(warps.stack(warps.site(site)?).collect())),
        );
    }
    let gone: Vec<_> =
        groups.extract_if(.., |group| culled.contains(&group.frames.iter().collect::<Vec<_>>())).collect();
    if let Some(first) = gone.first() {
        let waves = count(gone.iter().map(|group| group.warps).sum(), unit_word(first.unit));
        text.say(format!("Culled: {waves} in {}.", count(gone.len() as u64, "group")));
    }
    let seen = distinct(ranks.iter().filter(|rank| rank.process.gpu.is_some()).map(|rank| rank.number)).len();
    if ranks.len() > 1 {
        for group in groups.iter_mut() {
            group.spread = Some(match group.ranks.len() {
                all if all >= seen => Spread::Common,
                1 => Spread::Unique,
                _ => Spread::Uncommon,
            });
        }
        groups.sort_by_key(|group| group.ranks.len());
    }
}

/// Each is said once, for all the ranks that it concerns.
pub fn gaps(ranks: &[Rank], kind: Kind) -> Vec<Gap> {
    let Some((_, first)) = each(ranks).next() else { return Vec::new() };
    let all =
        each(ranks).flat_map(|(rank, attached)| of_rank(rank, attached).map(move |gap| (gap, rank.number)));
    let named = |(gap, its): (Gap, Vec<(Gap, u32)>)| {
        let its: Vec<_> = its.into_iter().map(|(_, rank)| rank).collect();
        Gap {
            what: if its.len() == ranks.len() {
                gap.what
            } else {
                format!("{} of {}", gap.what, words::ranks(&its))
            },
            ..gap
        }
    };
    let mut gaps: Vec<Gap> = coalesce(all, |(gap, _)| gap.clone()).into_iter().map(named).collect();
    let missing = missing_ranks(ranks);
    if !missing.is_empty() && kind != Kind::RankExited {
        let gap = |why| Gap::new(words::ranks(&missing), why);
        gaps.push(match first {
            Attached { saved: true, .. } => gap("there is no text for them"),
            Attached { whole_job: true, .. } => gap("no such process is left"),
            _ => gap("no such process was found: other nodes run them, or they have ended")
                .fix("reach every node with --via srun or --via mpiexec"),
        });
    }
    if ranks.len() > 1 && each(ranks).any(|(_, attached)| attached.unranked) {
        gaps.push(Gap::new("the true ranks", "nothing names them, so processes are numbered in order"));
    } else if let Some(pair) = ranks.windows(2).find(|pair| pair[0].number == pair[1].number) {
        let why = format!("several processes are rank {}, and may belong to different jobs", pair[0].number);
        gaps.push(Gap::new("one job alone", why).fix("choose its processes with --pid, or its files"));
    }
    gaps
}

fn of_rank(rank: Rank, attached: &Attached) -> impl Iterator<Item = Gap> + use<> {
    let failure = |why| Gap::new("GPU waves", why);
    let obstacle = attached.obstacle.clone().or(match attached.outcome {
        Outcome::Analyzed => None,
        Outcome::Skipped => Some(Gap::new("anything", "the process had ended")),
        Outcome::TimedOut => Some(failure("the debugger ran out of time")),
        Outcome::Failed => Some(failure("the debugger gave no answer")),
    });
    let mut functions =
        rank.process.gpu.iter().flat_map(|warps| &warps.frames).filter_map(|frame| frame.function.as_ref());
    let is_unplaced = attached.calls.iter().any(|call| call.block == GpuBlock::unplaced(call.block[0]));
    let unplaced = (is_unplaced && functions.any(|name| name.contains("_wg"))).then(|| {
        Gap::new("misuse of _wg calls", "the debugger does not know the waves' workgroups")
            .fix("start the job with HSA_ENABLE_DEBUG=1")
    });
    let cut = attached.is_cut.then(|| Gap::new("some stacks", "the text is cut off"));
    [obstacle, cut, unplaced].into_iter().flatten()
}
