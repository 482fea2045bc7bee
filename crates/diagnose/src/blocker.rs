//! What holds up one thread, as far as its own state shows.

use gpuwhy_recording::snapshot::{Blocked, Gil, LockWait, RunState, Wait, WaitKind};

use crate::hints::{Hint, HintRole};
use crate::job::{Job, ThreadRef};
use crate::work::is_working;

/// A thread that only wakes from timeouts uses less of a core.
const RESTING_CPU: f32 = 0.02;

#[derive(Clone, Copy)]
pub enum Blocker<'a> {
    /// Nothing does.
    Working,
    /// A person or a signal has stopped it.
    Paused,
    /// A call of the driver or of a collective library.
    Driver(&'a Wait),
    Lock(&'a LockWait),
    Gil,
    /// Code that the hints know as a wait.
    Known(&'a Hint),
    Resources(&'a Blocked),
    /// It is in uninterruptible sleep, with no data moving: a file system or a device does not answer.
    Kernel,
    Unknown,
}

pub fn blocker_of<'a>(job: &Job<'a>, one: ThreadRef<'a>) -> Blocker<'a> {
    let (thread, host) = (one.thread, &one.process.host);
    if matches!(host.state, RunState::Stopped | RunState::Traced) || job.has_role(one, HintRole::Paused) {
        return Blocker::Paused;
    }
    // A callback's thread is in the driver, but runs the job's code.
    if let Some(wait) = one.wait().filter(|wait| wait.kind != WaitKind::Callback) {
        return Blocker::Driver(wait);
    }
    let is_still = !thread.moved && thread.cpu == 0.0 && host.io_rate == 0;
    let is_slow_call = |name: &str| name.contains("sync") || name.contains("clone") || name == "vfork";
    match (&thread.lock, known_wait(job, one), &thread.blocked) {
        _ if thread.collecting => Blocker::Working,
        (Some(lock), ..) => Blocker::Lock(lock),
        _ if thread.gil == Some(Gil::Waits) => Blocker::Gil,
        (_, Some(hint), _) => Blocker::Known(hint),
        _ if is_working(job, one) => Blocker::Working,
        _ if thread.syscall.as_ref().is_some_and(|call| is_slow_call(&call.name)) => Blocker::Working,
        _ if thread.state == RunState::Uninterruptible && is_still => Blocker::Kernel,
        (.., Some(blocked)) => Blocker::Resources(blocked),
        _ => Blocker::Unknown,
    }
}

/// A loop that passes through the wait is seen at other lines, and uses the processor.
pub(crate) fn known_wait<'a>(job: &Job<'a>, one: ThreadRef<'a>) -> Option<&'a Hint> {
    let is_wait = |hint: &&Hint| {
        matches!(hint.role, HintRole::Wait | HintRole::WaitForChildren | HintRole::WaitForLock)
    };
    job.marks(one).hint.filter(is_wait).filter(|_| !one.thread.moved || one.thread.cpu < RESTING_CPU)
}

/// The call in which a process without a record of its calls waits for its GPU. If the whole GPU was seen, its warps
/// say more.
pub(crate) fn unrecorded_call<'a>(job: &Job<'a>, one: ThreadRef<'a>) -> Option<&'a str> {
    let is_seen =
        one.process.activity.is_some() || one.process.gpu.as_ref().is_some_and(|warps| !warps.partial);
    Some(job.marks(one).synchronize.filter(|_| !is_seen && !one.thread.moved)?.0)
}
