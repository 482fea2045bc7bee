//! Groups PC samples as if they were warps, and says what follows from shares alone.

use std::collections::HashMap;

use gpuwhy_recording::snapshot::{Gap, GpuLook, GpuProgress, GpuWait, SpinOn};

use super::grouping::{Group, Standing, group};
use super::phrases::{amount, clause, kernel, location};
use super::waits::advice;
use crate::coalesce::{coalesce, distinct};
use crate::hints::{HintRole, Hints};
use crate::verdict::{Confidence, Kind, Role, Verdict};
use crate::words::{capitalised, count};

/// A group is odd if it has at most this share of its kernel's samples, those behind barriers left out.
const ODD: f64 = 1.0 / 16.0;

/// Holders first, as for warps.
pub fn groups<'a>(looks: &[(u32, &'a GpuLook)], hints: &'a Hints) -> Vec<Group<'a>> {
    let all = looks.iter().flat_map(|&(rank, look)| {
        let samples = look.samples.iter().filter(|samples| samples.count > 0);
        samples.filter_map(move |samples| Some((rank, look, samples, look.site(samples.site)?)))
    });
    let total: f64 = all.clone().map(|(_, _, samples, _)| samples.count as f64).sum();
    let by_stack = coalesce(all, |&(_, look, samples, site)| {
        (&samples.kernel, look.stack(site).collect::<Vec<_>>(), site.offset, &site.wait)
    });
    let mut groups = Vec::new();
    for ((kernel, frames, offset, wait), seen) in by_stack {
        let mut group = group(&frames, offset, wait.clone(), Vec::new(), hints);
        let samples = seen.iter().map(|(_, _, samples, _)| samples.count).fold(0, u64::saturating_add);
        group.shown.ranks = distinct(seen.iter().map(|&(rank, ..)| rank));
        group.shown.kernel.clone_from(kernel);
        group.shown.share = Some(samples as f64 / total);
        group.shown.members = count(samples, "sample");
        groups.push(group);
    }
    judge(&mut groups);
    groups.sort_by(|a, b| {
        let key = |group: &Group| (group.shown.role, group.standing, !group.shown.odd);
        key(a).cmp(&key(b)).then(share(b).total_cmp(&share(a)))
    });
    groups
}

fn share(group: &Group) -> f64 {
    group.shown.share.unwrap_or(0.0)
}

fn judge(groups: &mut [Group<'_>]) {
    // For each kernel, the standing of its holders, and the share of all but its bystanders.
    let mut kernels: HashMap<Option<String>, (Standing, f64)> = HashMap::new();
    for group in groups.iter() {
        let (best, all) = kernels.entry(group.shown.kernel.clone()).or_insert((group.standing, 0.0));
        *best = group.standing.min(*best);
        *all += if group.standing < Standing::AtBarrier { share(group) } else { 0.0 };
    }
    let running: f64 = groups.iter().filter(|group| group.standing == Standing::Running).map(share).sum();
    for group in groups {
        let (best, all) = kernels[&group.shown.kernel];
        group.shown.role = match group.standing {
            standing if standing == best => Role::Culprit,
            Standing::AtBarrier | Standing::AtWarpSync => Role::Bystander,
            _ => Role::Victim,
        };
        let like_it = if group.standing == Standing::Running { running } else { share(group) };
        group.shown.odd = like_it <= ODD * all && group.standing < Standing::AtBarrier;
    }
}

/// There is at least one group.
pub fn verdict(groups: &[Group<'_>]) -> Verdict {
    let first = &groups[0];
    let is_running = first.standing == Standing::Running;
    let (state, confidence) = match first.wait {
        GpuWait::Unknown if first.hint.is_none() => ("has not finished", Confidence::Guess),
        _ if is_running => ("is still running", Confidence::Guess),
        GpuWait::Spin(spin) if spin.on == SpinOn::Clock => ("has not finished", Confidence::Guess),
        _ => ("is stuck", Confidence::Likely),
    };
    let same_kernel = || groups.iter().filter(|group| group.shown.kernel == first.shown.kernel);
    let holders = same_kernel().filter(|group| group.shown.role == Role::Culprit);
    let clauses: Vec<_> = holders.take(if is_running { 1 } else { 2 }).map(clause).collect();
    let summary = format!("{} {state}: {}", capitalised(&kernel(&first.shown)), clauses.join(", and "));
    let mut verdict = Verdict::new(Kind::GpuWait, confidence, summary);
    if first.hint.is_none_or(|hint| hint.role != HintRole::Wait) {
        verdict.culprits.clone_from(&first.shown.ranks);
    }
    if let Some((hint, waits_for)) = first.hint.zip(first.shown.hint.as_ref()) {
        verdict.evidence.push(format!("There, {} waits for {waits_for}.", hint.library));
    }
    if let Some(odd) = same_kernel().find(|group| group.shown.odd) {
        let (share, location) = (amount([&odd.shown]), location(&odd.shown));
        verdict.evidence.push(format!("The odd one is {location}, with only {share} of the samples."));
    }
    let behind: Vec<_> = same_kernel().filter(|group| group.shown.role != Role::Culprit).collect();
    match behind[..] {
        [] => {}
        [only] => verdict.evidence.push(format!("Behind that, {}.", clause(only))),
        _ => verdict.evidence.push(format!(
            "Behind that, {} of the sampled warps wait in {}.",
            amount(behind.iter().map(|group| &group.shown)),
            count(behind.len() as u64, "place")
        )),
    }
    let own = || advice(first, GpuProgress::Unknown).to_owned();
    verdict.next_steps.push(first.hint.and_then(|hint| hint.advice.clone()).unwrap_or_else(own));
    let gap = Gap::new(
        "callers that are not inlined, and which warps these are",
        "a PC sample has only an address",
    );
    verdict.gaps.push(gap.fix("run without --pc, and with --kill-after or --gpu-look"));
    verdict
}
