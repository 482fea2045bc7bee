//! What host stacks say when no warp was seen and no black box says what they wait for.

use gpuwhy_recording::snapshot::{Process, Thread};

use super::{Finding, Job, Rank, blame, numbers, odd, subject};
use crate::hints::{HintRole, Side};
use crate::scene::{Actor, Scene, WORKING_CPU, main_actor, stack_of};
use crate::verdict::{Confidence, Kind, Role};

/// The outermost call in which the thread waits for its GPU.
fn synchronises<'a>(scene: Scene, thread: &'a Thread) -> Option<&'a str> {
    let is_call = |frame: &&_| {
        !scene.is_own(frame) && scene.hints.marked(Side::Host, HintRole::Synchronize, frame).is_some()
    };
    let call = thread.native.iter().rfind(is_call).or_else(|| thread.python.first().filter(is_call));
    call?.function.as_deref()
}

/// Its main thread was seen, and does not wait for its GPU.
pub fn is_elsewhere(scene: Scene, process: &Process) -> bool {
    main_actor(process)
        .is_some_and(|main| !stack_of(main.thread).is_empty() && synchronises(scene, main.thread).is_none())
}

/// A library's progress thread spins all day, and so does a thread that waits for the GPU. Neither works.
pub fn work<'a>(scene: Scene<'a>, rank: Rank<'a>) -> Option<(Option<Actor<'a>>, String)> {
    let is_childs = |(worker, _): &(Option<Actor>, String)| {
        worker.is_none_or(|worker| !std::ptr::eq(worker.process, rank.process))
    };
    let main = main_actor(rank.process).filter(|main| {
        main.thread.cpu >= WORKING_CPU
            && scene.hint(main.thread).is_none()
            && synchronises(scene, main.thread).is_none()
    });
    let own = || main.map(|main| (Some(main), format!("it is working{}", scene.whereabouts(main.thread))));
    scene.work_in_progress(rank.process).filter(is_childs).or_else(own)
}

pub fn refine(job: &Job, so_far: Finding) -> Finding {
    // A GPU that was seen with no kernel on it is not what the call waits for.
    let waits = |rank: &&Rank| {
        main_actor(rank.process)
            .is_some_and(|main| !main.thread.moved && synchronises(job.scene, main.thread).is_some())
            && !rank.is_whole()
    };
    let waiting: Vec<Rank> = job.ranks.iter().filter(waits).copied().collect();
    let is_certain = so_far.verdict.confidence == Confidence::Certain && so_far.verdict.kind.is_trouble();
    match for_gpu(job, &waiting).filter(|_| !is_certain) {
        Some(finding) => finding,
        None if so_far.verdict.kind.is_trouble() => so_far,
        None => apart(job).unwrap_or_else(|| at_rest(job)),
    }
}

fn for_gpu(job: &Job, waiting: &[Rank]) -> Option<Finding> {
    let (scene, main) = (job.scene, main_actor(waiting.first()?.process)?);
    let call = format!(
        "in {}{}",
        synchronises(scene, main.thread)?,
        scene.whereabouts(main.thread).replacen(" in ", ", called from ", 1)
    );
    let absent: Vec<Rank> =
        job.ranks.iter().filter(|rank| is_elsewhere(scene, rank.process)).copied().collect();
    if absent.is_empty() || absent.len() > waiting.len() {
        let summary =
            format!("{} {call}", subject(scene, waiting, "waits for its GPU", "wait for their GPUs"));
        let mut finding = Finding::new(Kind::GpuWait, Confidence::Guess, summary);
        finding.verdict.culprits.extend(waiting.iter().map(|rank| rank.number));
        finding.evidence("Host stacks cannot tell a stuck kernel from a long one.".into());
        let rows = main
            .thread
            .native
            .iter()
            .filter_map(|frame| scene.hints.marked(Side::Host, HintRole::Synchronize, frame));
        rows.filter_map(|hint| hint.advice.as_ref()).take(1).for_each(|advice| finding.advise(advice));
        return Some(finding);
    }
    let place = main_actor(absent[0].process)
        .map(|main| scene.whereabouts(main.thread))
        .filter(|place| !place.is_empty());
    let waiters = numbers(waiting.iter().map(|rank| rank.number), "waits for its GPU", "wait for their GPUs");
    let place = place.filter(|_| absent.len() == 1).unwrap_or_else(|| " elsewhere".into());
    let summary = format!("{}{place}, while {waiters} {call}", subject(scene, &absent, "is", "are"));
    let mut finding = Finding::new(Kind::RankAbsent, Confidence::Guess, summary);
    blame(&mut finding, &absent);
    if let Some((worker, doing)) = work(scene, absent[0]) {
        finding.is_busy(&doing);
        finding.cast(worker, Role::Culprit);
    }
    finding.advise("Check whether the kernels of the waiting ranks wait for that one, as a collective's do.");
    Some(finding)
}

/// Most ranks rest at one place that no hint knows, and a few are elsewhere.
fn apart(job: &Job) -> Option<Finding> {
    let scene = job.scene;
    let place =
        |rank: &Rank| main_actor(rank.process).map(|main| scene.whereabouts(main.thread)).unwrap_or_default();
    let ((usual, most), few) =
        odd::minority(job.ranks.iter().copied().filter(|rank| !place(rank).is_empty()), place)?;
    let rests = |rank: &Rank| {
        main_actor(rank.process)
            .is_some_and(|main| !main.thread.moved && !scene.has_role(main.thread, HintRole::Idle))
    };
    let is_serving = |rank: &Rank| {
        main_actor(rank.process).is_some_and(|main| scene.has_role(main.thread, HintRole::Idle))
    };
    let (there, ranks) =
        few.first().filter(|(_, ranks)| most.iter().all(rests) && !ranks.iter().any(is_serving))?;
    let others = numbers(most.iter().map(|rank| rank.number), "is", "are");
    let summary = format!("{}{there}, while {others}{usual}", subject(scene, ranks, "is", "are"));
    let mut finding = Finding::new(Kind::Unknown, Confidence::Guess, summary);
    few.iter().for_each(|(_, ranks)| blame(&mut finding, ranks));
    finding.evidence("Neither place is a wait that gpuwhy knows.".into());
    Some(finding)
}

fn at_rest(job: &Job) -> Finding {
    let scene = job.scene;
    let moves = |rank: &&Rank| main_actor(rank.process).is_some_and(|main| main.thread.moved);
    let working = job.ranks.iter().find_map(|rank| Some((rank, work(scene, *rank)?.1)));
    if let Some((rank, doing)) =
        working.or_else(|| Some((job.ranks.iter().find(moves)?, "its stack has moved".into())))
    {
        return Finding::new(
            Kind::Healthy,
            Confidence::Guess,
            format!("{} shows no hang: {doing}", scene.name(rank.process)),
        );
    }
    let seen = job
        .ranks
        .iter()
        .filter_map(|rank| Some((rank, main_actor(rank.process)?)))
        .find(|(_, main)| !stack_of(main.thread).is_empty());
    let no_kernels = job
        .ranks
        .iter()
        .all(|rank| rank.is_whole() || !(rank.attached.saved || rank.attached.obstacle.is_some()));
    let Some((rank, main)) = seen else {
        return match no_kernels {
            true => Finding::new(Kind::Idle, Confidence::Guess, "no kernel is running".into()),
            false => Finding::new(
                Kind::Unknown,
                Confidence::Guess,
                "neither a main thread's stack nor a kernel was seen".into(),
            ),
        };
    };
    let (name, place) = (scene.name(rank.process), scene.whereabouts(main.thread));
    let awaited = scene.hint(main.thread).and_then(|hint| hint.waits_for.as_ref());
    match awaited {
        Some(what) => Finding::new(Kind::Idle, Confidence::Likely, format!("{name} waits{place} for {what}")),
        None if !rank.attached.saved => {
            let kernels = if no_kernels { ", with no kernel running" } else { "" };
            Finding::new(Kind::Idle, Confidence::Guess, format!("{name} rests{place}{kernels}"))
        }
        None => Finding::new(
            Kind::Unknown,
            Confidence::Guess,
            format!("{name} is{place}, which is no wait that gpuwhy knows"),
        ),
    }
}
