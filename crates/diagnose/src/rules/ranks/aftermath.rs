//! `rank-exited`, after the event: one rank failed, and the launcher or NCCL ended the others within moments.

use gpuwhy_recording::snapshot::Ending;

use super::victims::{self, label};
use super::{Job, culprit};
use crate::rules::{Finding, was_asked_to_end};
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

pub fn find(job: &Job) -> Option<Finding> {
    job.scene.snapshot.ending.filter(|ending| matches!(ending, Ending::Status(1..) | Ending::Signal(_)))?;
    let failed = (0..job.ranks.len()).filter(|rank| job.ranks[*rank].has_failed());
    let first = failed.max_by_key(|rank| job.ranks[*rank].process.exit.map(|exit| exit.ago_ms))?;
    let how = job.ranks[first].process.exit?.how?;
    // Such a signal goes to a whole job, so the rank that it ends first is no culprit.
    if was_asked_to_end(how) {
        return None;
    }
    let missed = job.gates.all.iter().filter(|gate| gate.absent == [first]);
    let gate = missed.min_by_key(|gate| gate.oldest().collective.order)?;
    let summary =
        format!("{} {} before {}", job.name(&[first]), words::ending(how), label(gate.oldest().collective));
    let mut finding = Finding::new(Kind::RankExited, Confidence::Likely, summary);
    let others = words::ranks(&job.numbers(gate.entries.iter().map(|entry| entry.member.rank)));
    finding.evidence(format!("It failed first, and left {others} waiting there."));
    culprit::describe(job, &culprit::choose(job, &[first]), &mut finding);
    finding.verdict.collectives = victims::groups(job, gate.entries.iter().copied(), Role::Victim);
    Some(finding)
}
