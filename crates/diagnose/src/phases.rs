//! Names the phase that the job is stuck in.

use std::collections::HashMap;

use gpuwhy_recording::snapshot::{OpenPhase, Process, RunState};

use crate::scene::{ActorId, ProcessId, Scene};
use crate::verdict::{Kind, Role, Verdict};
use crate::words;

const MOST_SHOWN: usize = 4;

fn phases_of(process: &Process) -> &[OpenPhase] {
    process.activity.as_ref().map_or(&[], |activity| &activity.phases)
}

/// It is that of the culprit if it has one, else of a victim, else of the process that was active last.
pub fn name(scene: Scene, cast: &[(ActorId, Role)], verdict: &mut Verdict) {
    let mut parts = HashMap::new();
    for ((process, tid), role) in cast {
        let part = parts.entry(*process).or_insert((*role, *tid));
        *part = (*part).min((*role, *tid));
    }
    let part = |process: &Process| parts.get(&ProcessId::of(process)).copied();
    let has_faulted = |process: &Process| {
        process.core.is_some() || process.activity.as_ref().is_some_and(|activity| activity.fault.is_some())
    };
    let matters = |process: &&Process| match verdict.kind {
        Kind::GpuFault => has_faulted(process),
        _ => cast.is_empty() || part(process).is_some(),
    };
    let candidates = scene.processes().filter(|process| !phases_of(process).is_empty()).filter(matters);
    let Some(process) =
        candidates.min_by_key(|process| (part(process).map(|(role, _)| role), process.silent_ms))
    else {
        return;
    };
    let open = phases_of(process);
    // A thread without phases, such as autograd's, works for the one that began the latest.
    let own = part(process).map(|(_, tid)| tid).filter(|tid| open.iter().any(|phase| phase.tid == *tid));
    let tid = own.unwrap_or(open[open.len() - 1].tid);
    verdict.phases =
        open.iter().filter(|phase| phase.tid == tid).map(|phase| phase.name.to_string()).collect();

    let hidden = verdict.phases.len().saturating_sub(MOST_SHOWN);
    let path = (hidden > 0)
        .then_some("…")
        .into_iter()
        .chain(verdict.phases[hidden..].iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(" > ");
    let who = if scene.processes().filter(|process| process.activity.is_some()).count() > 1 {
        words::capitalised(&scene.name(process))
    } else {
        "It".into()
    };
    let verb = if process.host.state == RunState::Ended { "was" } else { "is" };
    verdict.evidence.insert(verdict.evidence.len().min(1), format!("{who} {verb} in the phase {path}."));
}
