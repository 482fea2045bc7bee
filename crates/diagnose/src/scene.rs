//! A snapshot with the questions that every rule asks of it.

use gpuwhy_recording::snapshot::{Frame, Process, RunState, Snapshot, Thread, Wait};

use crate::hints::{Hint, HintRole, Hints, Side};
use crate::index::Index;
use crate::words;

/// A thread or process that uses this much of a core is working. Timed waits that wake now and then use less.
pub const WORKING_CPU: f32 = 0.1;
const WORKING_IO: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub hints: &'a Hints,
    pub index: &'a Index<'a>,
}

/// Tells a snapshot's processes apart. A pid does not: every host has the same ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessId(*const Process);

impl ProcessId {
    pub fn of(process: &Process) -> Self {
        Self(process)
    }
}

/// With the thread's id.
pub type ActorId = (ProcessId, u32);

/// A thread with its process.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub process: &'a Process,
    pub thread: &'a Thread,
}

impl<'a> Scene<'a> {
    pub fn processes(self) -> impl Iterator<Item = &'a Process> {
        self.snapshot.processes.iter()
    }

    pub fn actors(self) -> impl Iterator<Item = Actor<'a>> {
        self.processes().flat_map(actors_of)
    }

    /// The driver waits that have lasted long enough to be stalls, the longest first.
    pub fn stalled_waits(self) -> Vec<(&'a Process, &'a Wait)> {
        let waits =
            self.processes().flat_map(|process| waits_of(process).iter().map(move |wait| (process, wait)));
        let mut waits: Vec<_> = waits.filter(|(_, wait)| wait.lasted_ms >= self.snapshot.stall_ms).collect();
        waits.sort_by_key(|(_, wait)| std::cmp::Reverse(wait.lasted_ms));
        waits
    }

    pub fn is_silent(self, process: &Process) -> bool {
        process.silent_ms >= self.snapshot.stall_ms && process.host.state != RunState::Ended
    }

    /// Children before grandchildren.
    pub fn descendants(self, of: &'a Process) -> Vec<&'a Process> {
        let mut found = vec![of];
        let mut next = 0;
        // The bound guards against a cycle of parents, which reused pids can make.
        while let Some(parent) = found.get(next).filter(|_| found.len() <= self.snapshot.processes.len()) {
            found.extend(self.index.children(parent));
            next += 1;
        }
        found.split_off(1)
    }

    pub fn hint(self, thread: &Thread) -> Option<&'a Hint> {
        match self.index.hint(thread) {
            Some(known) => known,
            None => self.hints.explain(Side::Host, thread.native.iter().chain(&thread.python)),
        }
    }

    pub fn has_role(self, thread: &Thread, role: HintRole) -> bool {
        self.hint(thread).is_some_and(|hint| hint.role == role)
    }

    /// Whether a frame has a name, and is not known to be a library's.
    pub fn is_own(self, frame: &Frame) -> bool {
        let known = self.index.is_library.get(frame).copied();
        frame.function.is_some() && !known.unwrap_or_else(|| self.hints.library(Side::Host, frame).is_some())
    }

    /// " in step (train.py:57)", or nothing if the stack could not be read.
    pub fn whereabouts(self, thread: &Thread) -> String {
        let stack = stack_of(thread);
        let frame = stack
            .iter()
            .find(|frame| self.is_own(frame))
            .or_else(|| stack.iter().find(|frame| frame.function.is_some()));
        match frame.map(|frame| (frame.function.as_deref().unwrap_or("?"), words::place(frame))) {
            Some(("<module>", Some(place))) => format!(" at {place}"),
            Some((function, Some(place))) => format!(" in {function} ({place})"),
            Some((function, None)) => format!(" in {function}"),
            None => String::new(),
        }
    }

    pub fn unseen_ranks(self) -> usize {
        self.index.unseen.len()
    }

    /// The name of the host that it runs on.
    pub fn host_of(self, process: &'a Process) -> &'a str {
        self.index.host_of(process)
    }

    /// "rank 2 (node17, pid 41873)" in a job with ranks, else "python train.py (pid 41873)".
    pub fn name(self, process: &Process) -> String {
        let pid = process.host.pid;
        let is_child =
            pid != 0 && self.index.parent(process).is_some_and(|parent| parent.rank == process.rank);
        match process.rank.filter(|_| self.index.has_many_ranks) {
            Some(rank) if is_child && process.activity.is_none() => {
                format!("child process {pid} of rank {rank}")
            }
            Some(rank) => match (self.host_of(process), pid) {
                ("", 0) => format!("rank {rank}"),
                ("", pid) => format!("rank {rank} (pid {pid})"),
                (host, 0) => format!("rank {rank} ({host})"),
                (host, pid) => format!("rank {rank} ({host}, pid {pid})"),
            },
            None if pid == 0 => "the process".into(),
            None if is_child && process.host.forked => format!("child process {pid}"),
            None if process.host.program.is_empty() => format!("process {pid}"),
            None => format!("process {pid} ({})", process.host.program),
        }
    }

    /// The work that a process or one of its descendants is doing, as "its child nvcc has been running for 9 s".
    pub fn work_in_progress(self, process: &'a Process) -> Option<(Option<Actor<'a>>, String)> {
        if let Some(actor) = actors_of(process).find(|actor| actor.thread.collecting) {
            return Some((Some(actor), "it is collecting garbage".into()));
        }
        if let Some(child) = self.descendants(process).into_iter().rfind(|child| self.is_working(child)) {
            let (program, age) = (&child.host.program, words::duration(child.host.age_ms));
            let actor = self.busiest(child);
            return Some(match actor.filter(|_| child.host.forked) {
                Some(actor) => (
                    Some(actor),
                    format!("its child {} is working{}", child.host.pid, self.whereabouts(actor.thread)),
                ),
                None => (actor, format!("its child {program} has been running for {age}")),
            });
        }
        let actor = self.busiest(process);
        if actor.is_none() && has_reaped_workers(process) {
            return Some((None, ONE_CHILD_AFTER_ANOTHER.into()));
        }
        let place = actor.map_or_else(String::new, |actor| self.whereabouts(actor.thread));
        let doing = if process.host.io_rate >= WORKING_IO { "reading or writing" } else { "working" };
        self.is_working(process).then(|| (actor, format!("it is {doing}{place}")))
    }

    fn is_working(self, process: &'a Process) -> bool {
        self.busiest(process).is_some() || process.host.io_rate >= WORKING_IO || has_reaped_workers(process)
    }

    /// A thread that spins in the driver or in a known wait uses a core too, but does no work.
    fn busiest(self, process: &'a Process) -> Option<Actor<'a>> {
        let working = actors_of(process).filter(|actor| {
            let spins = actor.wait().is_some() || self.hint(actor.thread).is_some();
            let is_helper =
                process.activity.is_some() && !actor.is_main() && stack_of(actor.thread).is_empty();
            actor.thread.cpu >= WORKING_CPU && !spins && !is_helper
        });
        working.max_by(|a, b| a.thread.cpu.total_cmp(&b.thread.cpu))
    }
}

pub const ONE_CHILD_AFTER_ANOTHER: &str = "it runs one short child process after another";

/// With no thread to account for its time, that went to children which came and went between the looks.
fn has_reaped_workers(process: &Process) -> bool {
    process.host.cpu - process.host.threads.iter().map(|thread| thread.cpu).sum::<f32>() >= 2.0 * WORKING_CPU
}

impl<'a> Actor<'a> {
    pub fn id(self) -> ActorId {
        (ProcessId::of(self.process), self.thread.tid)
    }

    pub fn is_main(self) -> bool {
        self.thread.tid == self.process.host.pid
    }

    pub fn wait(self) -> Option<&'a Wait> {
        waits_of(self.process).iter().find(|wait| wait.tid == self.thread.tid)
    }

    /// "the main thread", "thread reporter"
    pub fn name(self) -> String {
        let mut namesakes = self.process.host.threads.iter().filter(|other| other.name == self.thread.name);
        match namesakes.nth(1) {
            _ if self.is_main() => "the main thread".into(),
            None if self.thread.name.starts_with("Thread-") => self.thread.name.clone(),
            None if !self.thread.name.is_empty() => format!("thread {}", self.thread.name),
            _ => format!("thread {}", self.thread.tid),
        }
    }
}

pub fn actors_of(process: &Process) -> impl Iterator<Item = Actor<'_>> + Clone {
    process.host.threads.iter().map(move |thread| Actor { process, thread })
}

pub fn actor_of(process: &Process, tid: u32) -> Option<Actor<'_>> {
    actors_of(process).find(|actor| actor.thread.tid == tid)
}

pub fn main_actor(process: &Process) -> Option<Actor<'_>> {
    actor_of(process, process.host.pid)
}

pub fn waits_of(process: &Process) -> &[Wait] {
    process.activity.as_ref().map_or(&[], |activity| &activity.waits)
}

pub fn stack_of(thread: &Thread) -> &[Frame] {
    if thread.python.is_empty() { &thread.native } else { &thread.python }
}
