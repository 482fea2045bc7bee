//! Names the phase that the job is stuck in.

use std::collections::HashMap;

use gpuwhy_diagnose::diagnosis::{Finding, Kind};
use gpuwhy_diagnose::job::Job;
use gpuwhy_recording::snapshot::{OpenPhase, Process, RunState};

use crate::{names, words};

const MOST_SHOWN: usize = 4;

fn phases_of(process: &Process) -> &[OpenPhase] {
    process.activity.as_ref().map_or(&[], |activity| &activity.phases)
}

/// It is that of the culprit if it has one, else of a victim, else of the process that was active last.
/// Gives the open phases, the outermost first, and a sentence on them.
pub fn of<'a>(job: &Job<'a>, finding: &Finding) -> (Vec<String>, Option<String>) {
    let mut parts = HashMap::new();
    for (one, role) in &finding.roles {
        let part = parts.entry(job.id(one.process)).or_insert((*role, one.thread.tid));
        *part = (*part).min((*role, one.thread.tid));
    }
    let part = |process: &Process| parts.get(&job.id(process)).copied();
    let has_faulted = |process: &Process| {
        process.core.is_some() || process.activity.as_ref().is_some_and(|activity| activity.fault.is_some())
    };
    let matters = |process: &&Process| match finding.kind {
        Kind::GpuFault => has_faulted(process),
        _ => finding.roles.is_empty() || part(process).is_some(),
    };
    let candidates = job.processes().filter(|process| !phases_of(process).is_empty()).filter(matters);
    let Some(process) =
        candidates.min_by_key(|process| (part(process).map(|(role, _)| role), process.silent_ms))
    else {
        return Default::default();
    };
    let open = phases_of(process);
    // A thread without phases, such as autograd's, works for the one that began the latest.
    let own = part(process).map(|(_, tid)| tid).filter(|tid| open.iter().any(|phase| phase.tid == *tid));
    let tid = own.unwrap_or(open[open.len() - 1].tid);
    let phases: Vec<String> =
        open.iter().filter(|phase| phase.tid == tid).map(|phase| phase.name.to_string()).collect();

    let hidden = phases.len().saturating_sub(MOST_SHOWN);
    let path = (hidden > 0)
        .then_some("…")
        .into_iter()
        .chain(phases[hidden..].iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(" > ");
    let who = if job.processes().filter(|process| process.activity.is_some()).count() > 1 {
        words::capitalised(&names::process(job, process))
    } else {
        "It".into()
    };
    let verb = if process.host.state == RunState::Ended { "was" } else { "is" };
    (phases, Some(format!("{who} {verb} in the phase {path}.")))
}
