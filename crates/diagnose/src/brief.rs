//! Cuts a snapshot down to what a verdict reads, so that those of thousands of ranks fit in memory together.

use gpuwhy_recording::snapshot::{Activity, Frame, Process, RunState, Site, Snapshot, Thread};

use crate::hints::{HintRole, Hints, Side};
use crate::index::Index;
use crate::scene::{Scene, WORKING_CPU, actors_of, main_actor};
use crate::suspects;

/// Up to this many ranks, snapshots are merged whole.
pub const MOST_WHOLE_RANKS: usize = 256;
const OWN_FRAMES: usize = 3;
const KERNELS: usize = 3;
const FINISHED_COLLECTIVES: usize = 4;
const QUEUED_COLLECTIVES: usize = 8;

/// Drops resting helper threads and workers, the frames of libraries, and all but the front of long queues.
pub fn brief(snapshot: &mut Snapshot, hints: &Hints) {
    let index = Index::new(snapshot, hints);
    let scene = Scene { snapshot, hints, index: &index };
    let threads: Vec<_> = scene.processes().map(|process| threads(scene, process)).collect();
    let processes = std::mem::take(&mut snapshot.processes).into_iter().zip(threads);
    for (mut process, threads) in processes.filter_map(|(process, threads)| Some((process, threads?))) {
        // Time that no thread accounts for would count as the work of children.
        let cpu = |threads: &[Thread]| threads.iter().map(|thread| thread.cpu).sum::<f32>();
        process.host.cpu = (process.host.cpu - cpu(&process.host.threads) + cpu(&threads)).max(0.0);
        process.host.threads = threads;
        process.activity.iter_mut().for_each(|activity| cut_activity(activity, hints));
        snapshot.processes.push(process);
    }
}

fn cut_activity(activity: &mut Activity, hints: &Hints) {
    let one_frame = |site: &Site| Site { tie: site.tie, ..Site::new(site.frame().cloned()) };
    for communicator in &mut activity.communicators {
        let all = std::mem::take(&mut communicator.recent);
        let (mut finished, mut queued): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| one.finished);
        // The last stays too: if a rank is absent, that one is sure to lack it.
        let last = queued.len().saturating_sub(1);
        queued.drain(QUEUED_COLLECTIVES.min(last)..last);
        finished.drain(..finished.len().saturating_sub(FINISHED_COLLECTIVES));
        communicator.recent = [finished, queued].concat();
        communicator.recent.iter_mut().for_each(|one| one.site = one.site.as_ref().map(one_frame));
    }
    let is_exact = suspects::is_exact(activity);
    for wait in &mut activity.waits {
        let behind = &mut wait.behind;
        behind.work.sort_by_cached_key(|work| suspects::innocence(work, is_exact, hints));
        behind.work.truncate(KERNELS);
        behind.collectives.truncate(1);
        let awaited = behind.collectives.iter_mut().map(|awaited| &mut awaited.collective.site);
        let sites = behind.work.iter_mut().map(|work| &mut work.site).chain(awaited).chain([&mut wait.site]);
        sites.for_each(|site| *site = site.as_ref().map(one_frame));
    }
    activity.last_launch.iter_mut().for_each(|work| work.site = None);
    activity.first_error = None;
}

/// `None` for a worker that only rests.
fn threads<'a>(scene: Scene<'a>, process: &'a Process) -> Option<Vec<Thread>> {
    let is_worker = process.activity.is_none()
        && scene.index.parent(process).is_some_and(|parent| parent.activity.is_some());
    let rests = main_actor(process).is_some_and(|main| scene.has_role(main.thread, HintRole::Idle))
        && process.host.state == RunState::Sleeping
        && process.host.cpu < WORKING_CPU;
    // Whether a lock can be released depends on every thread.
    let has_lock_wait = process.host.threads.iter().any(|thread| thread.lock.is_some());
    let matters = |actor: &crate::scene::Actor| {
        let thread = actor.thread;
        let is_active = thread.collecting || thread.cpu >= WORKING_CPU || thread.gil.is_some();
        let is_special =
            actor.is_main() || actor.wait().is_some() || scene.has_role(thread, HintRole::Paused);
        is_active || is_special || has_lock_wait
    };
    let cut = |thread: &Thread| Thread {
        python: frames(scene, &thread.python),
        native: frames(scene, &thread.native),
        ..thread.clone()
    };
    (!(is_worker && rests))
        .then(|| actors_of(process).filter(matters).map(|actor| cut(actor.thread)).collect())
}

/// The innermost, the innermost few of the user's own, and one for each wait that the hints know.
fn frames(scene: Scene, stack: &[Frame]) -> Vec<Frame> {
    let (mut own, mut waits) = (0, Vec::new());
    let is_kept = |(index, frame): &(usize, &Frame)| {
        let is_own = scene.is_own(frame);
        own += usize::from(is_own);
        let wait =
            (!is_own).then(|| scene.hints.explain(Side::Host, [*frame])).flatten().map(std::ptr::from_ref);
        let is_new_wait = wait.is_some_and(|wait| !waits.contains(&wait));
        waits.extend(wait);
        *index == 0 || is_new_wait || is_own && own <= OWN_FRAMES || crate::rules::is_teardown(frame)
    };
    stack.iter().enumerate().filter(is_kept).map(|(_, frame)| frame.clone()).collect()
}
