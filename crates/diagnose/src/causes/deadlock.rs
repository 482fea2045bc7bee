//! `host-wait`: threads wait for one another, or for something that is dead or that nothing can supply.

use foldhash::HashSet;
use gpuwhy_recording::snapshot::{Direction, LockKind, Process, Resource};

use crate::blocker::{Blocker, blocker_of};
use crate::coalesce::coalesce;
use crate::diagnosis::{Cause, Confidence, Deadlock, Finding, Kind, Party, Role};
use crate::graph::solver::Outlook;
use crate::graph::threads::are_locks_crossed;
use crate::graph::{Graph, Node};
use crate::job::{Job, ThreadRef, main_thread, thread_of, threads_of, waits_of};
use crate::work;

pub fn find<'a>(graph: &Graph<'_, 'a>) -> Option<Finding<'a>> {
    let job = graph.job;
    let starts = job.threads().filter(|one| one.is_main() || one.thread.lock.is_some());
    let stuck = starts.filter_map(|one| Some((graph.knot_of(graph.node(one))?, one)));
    let is_still = is_still(job);
    let mut found = coalesce(stuck, |(knot, _)| *knot).into_iter().filter_map(|(_, waiters)| {
        let waiters: Vec<ThreadRef> = waiters.into_iter().map(|(_, one)| one).collect();
        let first = waiters.iter().find(|one| one.is_main()).unwrap_or(&waiters[0]);
        let deadlock = of(graph, graph.node(*first))?;
        // A thread may be meant to wait for ever. Only a lock that is never released is a fault wherever it is.
        let counts = match deadlock.parties.iter().all(|party| is_proved(party) || is_lock(party)) {
            true if deadlock.parties.iter().all(is_proved) || deadlock.parties.len() > 1 => {
                waiters.iter().any(|one| is_missed(job, one.process))
            }
            _ => {
                is_still && waiters.iter().any(|one| one.is_main() && stands_for_the_job(graph, one.process))
            }
        };
        counts.then_some((deadlock, waiters))
    });
    let (mut deadlock, mut waiters) = found.next()?;
    let mut parties: Vec<ThreadRef> = deadlock.parties.iter().map(|party| party.thread).collect();
    let mut processes = HashSet::from_iter([job.id(parties[0].process)]);
    for (other, more) in found {
        processes.insert(job.id(other.parties[0].thread.process));
        parties.extend(other.parties.iter().map(|party| party.thread));
        waiters.extend(more);
    }
    deadlock.processes = processes.len();
    // A parent that polls for its worker is not in the knot, and waits all the same.
    let parent =
        job.ancestors(parties[0].process).find(|above| above.activity.is_some() && job.is_silent(above));
    let is_outside = |main: &ThreadRef| !parties.iter().any(|one| std::ptr::eq(one.process, main.process));
    deadlock.victim = parent.and_then(main_thread).filter(is_outside).map(|main| party(graph, main));
    waiters.extend(deadlock.victim.map(|victim| victim.thread));
    waiters.retain(|one| job.marks(*one).own.is_some() && (one.is_python() || !is_outside(one)));

    let mut finding = Finding::new(Kind::HostWait, confidence(graph, &deadlock), Cause::Deadlock(deadlock));
    finding.culprits = parties.iter().filter_map(|one| one.process.rank).collect();
    let silent = || parties.iter().chain(&waiters).map(|one| one.process.silent_ms);
    finding.lasted_ms = silent().filter(|ms| *ms >= job.snapshot.stall_ms).min().or(silent().max());
    finding.give(parties, Role::Culprit);
    finding.give(waiters, Role::Victim);
    finding.give(
        job.stalled_waits().iter().filter_map(|(process, wait)| thread_of(process, wait.tid)),
        Role::Victim,
    );
    Some(finding)
}

/// The deadlock that keeps a thread from going on. One in which only ranks wait for ranks has other names.
pub fn of<'a>(graph: &Graph<'_, 'a>, from: Node) -> Option<Deadlock<'a>> {
    let (job, knot) = (graph.job, graph.knot_of(from)?);
    let members: HashSet<Node> = graph.knot(knot).collect();
    let threads = || graph.knot(knot).filter_map(|node| graph.thread(node));
    // It reads best from the top: the main thread of the process that started the others.
    let is_top = |one: &ThreadRef<'a>| one.is_main() && !members.iter().any(|node| node.is_between_ranks());
    let top = threads().filter(is_top).min_by_key(|one| job.ancestors(one.process).count());
    let entry = top.map(|top| graph.node(top)).or(graph.path(from).last())?;
    let reached = graph.reach([entry], |node| members.contains(&node));
    let all: Vec<Party> =
        reached.into_iter().filter_map(|node| graph.thread(node)).map(|one| party(graph, one)).collect();
    let first = all.first()?.thread;
    let spans_processes = all.iter().any(|party| !std::ptr::eq(party.thread.process, first.process));
    let has_part = |(index, party): &(usize, Party<'a>)| {
        *index == 0 || job.marks(party.thread).own.is_some() || !rests(party)
    };
    let mut parties: Vec<Party> =
        all.into_iter().enumerate().filter(has_part).map(|(_, party)| party).collect();
    // The hosts of the ranks that wait in a collective are not nodes of the knot.
    if members.iter().any(|node| node.is_between_ranks()) {
        parties.sort_by_key(|party| matches!(party.blocker, Blocker::Driver(_) | Blocker::Known(_)));
    }
    Some(Deadlock { parties, victim: None, processes: 1, spans_processes })
}

pub fn party<'a>(graph: &Graph<'_, 'a>, thread: ThreadRef<'a>) -> Party<'a> {
    let (job, node) = (graph.job, graph.node(thread));
    let sleeps_on = graph.path(node).nth(1).into_iter().chain(graph.awaited(node));
    let resources = sleeps_on.filter_map(|node| Some((node, graph.resource(node)?.1)));
    // An event loop also sleeps on a socket of its own, which is the least telling.
    let is_own =
        |node: Node| graph.awaited(node).all(|next| process_of(next) == Some(job.id(thread.process)));
    let (last, resource) =
        resources.min_by_key(|(node, _)| is_own(*node) && graph.outlook(*node) == Outlook::Never).unzip();
    let awaited: Vec<Node> =
        graph.awaited(last.unwrap_or(node)).filter(|node| *node != Node::Timer).collect();
    let others = crate::coalesce::distinct(awaited.iter().filter_map(|node| process_of(*node)));
    let others: Vec<&Process> = others.into_iter().map(|id| &job.snapshot.processes[id]).collect();
    let mut others = others.into_iter().filter(|other| !std::ptr::eq(*other, thread.process));
    // Forked workers inherit each other's descriptors, and it is their parent that uses them.
    let parent =
        others.clone().find(|other| job.parent(thread.process).is_some_and(|it| std::ptr::eq(it, *other)));
    Party {
        thread,
        blocker: blocker_of(job, thread),
        resource,
        next: if let [only] = awaited[..] { graph.thread(only) } else { None },
        peer: parent.or_else(|| others.next().filter(|_| others.next().is_none())),
    }
}

fn process_of(node: Node) -> Option<usize> {
    if let Node::Thread((id, _)) | Node::Process(id) | Node::Python(id) = node { Some(id) } else { None }
}

/// The threads to show for a deadlock or a callback.
pub fn threads<'a>(cause: &Cause<'a>) -> Vec<ThreadRef<'a>> {
    let (callback, deadlock) = match cause {
        Cause::Deadlock(deadlock) => (None, Some(deadlock)),
        Cause::Callback { process, wait, deadlock } => (thread_of(process, wait.tid), deadlock.as_ref()),
        _ => (None, None),
    };
    let parties = deadlock.iter().flat_map(|deadlock| &deadlock.parties);
    let parties = parties.filter(|party| !matches!(party.blocker, Blocker::Driver(_)));
    callback.into_iter().chain(parties.map(|party| party.thread)).collect()
}

/// It waits to be given something to do.
fn rests(party: &Party) -> bool {
    match party.resource {
        Some(Resource::Pipe { direction, .. } | Resource::Socket { direction, .. }) => {
            *direction == Direction::Read
        }
        Some(Resource::Semaphore { .. } | Resource::Python { .. } | Resource::Wakeup) => true,
        Some(_) => false,
        None => {
            matches!(party.blocker, Blocker::Lock(lock) if lock.owner.is_none() && party.thread.is_python())
        }
    }
}

fn is_lock(party: &Party) -> bool {
    matches!(party.blocker, Blocker::Lock(_))
}

/// The system, the lock or the interpreter says which thread it waits for.
fn is_proved(party: &Party) -> bool {
    let is_abandoned = matches!(party.blocker, Blocker::Lock(lock) if lock.owner.is_some() && party.thread.lock_owner().is_none());
    let is_named = party.next.is_some() && !matches!(party.blocker, Blocker::Known(_));
    is_abandoned || is_named && party.resource.is_none_or(|it| matches!(it, Resource::Semaphore { .. }))
}

/// That of its weakest edge.
fn confidence(graph: &Graph, deadlock: &Deadlock) -> Confidence {
    let of = |party: &Party| match party.blocker {
        Blocker::Lock(lock) if lock.owner == Some(party.thread.thread.tid) => Confidence::Certain,
        Blocker::Lock(lock) if lock.owner.is_none() && lock.kind != LockKind::Join => {
            let process = party.thread.process;
            let may_hold = |other: ThreadRef| {
                other.is_python() == party.thread.is_python() && other.thread.lock.is_none()
            };
            let is_assumed = are_locks_crossed(graph.job, process) && threads_of(process).any(may_hold);
            if is_assumed { Confidence::Guess } else { Confidence::Likely }
        }
        _ if party.next.is_some() && !matches!(party.blocker, Blocker::Known(_)) => Confidence::Certain,
        _ => Confidence::Likely,
    };
    // Each party's process is looked through once.
    let mut seen = HashSet::default();
    let distinct = deadlock.parties.iter().filter(|party| {
        party.next.is_some() || seen.insert((graph.job.id(party.thread.process), is_lock(party)))
    });
    distinct.map(of).min().unwrap_or(Confidence::Likely)
}

fn is_quiet(job: &Job, process: &Process) -> bool {
    process.silent_ms >= job.staying_ms()
        || waits_of(process).iter().any(|wait| wait.lasted_ms >= job.waiting_ms())
}

/// A helper's deadlock is no stall while the process that it serves goes on using its GPU.
fn is_missed<'a>(job: &Job<'a>, process: &'a Process) -> bool {
    process.activity.is_some()
        || job.ancestors(process).find(|above| above.activity.is_some()).is_none_or(|it| is_quiet(job, it))
}

/// No process of the job uses its GPU, and if it has none, none works.
fn is_still(job: &Job) -> bool {
    let mut recorded = job.live().filter(|process| process.activity.is_some()).peekable();
    match recorded.peek() {
        Some(_) => recorded.all(|process| is_quiet(job, process)),
        None => job.live().all(|process| work::own(job, process).is_none()),
    }
}

/// It uses a GPU; or no process does, and none above it is a server.
fn stands_for_the_job<'a>(graph: &Graph<'_, 'a>, process: &'a Process) -> bool {
    let job = graph.job;
    let serves = |above: &Process| {
        main_thread(above).is_some_and(|main| graph.outlook(graph.node(main)) <= Outlook::Idle)
    };
    let is_top = || !job.ancestors(process).any(|above| above.activity.is_some() || serves(above));
    job.is_silent(process) && (process.activity.is_some() || is_top())
}
