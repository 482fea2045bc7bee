//! Ranks that wait in Gloo, MPI, a rendezvous or a custom kernel leave no record of whom they wait for. They
//! are compared by their stacks.

use gpuwhy_recording::snapshot::{Wait, WaitKind};

use super::culprit::{self, State};
use super::roster::PeerWait;
use super::{Job, absent, victims};
use crate::coalesce::coalesce;
use crate::rules::Finding;
use crate::rules::known_wait::is_saved;
use crate::suspects::Suspects;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

struct Waiter<'a> {
    index: usize,
    lasted_ms: u64,
    /// It completes "waits for".
    awaited: String,
    /// " in step (train.py:57)"
    place: String,
    /// It is known to wait for ranks. A kernel of the job's own may wait for anything.
    is_sure: bool,
    is_on_host: bool,
    advice: Option<&'a str>,
}

pub fn find(job: &Job) -> Option<Finding> {
    let (stall, unseen) = (job.scene.snapshot.stall_ms, job.scene.unseen_ranks());
    if job.ranks.len() < 2 && unseen == 0 {
        return None;
    }
    let waiters: Vec<Waiter> = (0..job.ranks.len()).filter_map(|index| waiter(job, index)).collect();
    let longest = waiters.iter().max_by_key(|waiter| waiter.lasted_ms).filter(|w| w.lasted_ms >= stall)?;
    let alike = waiters.iter().filter(|waiter| waiter.awaited == longest.awaited).count();
    if !longest.is_sure && alike < 2 {
        return None;
    }
    // Kernels that wait for nobody leave the other ranks free to go on.
    let is_elsewhere = |index: &usize| {
        let rank = job.ranks[*index];
        longest.is_sure || rank.has_ended() || rank.process.silent_ms >= longest.lasted_ms / 2
    };
    let elsewhere: Vec<usize> = job.free.iter().copied().filter(is_elsewhere).collect();
    let waiting: Vec<usize> = waiters.iter().map(|waiter| waiter.index).collect();
    let mut finding = match elsewhere[..] {
        [] if longest.is_on_host && waiting.len() == job.ranks.len() => all_wait(job, &waiters, longest),
        [] => return None,
        _ => one_is_elsewhere(job, &elsewhere, &waiting, longest)?,
    };
    if !is_saved(job.ranks[longest.index].process) {
        finding.lasted(longest.lasted_ms);
    }
    waiting.iter().for_each(|rank| finding.cast(job.ranks[*rank].actor(), Role::Victim));
    Some(finding)
}

fn waiter<'a>(job: &Job<'a>, index: usize) -> Option<Waiter<'a>> {
    let (scene, rank) = (job.scene, job.ranks[index]);
    let place = || rank.actor().map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
    let for_gpu = |wait: &&Wait| wait.kind == WaitKind::Gpu && wait.lasted_ms >= scene.snapshot.stall_ms / 4;
    if let Some(wait) = rank.blocking_wait().filter(for_gpu) {
        let suspects = Suspects::new(rank.process, &wait.behind, scene.hints);
        let (kernel, hint) = (suspects.headline()?, suspects.hint().filter(|hint| hint.is_for_peers()));
        let kernel = kernel.trim_end_matches(',');
        return Some(Waiter {
            index,
            lasted_ms: wait.lasted_ms,
            awaited: hint.map_or_else(|| kernel.to_owned(), |hint| format!("{}'s {kernel}", hint.library)),
            place: place(),
            is_sure: hint.is_some(),
            is_on_host: false,
            advice: None,
        });
    }
    let wait = rank.peer_wait(scene)?;
    let advice = if let PeerWait::Known(hint) = wait { hint.advice.as_deref() } else { None };
    let (lasted_ms, awaited) = (wait.lasted_ms(rank), wait.awaited());
    Some(Waiter { index, lasted_ms, awaited, place: place(), is_sure: true, is_on_host: true, advice })
}

fn one_is_elsewhere(job: &Job, elsewhere: &[usize], waiting: &[usize], longest: &Waiter) -> Option<Finding> {
    let culprits = culprit::choose(job, elsewhere);
    let first = culprits.first()?;
    let is_finished = first.state == State::Exited && !longest.is_sure;
    if is_finished || first.state == State::Idle && !longest.is_sure {
        return None;
    }
    if first.state == State::Idle {
        return Some(absent::idle(job, first, waiting, longest.place.trim_start()));
    }
    let (name, rank) = (job.name(&[first.index]), job.ranks[first.index]);
    let is_clear = longest.is_sure && culprits.len() == 1 && job.scene.unseen_ranks() == 0;
    let confidence = if is_clear { Confidence::Likely } else { Confidence::Guess };
    let there =
        rank.actor().map(|actor| job.scene.whereabouts(actor.thread)).filter(|there| !there.is_empty());
    let mut finding = match first.has_ended() {
        true => Finding::new(Kind::RankExited, confidence, format!("{name} {}", first.doing)),
        false => {
            let there = there.map_or_else(String::new, |there| format!("{there}, and"));
            let summary = format!("{name} is{there} not where the others wait");
            Finding::new(Kind::RankAbsent, confidence, summary)
        }
    };
    let others_wait = victims::subject(job, waiting, culprits.len());
    finding.evidence(format!("{others_wait}{} for {}.", longest.place, longest.awaited));
    culprit::describe(job, &culprits, &mut finding);
    // Its work explains nothing if the kernel does not wait for it.
    finding.verdict.busy &= longest.is_sure;
    Some(finding)
}

fn all_wait(job: &Job, waiters: &[Waiter], longest: &Waiter) -> Finding {
    let mut parties = coalesce(waiters, |waiter| (&waiter.place, &waiter.awaited));
    parties.sort_by_key(|(_, party)| std::cmp::Reverse(party.len()));
    let indices = |party: &[&Waiter]| party.iter().map(|waiter| waiter.index).collect::<Vec<_>>();
    let all = indices(&waiters.iter().collect::<Vec<_>>());
    let have_stayed = waiters.iter().all(|waiter| waiter.lasted_ms >= job.scene.snapshot.stall_ms / 2);
    let mut finding = match &parties[..] {
        [((place, awaited), usual), odd @ ..]
            if !odd.is_empty() && have_stayed && job.scene.unseen_ranks() == 0 =>
        {
            let has_majority = usual.len() > odd[0].1.len();
            let culprits: Vec<usize> = odd.iter().flat_map(|(_, party)| indices(party)).collect();
            let (named, rest) = culprits.split_at(odd[0].1.len());
            let verb = if named.len() == 1 { "waits" } else { "wait" };
            let summary = format!("{} {verb}{} for {}", job.name(named), odd[0].0.0, odd[0].0.1);
            let confidence = if has_majority { Confidence::Likely } else { Confidence::Guess };
            let mut finding = Finding::new(Kind::CollectiveMismatch, confidence, summary);
            let others_wait = victims::subject(job, &indices(usual), named.len());
            finding
                .evidence(format!("But {others_wait}{place} for {awaited}, so the calls seem not to match."));
            if !rest.is_empty() {
                finding.evidence(format!("{} elsewhere again.", victims::subject(job, rest, 0)));
            }
            job.blame(if has_majority { &culprits } else { &all }, &mut finding);
            finding
        }
        _ => {
            let who = words::ranks(&job.numbers(all.iter().copied()));
            let verb = if all.len() == 1 { "waits" } else { "wait" };
            let summary = format!("{who} {verb}{} for {}", longest.place, longest.awaited);
            let mut finding = Finding::new(Kind::HostWait, Confidence::Likely, summary);
            if job.is_setting_up(&all) {
                finding.is_busy(super::SETTING_UP);
                finding.advise(super::SETTING_UP_ADVICE);
                return finding;
            }
            finding.evidence(match job.scene.unseen_ranks() {
                0 => "No rank is elsewhere, which leaves the network and the calls' arguments.".into(),
                _ => "No rank that can be seen is elsewhere.".into(),
            });
            finding
        }
    };
    finding.advise(longest.advice.unwrap_or(
        "Check that every rank makes the same calls in the same order, and that the nodes can reach each other.",
    ));
    finding
}
