//! What a thread or a rank waits for, in words.

use gpuwhy_diagnose::blocker::Blocker;
use gpuwhy_diagnose::diagnosis::Party;
use gpuwhy_diagnose::job::{Job, ThreadRef};
use gpuwhy_diagnose::ranks::{PeerWait, Rank};
use gpuwhy_recording::snapshot::{Direction, LockKind, PythonObject, Resource, SocketPeer, WaitKind};

use crate::launches::describe;
use crate::names;
use crate::warps::{GpuGroup, location};

pub const SAME_ORDER: &str = "Check that every rank makes the same collective calls in the same order.";

/// It completes "waits for".
pub fn awaited(wait: PeerWait) -> String {
    match wait {
        PeerWait::Call(wait) => match wait.kind {
            WaitKind::Creating => format!("other ranks to create a communicator, in {}", wait.call),
            WaitKind::Destroying => format!("other ranks to destroy a communicator, in {}", wait.call),
            _ => format!("other ranks to connect, in {}", wait.call),
        },
        PeerWait::Known(hint) | PeerWait::Warps(_, hint) => hint.waits_for.clone().unwrap_or_default(),
        PeerWait::Kernel(_, work, Some(hint)) => format!("{}'s {}", hint.library, describe(work)),
        PeerWait::Kernel(_, work, None) => describe(work),
        PeerWait::Synchronize(call) => format!("a GPU, in {call}"),
    }
}

/// " in step (train.py:57) for other ranks", or " in nvshmem_barrier_all, called from step (ring.cu:4)"
pub fn for_peers<'a>(job: &Job<'a>, rank: Rank<'a>, wait: PeerWait, warps: &[GpuGroup]) -> String {
    match wait {
        PeerWait::Warps(group, _) => format!(" {}", location(&warps[group])),
        _ => format!("{} for {}", names::whereabouts(job, rank.thread()), awaited(wait)),
    }
}

/// A thread as a thread of `beside`'s process would know it: with its own process, if that is another.
pub fn name_beside<'a>(job: &Job<'a>, one: ThreadRef<'a>, beside: Option<ThreadRef>) -> String {
    match beside {
        Some(beside) if std::ptr::eq(beside.process, one.process) => names::thread(one),
        _ if one.is_main() => names::process(job, one.process),
        _ => format!("{} of {}", names::thread(one), names::process(job, one.process)),
    }
}

/// Completes "waits".
pub fn object<'a>(job: &Job<'a>, party: &Party<'a>) -> Option<String> {
    let next = party.next.map(|next| name_beside(job, next, Some(party.thread)));
    let is_self = party.next.is_some_and(|next| std::ptr::eq(next.thread, party.thread.thread));
    let peer = party.peer.map(|peer| names::process(job, peer));
    let with = |start: &str, who: &Option<String>, end: &str| {
        who.as_ref().map_or_else(String::new, |who| format!("{start}{who}{end}"))
    };
    let lock = || {
        if is_self {
            "for a lock that it holds itself".into()
        } else {
            format!("for a lock{}", with(" that ", &next, " holds"))
        }
    };
    Some(match (party.blocker, party.resource) {
        (Blocker::Lock(wait), _) if wait.kind == LockKind::Join => {
            format!("for {} to end", next.as_deref().unwrap_or("a thread"))
        }
        (Blocker::Lock(_), _) => lock(),
        (Blocker::Gil, _) => format!("for the GIL{}", with(", which ", &next, " holds")),
        (Blocker::Driver(wait), _) => format!("in {}", wait.call),
        (Blocker::Known(hint), _) => format!("for {}", hint.waits_for.as_ref()?),
        (Blocker::Kernel, _) => {
            let file = party.thread.thread.syscall.as_ref().and_then(|call| call.file.clone());
            format!("in the kernel, for {}", file.as_deref().unwrap_or("a file system or a device"))
        }
        (_, Some(Resource::Pipe { direction: Direction::Write, .. })) => {
            format!("to write to a full pipe{}", with(", which ", &peer, " does not read"))
        }
        (_, Some(Resource::Pipe { .. })) => {
            format!("to read from an empty pipe{}", with(", to which ", &peer, " does not write"))
        }
        (_, Some(Resource::Socket { inode, direction })) => {
            let remote = match party.thread.process.host.peer_of(*inode) {
                Some(SocketPeer::Tcp { remote, .. }) => Some(remote.to_string()),
                _ => None,
            };
            let verb = if *direction == Direction::Read { "to read from" } else { "to write to" };
            format!("{verb} a socket{}", with(" that is connected to ", &peer.or(remote), ""))
        }
        (_, Some(Resource::Child(_))) => format!("for {} to exit", peer.as_deref().unwrap_or("a child")),
        (_, Some(Resource::FileLock { path, holders })) => {
            let is_own =
                holders.contains(&party.thread.process.host.pid).then(|| "its own process".to_owned());
            let holder = peer.or(is_own).or_else(|| Some(format!("process {}", holders.first()?)));
            format!("for the lock on {path}{}", with(", which ", &holder, " holds"))
        }
        (_, Some(Resource::Semaphore { .. })) if next.is_some() => lock(),
        (_, Some(Resource::Semaphore { .. })) => "for a lock or a semaphore that processes share".into(),
        (_, Some(Resource::Python { object, .. })) => python(*object).into(),
        (_, Some(Resource::Wakeup)) => "for another thread to wake it".into(),
        (_, Some(Resource::File(path))) => format!("for {path}"),
        (_, Some(Resource::Terminal)) => "for the terminal".into(),
        (_, Some(Resource::Timer | Resource::Other) | None) => return None,
    })
}

fn python(object: PythonObject) -> &'static str {
    match object {
        PythonObject::EmptyQueue => "for an item from an empty queue",
        PythonObject::FullQueue => "for room in a full queue",
        PythonObject::UnfinishedQueue => "for a queue's tasks to be marked as done",
        PythonObject::Future => "for the result of a future",
        PythonObject::PoolResult => "for a result from a pool of processes",
        PythonObject::Event => "for an event to be set",
        PythonObject::Condition => "to be notified by a condition",
        PythonObject::Semaphore => "for a semaphore",
        PythonObject::Barrier => "for other threads at a barrier",
    }
}

/// ", waiting for a lock", ", in read of /data/shard", or nothing.
pub fn blocked_on<'a>(job: &Job<'a>, party: &Party<'a>) -> String {
    // A futex is how every thread sleeps.
    let call = party.thread.thread.syscall.as_ref().filter(|call| call.name != "futex");
    match (object(job, party), call) {
        (Some(object), _) => format!(", waiting {object}"),
        (None, Some(call)) => format!(
            ", in {}{}",
            call.name,
            call.file.as_ref().map_or_else(String::new, |file| format!(" of {file}"))
        ),
        (None, None) => String::new(),
    }
}

/// "the main thread waits at serve.py:15 for process 412 to exit". A library's own line would say nothing.
pub fn sentence<'a>(job: &Job<'a>, party: &Party<'a>, beside: Option<ThreadRef>) -> String {
    let object = object(job, party).map_or_else(String::new, |object| format!(" {object}"));
    format!(
        "{} waits{}{object}",
        name_beside(job, party.thread, beside),
        names::at(job.marks(party.thread).own)
    )
}
