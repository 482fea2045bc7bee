//! Ranks that wait in Gloo, MPI, a rendezvous or a kernel leave no record of whom they wait for. It is for the ranks
//! that do not wait.

use gpuwhy_recording::snapshot::{Wait, WaitKind};

use super::{absent, culprits, outliers};
use crate::coalesce::{coalesce, distinct};
use crate::diagnosis::{Cause, Confidence, Doing, Finding, Kind, Missed, Role};
use crate::graph::{Graph, Node};
use crate::job::{Job, MOST_RANKS, is_saved};
use crate::ranks::{PeerWait, Rank};

/// NCCL may take this long to load its kernels and connect, on many nodes or a loaded one.
const LONGEST_SET_UP_MS: u64 = 60_000;

type Waiter<'a> = (Rank<'a>, PeerWait<'a>);

pub fn find<'a>(graph: &Graph<'_, 'a>) -> Option<Finding<'a>> {
    let (job, ranks) = (graph.job, &graph.ranks);
    let waiters: Vec<Waiter> =
        ranks.all.iter().zip(&ranks.peer_waits).filter_map(|(rank, wait)| Some((*rank, (*wait)?))).collect();
    let lasted = |(rank, wait): &Waiter| wait.lasted_ms(*rank);
    let stalled = waiters.iter().filter(|waiter| lasted(waiter) >= job.snapshot.stall_ms);
    let longest = *stalled.rev().max_by_key(|waiter| (waiter.1.is_sure(), lasted(waiter)))?;
    let waiting: Vec<Rank> = waiters.iter().map(|(rank, _)| *rank).collect();
    let has_others = ranks.all.len() > 1 || !job.unseen.is_empty();
    let all_wait = || has_others && longest.1.is_on_host() && waiting.len() == ranks.all.len();
    let mut finding = vanished(graph, &waiting, longest.1)
        .or_else(|| elsewhere(graph, &waiting, longest))
        .or_else(|| rendezvous(job, &waiters))
        .or_else(|| all_wait().then(|| none_is_elsewhere(job, &waiters, longest)))?;
    let is_timed = !is_saved(longest.0.process) && !matches!(longest.1, PeerWait::Warps(..));
    finding.lasted_ms = is_timed.then(|| lasted(&longest));
    finding.give_ranks(&waiting, Role::Victim);
    Some(finding)
}

fn vanished<'a>(graph: &Graph<'_, 'a>, waiting: &[Rank<'a>], wait: PeerWait<'a>) -> Option<Finding<'a>> {
    let all = &graph.ranks.all;
    let is_whole = all.iter().all(|rank| rank.process.attached.as_ref().is_some_and(|it| it.whole_job));
    let ranks = (is_whole && wait.is_sure())
        .then(|| outliers::missing_ranks(all))
        .filter(|ranks| !ranks.is_empty())?;
    let cause = Cause::Vanished { ranks: ranks.clone(), waiting: waiting.to_vec(), wait };
    Some(Finding { culprits: ranks, ..Finding::new(Kind::RankExited, Confidence::Likely, cause) })
}

fn elsewhere<'a>(
    graph: &Graph<'_, 'a>,
    waiting: &[Rank<'a>],
    (waiter, wait): Waiter<'a>,
) -> Option<Finding<'a>> {
    let (job, all) = (graph.job, &graph.ranks.all);
    let place = |node| if let Node::Rank(place) = node { Some(place) } else { None };
    let mut awaited: Vec<usize> = graph.awaited(Node::Peers).filter_map(place).collect();
    let is_known = |place: &usize| {
        all[*place].is_whole() || all[*place].has_ended() || all[*place].process.activity.is_some()
    };
    let is_read = matches!(wait, PeerWait::Warps(..)) && awaited.iter().any(is_known);
    match wait {
        // Where a GPU was not seen, a kernel may wait there all the same.
        _ if is_read => awaited.retain(is_known),
        // Kernels that wait for nobody leave the other ranks free to go on.
        PeerWait::Kernel(call, _, None) => {
            awaited.retain(|place| {
                all[*place].has_ended() || all[*place].process.silent_ms >= call.lasted_ms / 2
            });
        }
        PeerWait::Synchronize(_) if awaited.len() > waiting.len() => return None,
        _ => {}
    }
    let mut culprits = culprits::choose(graph, &awaited);
    let (from, first) = (Missed::Peers(waiter, wait), &mut culprits.first_mut()?.1);
    let call = waiter.thread().and_then(|one| one.thread.python.first()?.function.as_deref());
    if call.is_some_and(|call| call.contains("barrier") || call.contains("reduce")) {
        culprits::doubt_idleness(graph, first);
    }
    match first.doing {
        Doing::Exited | Doing::Idle(_) if matches!(wait, PeerWait::Kernel(_, _, None)) => return None,
        Doing::Exited if !wait.is_sure() => return None,
        Doing::Idle(_) if wait.is_sure() && waiter.process.attached.is_none() => {
            return Some(absent::idle(culprits, waiting.to_vec(), from));
        }
        _ => {}
    }
    let is_clear = match wait {
        PeerWait::Warps(..) => is_read && culprits.len() <= waiting.len(),
        _ => wait.is_sure() && culprits.len() == 1 && job.unseen.is_empty(),
    };
    let confidence = if is_clear { Confidence::Likely } else { Confidence::Guess };
    let mut finding = absent::finding(culprits, waiting.to_vec(), from, confidence);
    // Its work explains nothing if the kernel does not wait for it.
    finding.busy &= !matches!(wait, PeerWait::Kernel(_, _, None));
    Some(finding)
}

/// The size of the group that all the waiters form, and the ranks that have come. Nothing names a group, so it must
/// be the one of all the job's ranks, under their own numbers: any other may be several.
fn forming(job: &Job, waiters: &[Waiter]) -> Option<(u32, Vec<u32>)> {
    let size = waiters
        .iter()
        .map(|(rank, _)| Some(rank.process.joining?.size))
        .reduce(|a, b| a.filter(|_| a == b))??;
    let mut came = Vec::new();
    for (process, joining) in job.live().filter_map(|process| Some((process, process.joining?))) {
        let rank = joining.rank.or(process.rank)?;
        // Without a launcher, this is the only number that a rank has.
        let is_own = !job.has_many_ranks || process.rank.is_none_or(|own| own == rank);
        came.push((joining.size == size && is_own).then_some(rank)?);
    }
    let (count, came) = (came.len(), distinct(came));
    let is_of_all = job.snapshot.world_size.is_none_or(|launched| launched <= size);
    (is_of_all && came.len() == count && *came.last()? < size && size <= MOST_RANKS).then_some((size, came))
}

/// Ranks wait to form a group that is larger than those which have come.
fn rendezvous<'a>(job: &Job<'a>, waiters: &[Waiter<'a>]) -> Option<Finding<'a>> {
    let (size, came) = forming(job, waiters)?;
    let missing: Vec<u32> = (0..size).filter(|rank| came.binary_search(rank).is_err()).collect();
    // A rank that is in sight may have come and gone on.
    if job.processes().any(|process| {
        process.joining.is_none()
            && process.activity.is_some()
            && process.rank.is_some_and(|rank| missing.binary_search(&rank).is_ok())
    }) {
        return None;
    }
    // One that the launcher has promised may have come where no watcher sees it.
    let first = *missing.first()?;
    let launched = job.snapshot.world_size.filter(|launched| *launched <= first);
    let (confidence, culprits) = match launched {
        Some(_) => (Confidence::Likely, missing.clone()),
        None => (Confidence::Guess, Vec::new()),
    };
    let cause = Cause::Rendezvous { waiter: waiters[0], came, size, missing, launched };
    Some(Finding { culprits, ..Finding::new(Kind::RankAbsent, confidence, cause) })
}

fn none_is_elsewhere<'a>(job: &Job<'a>, waiters: &[Waiter<'a>], longest: Waiter<'a>) -> Finding<'a> {
    let line = |rank: &Rank<'a>| rank.thread().and_then(|one| job.place(one)).map(outliers::line);
    // A stack that could not be read is not another place.
    let are_read = waiters.iter().all(|(rank, _)| line(rank).is_some());
    let key = |(rank, wait): &Waiter<'a>| {
        let what = match wait {
            PeerWait::Call(call) => Some(&*call.call),
            PeerWait::Known(hint) => hint.waits_for.as_deref(),
            _ => None,
        };
        (line(rank).filter(|_| are_read), what)
    };
    let mut parties = coalesce(waiters.iter().copied(), key);
    parties.sort_by_key(|(_, party)| std::cmp::Reverse(party.len()));
    let ranks = |party: &[Waiter<'a>]| party.iter().map(|(rank, _)| *rank).collect::<Vec<_>>();
    let parties: Vec<_> = parties.iter().map(|(_, party)| (ranks(party), Some(party[0].1))).collect();
    let (all, have_stayed) =
        (ranks(waiters), waiters.iter().all(|(rank, wait)| wait.lasted_ms(*rank) >= job.staying_ms()));
    if parties.len() < 2 || !have_stayed || !job.unseen.is_empty() {
        let busy = is_setting_up(job, &all);
        let have_all_come = forming(job, waiters).is_some_and(|(size, came)| came.len() == size as usize);
        let cause = Cause::AllWait { ranks: all, longest, have_all_come };
        return Finding { busy, ..Finding::new(Kind::HostWait, Confidence::Likely, cause) };
    }
    let (confidence, culprits) = match parties[0].0.len() > parties[1].0.len() {
        true => (Confidence::Likely, parties[1..].iter().flat_map(|(ranks, _)| ranks).copied().collect()),
        false => (Confidence::Guess, all),
    };
    let mut finding = Finding::new(Kind::CollectiveMismatch, confidence, Cause::Apart { parties });
    finding.blame(&culprits);
    finding
}

/// Whether these are all in NCCL's set-up, lack no other, and have not been there suspiciously long.
pub fn is_setting_up(job: &Job, ranks: &[Rank]) -> bool {
    let sets_up = |wait: &Wait| {
        matches!(wait.kind, WaitKind::Creating | WaitKind::Collective) && wait.lasted_ms < LONGEST_SET_UP_MS
    };
    job.unseen.is_empty() && ranks.iter().all(|rank| rank.blocking_wait().is_some_and(sets_up))
}
