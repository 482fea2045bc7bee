//! The edges through a process's streams, which lead back to the host where a callback is queued.

use foldhash::{HashMap, HashSet};
use gpuwhy_recording::snapshot::{Process, Stream, StreamPoint, Wait, WaitKind};

use super::node::{Edges, Node};
use super::solver::Outlook;
use crate::job::{Job, waits_of};

/// The thread that waits for its stream can reach `--stall` a moment before the callback does.
pub fn running_callback<'a>(job: &Job, process: &'a Process) -> Option<&'a Wait> {
    waits_of(process)
        .iter()
        .find(|wait| wait.kind == WaitKind::Callback && wait.lasted_ms >= job.staying_ms())
}

/// What a call needs of its own process's host. Kernels are left out: the length of the wait says how they fare.
pub(super) fn awaited_by(job: &Job, process: &Process, wait: &Wait) -> Vec<Node> {
    let Some(callback) = running_callback(job, process).filter(|callback| callback.tid != wait.tid) else {
        return Vec::new();
    };
    let id = job.id(process);
    match wait.awaits.as_ref().filter(|_| has_callback(process)) {
        Some(points) if is_behind_callback(process, points) => {
            points.iter().map(|point| Node::Stream(id, *point)).collect()
        }
        Some(_) => Vec::new(),
        // Nothing says in which stream the callback is.
        None => vec![Node::Thread((id, callback.tid))],
    }
}

/// The driver may run all of a process's callbacks in one thread, so the one that runs holds up any that is queued.
pub(super) fn of_point(job: &Job, process: &Process, point: StreamPoint) -> Edges {
    let id = job.id(process);
    let callback = running_callback(job, process).filter(|_| has_callback_before(process, point));
    let others = waits_before(process, point).into_iter().map(|point| Node::Stream(id, point));
    let awaited = callback.map(|callback| Node::Thread((id, callback.tid))).into_iter().chain(others);
    Edges::all_or(awaited.collect(), Outlook::Working)
}

/// A callback that is still queued can do whatever a thread of its process can.
pub(super) fn queued_callback(job: &Job, process: &Process) -> Option<Node> {
    has_callback(process).then(|| Node::Callback(job.id(process)))
}

pub(super) fn of_callback(job: &Job, process: &Process) -> Edges {
    let running =
        running_callback(job, process).map(|callback| Node::Thread((job.id(process), callback.tid)));
    let otherwise = if job.is_silent(process) { Outlook::Overdue } else { Outlook::Working };
    Edges::all_or(running.into_iter().collect(), otherwise)
}

fn stream(process: &Process, point: StreamPoint) -> Option<&Stream> {
    process.activity.as_ref()?.stream(point.stream)
}

fn has_callback(process: &Process) -> bool {
    process.activity.iter().flat_map(|activity| &activity.streams).any(|stream| stream.callback.is_some())
}

fn has_callback_before(process: &Process, point: StreamPoint) -> bool {
    stream(process, point).and_then(|stream| stream.callback).is_some_and(|first| first <= point.sequence)
}

/// The furthest point in each other stream that its own waits for on the way to it.
fn waits_before(process: &Process, point: StreamPoint) -> Vec<StreamPoint> {
    let mut furthest: HashMap<u32, u64> = HashMap::default();
    let waits = stream(process, point).into_iter().flat_map(|stream| &stream.waits);
    for wait in waits.filter(|wait| wait.sequence <= point.sequence) {
        let sequence = furthest.entry(wait.awaits.stream).or_default();
        *sequence = wait.awaits.sequence.max(*sequence);
    }
    let mut points: Vec<_> =
        furthest.into_iter().map(|(stream, sequence)| StreamPoint { stream, sequence }).collect();
    points.sort_unstable_by_key(|point| point.stream);
    points
}

fn is_behind_callback(process: &Process, points: &[StreamPoint]) -> bool {
    let (mut left, mut seen) = (points.to_vec(), HashSet::default());
    while let Some(point) = left.pop() {
        if has_callback_before(process, point) {
            return true;
        }
        left.extend(waits_before(process, point).into_iter().filter(|point| seen.insert(*point)));
    }
    false
}
