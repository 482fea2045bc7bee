//! `host-wait`: a silent process sits in something that the hint table knows as a wait.

use gpuwhy_recording::snapshot::{Gil, LockKind, Process, RunState};

use super::Finding;
use crate::coalesce::distinct;
use crate::hints::{Hint, HintRole};
use crate::scene::{Actor, Scene, actor_of, actors_of, main_actor};
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

pub fn find(scene: Scene) -> Option<Finding> {
    let waiters: Vec<_> = scene
        .processes()
        .filter(|process| scene.is_silent(process))
        .filter_map(|process| waiter(scene, process))
        .collect();
    let Some(&(actor, hint)) = waiters.iter().max_by_key(|(actor, _)| actor.process.silent_ms) else {
        return in_kernel(scene);
    };
    let process = actor.process;
    let waiting = distinct(waiters.iter().map(|(actor, _)| actor.process.rank));
    let is_waiter = |process: &Process| waiting.binary_search(&process.rank).is_ok();
    let absent = match hint.role {
        HintRole::WaitForLock => likely_holder(scene, process),
        _ => scene
            .processes()
            .find(|other| hint.may_be_for_peers() && other.rank.is_some() && !is_waiter(other)),
    };
    // Ranks that wait for one in its request loop are idle too.
    if absent.and_then(main_actor).is_some_and(|actor| scene.has_role(actor.thread, HintRole::Idle)) {
        return None;
    }

    let (place, what) = (scene.whereabouts(actor.thread), hint.waits_for.as_ref()?);
    let summary = match absent {
        Some(absent) => {
            let ranks = waiters.iter().filter_map(|(actor, _)| actor.process.rank);
            let ranks = distinct(ranks.filter(|rank| Some(*rank) != absent.rank));
            let verb = if ranks.len() == 1 { "waits" } else { "wait" };
            let there = main_actor(absent)
                .map(|actor| scene.whereabouts(actor.thread))
                .filter(|there| !there.is_empty());
            let there = there.unwrap_or_else(|| " elsewhere".into());
            format!(
                "{} is{there}, while {} {verb}{place} for {what}",
                scene.name(absent),
                words::ranks(&ranks)
            )
        }
        None => format!("{} waits{place} for {what}", scene.name(process)),
    };
    let mut finding = Finding::new(Kind::HostWait, Confidence::Likely, summary);
    if !is_saved(process) {
        finding.lasted(process.silent_ms);
    }
    finding.blame(absent.unwrap_or(process));
    finding.cast(absent.and_then(main_actor), Role::Culprit);
    match scene.work_in_progress(absent.unwrap_or(process)) {
        Some((worker, doing)) => {
            finding.is_busy(&doing);
            finding.cast(worker, Role::Culprit);
        }
        None if hint.role == HintRole::WaitForChildren => blame_children(scene, process, &mut finding),
        None if is_saved(process) => {}
        None => finding.evidence("Nothing in it or in its children is working.".into()),
    }
    hint.advice.iter().for_each(|advice| finding.advise(advice));
    waiters.iter().for_each(|(actor, _)| finding.cast(Some(*actor), Role::Victim));
    Some(finding)
}

/// A lock file does not say who holds it. Another rank that works, as by building, is the best guess.
fn likely_holder<'a>(scene: Scene<'a>, waiter: &Process) -> Option<&'a Process> {
    let waits_too =
        |other| main_actor(other).is_some_and(|actor| scene.has_role(actor.thread, HintRole::WaitForLock));
    scene.processes().find(|other| {
        waiter.rank.zip(other.rank).is_some_and(|(own, other)| own != other)
            && !waits_too(other)
            && scene.work_in_progress(other).is_some()
    })
}

/// Saved text shows one moment: neither work nor how long a wait has lasted.
pub fn is_saved(process: &Process) -> bool {
    process.attached.as_ref().is_some_and(|attached| attached.saved)
}

/// Helper threads rest in waits all day, so only the main thread counts, or one that it is joining.
fn waiter<'a>(scene: Scene<'a>, process: &'a Process) -> Option<(Actor<'a>, &'a Hint)> {
    let main = main_actor(process)?;
    let joined = actors_of(process)
        .find(|actor| main.thread.lock.as_ref().is_some_and(|lock| lock.owner == Some(actor.thread.tid)));
    let actor = joined.unwrap_or(main);
    let hint = scene.hint(actor.thread).filter(|hint| {
        matches!(hint.role, HintRole::Wait | HintRole::WaitForChildren | HintRole::WaitForLock)
    })?;
    // A loop that passes through the wait is seen at other lines of its own between the looks.
    (!actor.thread.moved || actor.thread.cpu < 0.02).then_some((actor, hint))
}

/// The children that are not resting between tasks are the ones that were given the work.
fn blame_children(scene: Scene, parent: &Process, finding: &mut Finding) {
    let children = scene.index.children(parent).filter_map(main_actor);
    let occupied: Vec<Actor> =
        children.filter(|actor| !scene.has_role(actor.thread, HintRole::Idle)).collect();
    let Some(first) = occupied.first() else {
        return finding.evidence("None of its children is working on it.".into());
    };
    finding.evidence(format!(
        "{} is blocked{}{}.",
        scene.name(first.process),
        scene.whereabouts(first.thread),
        blocked_on(*first)
    ));
    occupied.into_iter().for_each(|actor| finding.cast(Some(actor), Role::Culprit));
}

pub fn blocked_on(actor: Actor) -> String {
    let joined = actor.thread.lock.as_ref().filter(|lock| lock.kind == LockKind::Join);
    if let Some(joined) = joined.and_then(|lock| actor_of(actor.process, lock.owner?)) {
        return format!(", waiting for {} to end", joined.name());
    }
    // A futex is how every thread sleeps.
    match actor.thread.syscall.as_ref().filter(|call| call.name != "futex") {
        _ if actor.thread.gil == Some(Gil::Waits) => ", waiting for the GIL".into(),
        _ if actor.thread.lock.is_some() => ", waiting for a lock".into(),
        Some(call) => format!(
            ", in {}{}",
            call.name,
            call.file.as_ref().map_or_else(String::new, |file| format!(" of {file}"))
        ),
        None => String::new(),
    }
}

/// A main thread in uninterruptible sleep, with no data moving, waits for a file system or a device.
fn in_kernel(scene: Scene) -> Option<Finding> {
    let is_stuck = |actor: &Actor| {
        let still = !actor.thread.moved && actor.thread.cpu == 0.0 && actor.process.host.io_rate == 0;
        let flushes = actor.thread.syscall.as_ref().is_some_and(|call| {
            call.name.contains("sync") || call.name.contains("clone") || call.name == "vfork"
        });
        actor.thread.state == RunState::Uninterruptible && still && !flushes
    };
    let actor =
        scene.processes().filter(|process| scene.is_silent(process)).filter_map(main_actor).find(is_stuck)?;
    let summary = format!(
        "{} is blocked in the kernel{}{}",
        scene.name(actor.process),
        scene.whereabouts(actor.thread),
        blocked_on(actor)
    );
    let mut finding = Finding::new(Kind::HostWait, Confidence::Guess, summary);
    finding.blame(actor.process);
    finding.lasted(actor.process.silent_ms);
    finding.evidence(format!(
        "It has been silent for {}, and was in uninterruptible sleep in both looks.",
        words::duration(actor.process.silent_ms)
    ));
    finding.advise("Check the file system that it uses, and the kernel log.");
    finding.cast(Some(actor), Role::Culprit);
    Some(finding)
}
