//! `healthy` and `idle`: there is no evidence of a hang, so say where the job sits or how it ended.

use gpuwhy_recording::snapshot::Process;

use super::outliers;
use crate::diagnosis::{Cause, Confidence, Finding, Kind, Quiet, Role};
use crate::graph::Graph;
use crate::job::{Job, is_saved, main_thread, stack_of};
use crate::ranks::Rank;
use crate::work::{Work, WorkKind, work_of};

/// With `is_from_outside`, nothing has recorded the job's calls.
pub fn describe<'a>(graph: &Graph<'_, 'a>, is_from_outside: bool) -> Finding<'a> {
    let (job, ranks) = (graph.job, &graph.ranks.all);
    if is_from_outside {
        return outliers::apart(job, ranks).unwrap_or_else(|| from_outside(job, ranks));
    }
    let uses_gpu = job.live().any(|process| process.activity.is_some());
    // In a job with no GPU process, the one that worked last stands for it.
    let latest =
        job.live().filter(|process| process.activity.is_some() || !uses_gpu).min_by_key(|it| it.silent_ms);
    let is_idle =
        |process: &&Process| (job.is_silent(process) || !uses_gpu) && !process.host.threads.is_empty();
    // Only a job that was ended from outside has stacks at its end.
    match (job.snapshot.ending, latest.filter(is_idle)) {
        (Some(ending), None) => {
            Finding::new(Kind::Healthy, Confidence::Certain, Cause::Quiet(Quiet::Ended(ending)))
        }
        (_, Some(process)) => {
            let work = work_of(job, process);
            let mut finding =
                Finding::new(Kind::Idle, Confidence::Likely, Cause::Quiet(Quiet::Idle { process, work }));
            finding.busy = work.is_some();
            finding.give(work.and_then(|work| work.thread).or(main_thread(process)), Role::Victim);
            finding
        }
        (None, None) => Finding::new(Kind::Healthy, Confidence::Likely, Cause::Quiet(Quiet::Running)),
    }
}

fn from_outside<'a>(job: &Job<'a>, ranks: &[Rank<'a>]) -> Finding<'a> {
    let mains = || ranks.iter().filter_map(|rank| main_thread(rank.process));
    let stepping = Work { kind: WorkKind::Stepping, thread: None };
    let working = ranks.iter().find_map(|rank| Some((rank.process, work_of(job, rank.process)?)));
    if let Some((process, work)) =
        working.or_else(|| Some((mains().find(|main| main.thread.moved)?.process, stepping)))
    {
        return Finding::new(
            Kind::Healthy,
            Confidence::Guess,
            Cause::Quiet(Quiet::Working { process, work }),
        );
    }
    let thread = mains().find(|main| !stack_of(main.thread).is_empty());
    let is_hidden =
        |rank: &Rank| rank.process.attached.as_ref().is_some_and(|it| it.saved || it.obstacle.is_some());
    let has_no_kernel = ranks.iter().all(|rank| rank.is_whole() || !is_hidden(rank));
    let (kind, confidence) = match thread {
        Some(main) if job.marks(main).hint.is_some() => (Kind::Idle, Confidence::Likely),
        Some(main) if !is_saved(main.process) => (Kind::Idle, Confidence::Guess),
        None if has_no_kernel => (Kind::Idle, Confidence::Guess),
        _ => (Kind::Unknown, Confidence::Guess),
    };
    Finding::new(kind, confidence, Cause::Quiet(Quiet::Resting { thread, has_no_kernel }))
}
