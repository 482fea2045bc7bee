//! `rank-absent` and `rank-exited`: some GPUs wait for other ranks, and a rank is not among them.

use gpuwhy_recording::snapshot::Outcome;

use super::{Finding, Job, Rank, blame, gaps, host, numbers, subject};
use crate::gpu::location;
use crate::scene::main_actor;
use crate::verdict::{Confidence, Kind, Role};

pub fn find(job: &Job) -> Option<Finding> {
    let (group, hint) = job
        .peer_waits()
        .filter(|_| !job.waiting.is_empty())
        .max_by_key(|(group, _)| (group.ranks.len(), group.warps))?;
    let waiters = numbers(job.waiting.iter().copied(), "waits", "wait");
    let waits = format!("{waiters} {}", location(group));
    let awaited = format!("There, {} waits for {}.", hint.library, hint.waits_for.as_ref()?);
    let others = |is: &dyn Fn(&Rank) -> bool| -> Vec<Rank> {
        job.ranks.iter().filter(|rank| !job.waiting.contains(&rank.number) && is(rank)).copied().collect()
    };
    let mut ended: Vec<_> =
        others(&|rank| rank.attached.outcome == Outcome::Skipped && !rank.attached.unranked)
            .iter()
            .map(|rank| rank.number)
            .collect();
    ended.extend(
        gaps::missing(job).into_iter().filter(|_| job.ranks.iter().all(|rank| rank.attached.whole_job)),
    );
    if !ended.is_empty() {
        let summary = format!("{} ended, while {waits}", numbers(ended.iter().copied(), "has", "have"));
        let mut finding = Finding::new(Kind::RankExited, Confidence::Likely, summary);
        finding.verdict.culprits = ended;
        finding.evidence(awaited);
        finding.advise("Look at the end of that rank's output, and at its exit status.");
        return Some(finding);
    }
    let seen = others(&|rank| rank.is_whole());
    // Where the GPU was not seen, a kernel may wait there all the same.
    let unseen = || others(&|rank| rank.process.gpu.is_none() && host::is_elsewhere(job.scene, rank.process));
    let is_sure = !seen.is_empty() && seen.len() <= job.waiting.len();
    let absent = Some(if seen.is_empty() { unseen() } else { seen }).filter(|absent| !absent.is_empty())?;
    let doing = if absent.iter().any(|rank| rank.has_kernels()) {
        "not waiting for other ranks"
    } else {
        "not waiting"
    };
    let summary = format!("{} {doing}, while {waits}", subject(job.scene, &absent, "is", "are"));
    let mut finding =
        Finding::new(Kind::RankAbsent, if is_sure { Confidence::Likely } else { Confidence::Guess }, summary);
    blame(&mut finding, &absent);
    describe(job, absent[0], absent.len() == 1, &mut finding);
    finding.evidence(awaited);
    finding.advise(&format!(
        "Find out why {} not made the matching call.",
        numbers(absent.iter().map(|rank| rank.number), "has", "have")
    ));
    Some(finding)
}

fn describe(job: &Job, rank: Rank, is_alone: bool, finding: &mut Finding) {
    let own = job.groups.iter().find(|(group, _)| group.ranks.binary_search(&rank.number).is_ok());
    let (name, its) = if is_alone {
        ("it".into(), "its".into())
    } else {
        (format!("rank {}", rank.number), format!("rank {}'s", rank.number))
    };
    let mut clauses = vec![match own {
        Some((group, hint)) => {
            hint.iter().flat_map(|hint| &hint.advice).for_each(|advice| finding.advise(advice));
            let reason = group.hint.as_ref().map_or_else(String::new, |what| format!(", waiting for {what}"));
            format!("{its} {}s are {}{reason}", group.unit.word(), location(group))
        }
        None if rank.is_whole() => format!("{name} has no kernel running"),
        None => format!("{its} GPU was not seen"),
    }];
    let place = main_actor(rank.process)
        .map(|main| job.scene.whereabouts(main.thread))
        .filter(|place| !place.is_empty());
    clauses.extend(place.map(|place| format!("its main thread is{place}")));
    finding.evidence(format!("{}.", clauses.join(", and ")));
    if rank.is_advancing() {
        finding.is_busy("its kernels are making progress");
    } else if let Some((worker, doing)) = host::work(job.scene, rank) {
        finding.is_busy(&doing);
        finding.cast(worker, Role::Culprit);
    }
}
