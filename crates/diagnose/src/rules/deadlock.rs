//! `host-wait`: threads wait for locks that can never be released.

use gpuwhy_recording::snapshot::{Gil, LockKind, LockWait, Process};

use super::Finding;
use crate::coalesce::distinct;
use crate::hints::HintRole;
use crate::scene::{Actor, Scene, actor_of, actors_of, main_actor};
use crate::verdict::{Confidence, Kind, Role};

const FORK_ADVICE: &str = "Start children with `spawn` or `forkserver` (a DataLoader's multiprocessing_context), or make the lock anew after a fork.";

pub fn find(scene: Scene) -> Option<Finding> {
    let explain = |process| {
        cycle(scene, process).or_else(|| abandoned(scene, process)).or_else(|| all_blocked(scene, process))
    };
    let mut found = scene.processes().filter_map(|process| Some((process, explain(process)?)));
    let (process, mut finding) = found.next()?;
    let others: Vec<_> = found.collect();
    if !others.is_empty() {
        finding.evidence(format!(
            "{} are deadlocked in all.",
            crate::words::count(others.len() as u64 + 1, "process")
        ));
    }
    finding.blame(process);
    finding.lasted(process.silent_ms);
    for (process, other) in others {
        finding.blame(process);
        finding.cast.extend(other.cast);
    }
    add_victims(scene, process, &mut finding);
    Some(finding)
}

fn lock<'a>(actor: Actor<'a>) -> Option<&'a LockWait> {
    actor.thread.lock.as_ref()
}

fn owner(actor: Actor) -> Option<Actor> {
    actor_of(actor.process, lock(actor)?.owner?)
}

/// The thread that this one waits for, through a lock or through the GIL.
fn awaited(actor: Actor) -> Option<Actor> {
    let gil_holder = || actors_of(actor.process).find(|other| other.thread.gil == Some(Gil::Holds));
    owner(actor).or_else(|| gil_holder().filter(|_| actor.thread.gil == Some(Gil::Waits)))
}

fn cycle(scene: Scene, process: &Process) -> Option<Finding> {
    let from = |start: Actor| {
        let chain =
            std::iter::successors(Some(start), |actor| awaited(*actor)).take(process.host.threads.len() + 1);
        chain.skip(1).position(|actor| actor.id() == start.id())
    };
    // A plain Python lock may be released by any thread, so taking one twice can be a way to wait.
    let may_end = |(start, more): &(Actor, usize)| {
        *more == 0
            && lock(*start).is_none_or(|lock| lock.kind == LockKind::Python && !nobody_can_release(process))
    };
    let mut cycles = actors_of(process).filter_map(|actor| Some((actor, from(actor)?)));
    let (start, more) = cycles.find(|cycle| !may_end(cycle))?;
    let members: Vec<Actor> =
        std::iter::successors(Some(start), |actor| awaited(*actor)).take(more + 1).collect();
    let (name, place) = (scene.name(process), scene.whereabouts(start.thread));
    let summary = match members.len() {
        1 if process.host.forked => {
            format!("{name} waits{place} for a lock that it holds itself, or inherited through fork")
        }
        1 => format!("{} of {name} waits{place} for a lock that it holds itself", start.name()),
        count => format!("{count} threads of {name} are deadlocked: each waits for another"),
    };
    let mut finding = Finding::new(Kind::HostWait, Confidence::Certain, summary);
    for (actor, next) in members.iter().zip(members.iter().cycle().skip(1)) {
        let what = match lock(*actor).map(|lock| lock.kind) {
            Some(LockKind::Join) => format!("for {} to end", next.name()),
            Some(_) => format!("for a lock that {} holds", next.name()),
            None => format!("for the GIL, which {} holds", next.name()),
        };
        finding.evidence(format!("{} waits{} {what}.", actor.name(), scene.whereabouts(actor.thread)));
        finding.cast(Some(*actor), Role::Culprit);
    }
    if members.iter().any(|actor| lock(*actor).is_none()) {
        finding.advise("Release the GIL before taking that lock, as pybind11's gil_scoped_release does.");
    }
    if more == 0 && process.host.forked {
        finding.advise(FORK_ADVICE);
    }
    finding.advise(if more == 0 {
        "Use a re-entrant lock, or release it first."
    } else {
        "Take the locks in the same order everywhere."
    });
    Some(finding)
}

/// Every thread that could run the job's code is itself waiting for a lock.
fn nobody_can_release(process: &Process) -> bool {
    let is_python = process.host.threads.iter().any(|thread| !thread.python.is_empty());
    process.host.threads.iter().all(|thread| thread.lock.is_some() || (is_python && thread.python.is_empty()))
}

/// The lock's holder is gone: it has ended, or it stayed behind in the parent at a fork.
fn abandoned(scene: Scene, process: &Process) -> Option<Finding> {
    let holder_is_gone = |actor: &Actor| match lock(*actor) {
        Some(LockWait { kind: LockKind::Join, .. }) | None => false,
        Some(LockWait { owner: Some(_), .. }) => owner(*actor).is_none(),
        Some(_) => process.host.forked && nobody_can_release(process) && contended_locks(process).len() == 1,
    };
    let actor = actors_of(process).find(holder_is_gone)?;
    let (name, place) = (scene.name(process), scene.whereabouts(actor.thread));
    let (summary, why, advice) = if process.host.forked {
        (
            format!("{name} waits{place} for a lock that it inherited through fork"),
            "No thread of it can release the lock: a fork copies a held lock but not the thread that holds it.",
            FORK_ADVICE,
        )
    } else {
        (
            format!("{} of {name} waits{place} for a lock whose holder has ended", actor.name()),
            "The lock names a thread that no longer exists.",
            "Release the lock on every path out of that thread.",
        )
    };
    let mut finding = Finding::new(Kind::HostWait, Confidence::Likely, summary);
    finding.evidence(why.into());
    finding.advise(advice);
    finding.cast(Some(actor), Role::Culprit);
    Some(finding)
}

fn contended_locks(process: &Process) -> Vec<u64> {
    distinct(
        actors_of(process)
            .filter_map(lock)
            .filter(|lock| lock.kind != LockKind::Join)
            .map(|lock| lock.address),
    )
}

/// A lock that was taken with `acquire()` has no known holder, so the cycle itself cannot be shown.
fn all_blocked(scene: Scene, process: &Process) -> Option<Finding> {
    let unowned = |actor: &Actor| {
        lock(*actor).is_some_and(|lock| {
            lock.kind != LockKind::Join && owner(*actor).is_none_or(|owner| owner.thread.lock.is_some())
        })
    };
    let waiters: Vec<Actor> = actors_of(process).filter(unowned).collect();
    let locks = distinct(waiters.iter().filter_map(|actor| Some(lock(*actor)?.address))).len();
    let still = process.host.threads.iter().all(|thread| thread.python.is_empty() || !thread.moved);
    if locks < 2 || !still || !scene.is_silent(process) || scene.work_in_progress(process).is_some() {
        return None;
    }
    let confidence = if nobody_can_release(process) { Confidence::Likely } else { Confidence::Guess };
    let summary =
        format!("{} threads of {} seem deadlocked on {locks} locks", waiters.len(), scene.name(process));
    let mut finding = Finding::new(Kind::HostWait, confidence, summary);
    finding.evidence(
        "They wait without a timeout, and no other thread is working. The locks do not say who holds them."
            .into(),
    );
    finding.advise("Take the locks in the same order everywhere.");
    waiters.into_iter().for_each(|actor| finding.cast(Some(actor), Role::Culprit));
    Some(finding)
}

fn add_victims(scene: Scene, stuck: &Process, finding: &mut Finding) {
    let parent = scene.index.parent(stuck).filter(|parent| scene.is_silent(parent));
    if let Some(parent) = parent {
        let waiter = actors_of(parent)
            .find(|actor| actor.is_main() && scene.has_role(actor.thread, HintRole::WaitForChildren));
        if let Some((waiter, what)) =
            waiter.and_then(|actor| Some((actor, scene.hint(actor.thread)?.waits_for.as_ref()?)))
        {
            finding.evidence(format!("Its parent waits{} for {what}.", scene.whereabouts(waiter.thread)));
        }
        finding.cast(main_actor(parent), Role::Victim);
        finding.lasted(parent.silent_ms.max(stuck.silent_ms));
    }
    actors_of(stuck)
        .filter(|actor| lock(*actor).is_some())
        .for_each(|actor| finding.cast(Some(actor), Role::Victim));
    for (process, wait) in scene.stalled_waits() {
        finding.cast(actor_of(process, wait.tid), Role::Victim);
    }
}
