//! What a rank that others wait for is doing instead.

use gpuwhy_recording::snapshot::{Collective, Ending, Frame, Site, WaitKind};

use super::Job;
use super::roster::{PeerWait, Rank};
use super::victims::label;
use crate::hints::HintRole;
use crate::rules::{Finding, known_wait};
use crate::scene::{Actor, Scene, actor_of};
use crate::suspects::Suspects;
use crate::verdict::Role;
use crate::words;

/// A rank that called the driver this recently is at work.
const LAUNCHING_MS: u64 = 2000;

/// The likeliest culprit comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Failed,
    Exited,
    Blocked,
    Busy,
    /// In a request loop.
    Idle,
    AwaitsPeers,
}

pub struct Culprit<'a> {
    pub index: usize,
    pub state: State,
    /// A clause: "its child nvcc has been running for 9 s".
    pub doing: String,
    worker: Option<Actor<'a>>,
    advice: Option<&'a str>,
}

/// The ranks that are to blame among those awaited, the likeliest first.
pub fn choose<'a>(job: &Job<'a>, awaited: &[usize]) -> Vec<Culprit<'a>> {
    let mut all: Vec<Culprit> = awaited.iter().map(|index| Culprit::new(job, *index)).collect();
    // The first to end brought down the others.
    let ended = |culprit: &Culprit| job.ranks[culprit.index].process.exit.map(|exit| exit.ago_ms);
    all.sort_by_key(|culprit| (culprit.state, std::cmp::Reverse(ended(culprit)), culprit.index));
    let last = match all.first().map(|first| first.state) {
        Some(State::Blocked) => State::Busy,
        first => first.unwrap_or(State::Failed),
    };
    all.retain(|culprit| culprit.state <= last);
    all
}

impl<'a> Culprit<'a> {
    fn new(job: &Job<'a>, index: usize) -> Self {
        let (scene, rank) = (job.scene, job.ranks[index]);
        let place = rank.actor().map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
        let hint = rank.actor().and_then(|actor| scene.hint(actor.thread));
        let new = |state, doing, advice| Self { index, state, doing, worker: None, advice };
        if rank.has_ended() {
            return new(if rank.has_failed() { State::Failed } else { State::Exited }, ending(rank), None);
        }
        let wait = rank.blocking_wait().filter(|wait| wait.lasted_ms >= scene.snapshot.stall_ms / 2);
        match (rank.peer_wait(scene), wait) {
            (Some(PeerWait::Nccl(wait)), _) if wait.kind == WaitKind::Destroying => {
                return new(
                    State::Blocked,
                    format!("it is shutting down, in {}{place}", wait.call),
                    Some(TEARDOWN),
                );
            }
            (Some(wait), _) => {
                return new(
                    State::AwaitsPeers,
                    format!("it waits{place} for {}", wait.awaited()),
                    Some(SAME_ORDER),
                );
            }
            (None, Some(wait)) => {
                let work = Suspects::new(rank.process, &wait.behind, scene.hints).headline();
                let behind =
                    work.map_or_else(String::new, |work| format!(", behind {}", work.trim_end_matches(',')));
                let lasted = words::duration(wait.lasted_ms);
                let doing = format!("it has been in {} for {lasted}{place}{behind}", wait.call);
                return new(
                    State::Blocked,
                    doing,
                    Some("Read that rank's warps with --gpu-look, and check its GPU."),
                );
            }
            (None, None) => {}
        }
        let advice = hint.and_then(|hint| hint.advice.as_deref());
        if let Some((worker, doing)) = scene.work_in_progress(rank.process) {
            return Self {
                worker,
                ..new(State::Busy, doing.clone(), advice.or(Some(advice_on_work(&doing))))
            };
        }
        let launching = LAUNCHING_MS.min(scene.snapshot.stall_ms / 2);
        if rank.process.activity.is_some() && rank.process.silent_ms < launching {
            return new(State::Busy, format!("it keeps using its GPU{place}"), Some(SLOW));
        }
        let Some(actor) = rank.actor() else { return new(State::Blocked, String::new(), None) };
        if actor.thread.syscall.as_ref().is_some_and(|call| call.name.contains("sync")) {
            return new(State::Busy, format!("it is flushing a file{place}"), Some(SLOW));
        }
        if actor.thread.python.iter().chain(&actor.thread.native).any(is_teardown) {
            let joined = actor.thread.lock.as_ref().and_then(|lock| actor_of(rank.process, lock.owner?));
            let whom = joined.map_or_else(String::new, |joined| {
                format!(", and waits for {}{}", joined.name(), scene.whereabouts(joined.thread))
            });
            let doing = format!("it is shutting down{}", if joined.is_some() { &whom } else { &place });
            return Self { worker: joined, ..new(State::Blocked, doing, Some(TEARDOWN)) };
        }
        match hint.and_then(|hint| Some((hint.role, hint.waits_for.as_ref()?))) {
            Some((HintRole::Idle, what)) => new(State::Idle, format!("it waits{place} for {what}"), None),
            Some((_, what)) => new(State::Blocked, format!("it waits{place} for {what}"), advice),
            None => new(State::Blocked, format!("it sits{place}{}", known_wait::blocked_on(actor)), None),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state <= State::Exited
    }
}

const SAME_ORDER: &str = "Check that every rank makes the same collective calls in the same order.";
const TEARDOWN: &str = "Look in that rank's output for an exception, which its clean-up may be holding back. Let a rank that fails exit at once.";
const SLOW: &str = "If this is expected, as for a checkpoint, raise --stall. It is reported only once.";
const EXITED: &str =
    "Check that every rank runs the same number of steps, and ends after the last collective.";
const FAILED: &str = "Look in that rank's output for its error.";
const KILLED: &str = "Look in that node's kernel log for an out-of-memory kill, and in the scheduler's.";

fn advice_on_work(doing: &str) -> &'static str {
    const COMPILERS: [&str; 8] = ["nvcc", "cicc", "ptxas", "cc1", "cudafe", "ninja", "clang", "gcc"];
    match doing.strip_prefix("its child ") {
        Some(child) if COMPILERS.iter().any(|name| child.starts_with(name)) => {
            "Build extensions and kernels before the first collective."
        }
        _ if doing == crate::scene::ONE_CHILD_AFTER_ANOTHER => {
            "If they compile, build extensions and kernels before the first collective. Otherwise raise --stall."
        }
        _ if doing == "it is collecting garbage" => {
            "Call gc.freeze() after set-up, or gc.disable() and gc.collect() at the same step in every rank."
        }
        _ => SLOW,
    }
}

pub fn is_teardown(frame: &Frame) -> bool {
    const FUNCTIONS: [&str; 5] =
        ["destroy_process_group", "_shutdown", "_exit_function", "Py_FinalizeEx", "exit"];
    frame.function.as_deref().is_some_and(|name| FUNCTIONS.contains(&name))
}

/// "was ended by SIGKILL"
fn ending(rank: Rank) -> String {
    rank.process.exit.and_then(|exit| exit.how).map_or_else(|| "has ended".into(), words::ending)
}

/// The latest collective that it began.
pub fn last_collective(rank: Rank<'_>) -> Option<&Collective> {
    let all = rank.communicators().iter().flat_map(|communicator| &communicator.recent);
    all.max_by_key(|collective| (collective.batch, std::cmp::Reverse(collective.age_ms)))
}

/// Blames them, and says what the first is doing.
pub fn describe(job: &Job, culprits: &[Culprit], finding: &mut Finding) {
    let Some(first) = culprits.first() else { return };
    let (scene, rank): (Scene, _) = (job.scene, job.ranks[first.index]);
    job.blame(&culprits.iter().map(|culprit| culprit.index).collect::<Vec<_>>(), finding);
    finding.cast(first.worker, Role::Culprit);
    finding.verdict.busy = culprits.iter().all(|culprit| culprit.state == State::Busy);
    let how = rank.process.exit.and_then(|exit| exit.how);
    match first.state {
        State::Failed | State::Exited => {
            let when =
                rank.process.exit.map(|exit| format!("It ended {} ago. ", words::duration(exit.ago_ms)));
            let last = last_collective(rank).map(|collective| {
                let site = collective.site.as_ref().and_then(Site::phrase);
                format!(
                    "Its last collective was {}{}.",
                    label(collective),
                    site.map_or_else(String::new, |site| format!(", {site}"))
                )
            });
            let text =
                when.filter(|_| scene.snapshot.ending.is_none()).into_iter().chain(last).collect::<String>();
            finding.verdict.evidence.extend((!text.is_empty()).then(|| text.trim_end().to_owned()));
            finding.advise(match how {
                Some(Ending::Status(0)) => EXITED,
                Some(Ending::Signal(9)) => KILLED,
                _ => FAILED,
            });
        }
        State::Busy => finding.evidence(format!("It is busy, not deadlocked: {}.", first.doing)),
        _ if first.doing.is_empty() => {}
        _ if known_wait::is_saved(rank.process) => finding.evidence(format!("{}.", first.doing)),
        _ => finding.evidence(format!("It is blocked: {}.", first.doing)),
    }
    if let [_, others @ ..] = culprits
        && !others.is_empty()
    {
        let numbers = job.numbers(others.iter().map(|culprit| culprit.index));
        let verb = if numbers.len() == 1 { "is" } else { "are" };
        finding.evidence(format!("{} {verb} awaited too.", words::ranks(&numbers)));
    }
    match first.advice {
        Some(advice) => finding.advise(advice),
        None if !first.has_ended() => finding.advise("Start with that rank's stack: the others only wait."),
        None => {}
    }
}
