//! `collective-mismatch`: a call that a whole workgroup or wave must make together is misused.

use super::{Finding, Job, blame, subject};
use crate::coalesce::coalesce;
use crate::hints::Scope;
use crate::verdict::{Confidence, Kind};
use crate::waves::{NOT_ALL, misuses};
use crate::words::count;

const MOST_DETAILS: usize = 4;

/// Also says whether the misuse explains the hang.
pub fn find(job: &Job) -> Option<(Finding, bool)> {
    let settled = job.ranks.iter().filter(|rank| !rank.is_advancing());
    let all = settled.flat_map(|rank| {
        misuses(rank.process, job.scene.hints).into_iter().map(move |misuse| (*rank, misuse))
    });
    // Waves may be apart only because some of them are held up by something else.
    let is_held_up = job.groups.iter().any(|(group, hint)| {
        let entry = job.scene.hints.entry(&group.frames.iter().collect::<Vec<_>>());
        hint.is_some_and(|hint| {
            !hint.is_for_peers() || entry.is_none_or(|(_, entry)| entry.scope != Some(Scope::Workgroup))
        })
    });
    let mut kinds = coalesce(all, |(_, misuse)| misuse.what.clone());
    kinds.sort_by_key(|(what, _)| what == NOT_ALL);
    let (what, cases) = kinds.first()?;
    let mut ranks: Vec<_> = cases.iter().map(|(rank, _)| *rank).collect();
    ranks.dedup_by_key(|rank| rank.number);
    let first = &cases[0].1;
    let more = Some(cases.len() as u64 - 1).filter(|more| *more > 0);
    let more = more.map_or_else(String::new, |more| format!(" and {}", count(more, "other place")));
    let summary = format!("{} a {what}, in {}{more}", subject(job.scene, &ranks, "has", "have"), first.who);
    let mut finding = Finding::new(Kind::CollectiveMismatch, Confidence::Likely, summary);
    blame(&mut finding, &ranks);
    // Of 64 lanes, those with values of their own say most.
    let distinct =
        coalesce(&first.details, |detail| detail.split_once(": ").map(|(_, values)| values.to_owned()));
    let details: Vec<_> =
        distinct.iter().take(MOST_DETAILS).map(|(_, alike)| alike[0].replace(" : ", ": ")).collect();
    if !details.is_empty() {
        finding.evidence(format!("{}.", details.join("; ")));
    }
    if let Some((other, cases)) = kinds.get(1) {
        finding.evidence(format!(
            "There is also a {other}, in {} of rank {}.",
            cases[0].1.who, cases[0].0.number
        ));
    }
    finding.advise(match what == NOT_ALL {
        true => "Make every wave of the workgroup reach the same _wg call, or use the call that one thread or wave may make.",
        false => "Pass the same arguments in every thread that shares the call, or use the call that one thread may make.",
    });
    Some((finding, what != NOT_ALL || !is_held_up))
}
