//! Every rank waits, but a few differ from the rest: in how many waves they have, or in where those wait.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use gpuwhy_recording::snapshot::GpuLook;

use super::{Finding, Job, Rank, blame, numbers, subject};
use crate::coalesce::{coalesce, distinct};
use crate::gpu::location;
use crate::verdict::{Confidence, Kind};
use crate::words::{count, number};

type Party<'a, K> = (K, Vec<Rank<'a>>);

/// The value that more than half have, and the others, the rarest first.
pub fn minority<'a, K: Hash + Eq + Clone>(
    ranks: impl Iterator<Item = Rank<'a>>,
    key: impl FnMut(&Rank<'a>) -> K,
) -> Option<(Party<'a, K>, Vec<Party<'a, K>>)> {
    let mut parties = coalesce(ranks, key);
    parties.sort_by_key(|(_, ranks)| ranks.len());
    let most = parties.pop()?;
    let others: usize = parties.iter().map(|(_, ranks)| ranks.len()).sum();
    (others > 0 && most.1.len() > others).then_some((most, parties))
}

fn comparable<'a>(job: &Job<'a>) -> impl Iterator<Item = Rank<'a>> {
    job.ranks.iter().copied().filter(|rank| rank.is_whole() && job.waiting.contains(&rank.number))
}

pub fn by_count(job: &Job) -> Option<Finding> {
    let ((usual, most), few) = minority(comparable(job), |rank| rank.process.gpu.as_ref().map_or(0, warps))?;
    let (group, hint) = job.peer_waits().max_by_key(|(group, _)| group.warps)?;
    let (has, ranks) = &few[0];
    let summary = format!(
        "{} {}, where {} {}",
        subject(job.scene, ranks, "has", "have"),
        count(*has, group.unit.word()) + if ranks.len() > 1 { " each" } else { "" },
        numbers(most.iter().map(|rank| rank.number), "has", "have"),
        number(usual)
    );
    let mut finding = Finding::new(Kind::GpuWait, Confidence::Likely, summary);
    few.iter().for_each(|(_, ranks)| blame(&mut finding, ranks));
    let waiters = numbers(job.waiting.iter().copied(), "waits", "wait");
    finding.evidence(format!("{waiters} {} for {}.", location(group), hint.waits_for.as_ref()?));
    if few.len() > 1 {
        let others = few[1..].iter().flat_map(|(_, ranks)| ranks).map(|rank| rank.number);
        finding.evidence(format!("{} another count again.", numbers(others, "has", "have")));
    }
    finding.advise(match *has < usual {
        true => "Check that rank's launch size, whether some of its threads return early, and whether its whole grid fits on its GPU.",
        false => "Check that rank's launch size, and whether it has launched a kernel that the others have not.",
    });
    Some(finding)
}

/// A warp whose lanes have diverged counts once.
fn warps(look: &GpuLook) -> u64 {
    let blocks = look.kernels.iter().flat_map(|kernel| &kernel.blocks);
    let in_block = blocks.map(|block| match &block.lanes[..] {
        [only] => only.warps.into(),
        several => distinct(several.iter().flat_map(|lanes| lanes.warp_numbers())).len() as u64,
    });
    in_block.sum()
}

pub fn by_place(job: &Job) -> Option<Finding> {
    // The inner frames differ with the moment at which a wave was stopped. The call into the library does not.
    let mut places = BTreeMap::<u32, BTreeSet<usize>>::new();
    let calls = coalesce(job.peer_waits().map(|(group, _)| group), |group| location(group));
    for (at, (_, groups)) in calls.iter().enumerate() {
        groups
            .iter()
            .flat_map(|group| &group.ranks)
            .for_each(|rank| _ = places.entry(*rank).or_default().insert(at));
    }
    let ((usual, most), few) = minority(comparable(job), |rank| places.get(&rank.number))?;
    let (usual, (own, ranks)) = (usual?, &few[0]);
    let (here, there) = (own.as_ref()?.difference(usual).next()?, usual.difference(own.as_ref()?).next()?);
    let summary = format!(
        "{} {}, while {} {}",
        subject(job.scene, ranks, "waits", "wait"),
        calls[*here].0,
        numbers(most.iter().map(|rank| rank.number), "waits", "wait"),
        calls[*there].0
    );
    let mut finding = Finding::new(Kind::CollectiveMismatch, Confidence::Guess, summary);
    blame(&mut finding, ranks);
    finding.advise("Check that every rank makes the same calls in the same order.");
    Some(finding)
}
