//! How processes, threads, ranks and their work are called.

use gpuwhy_diagnose::job::{Job, ThreadRef};
use gpuwhy_diagnose::ranks::{Rank, numbers};
use gpuwhy_diagnose::work::{Work, WorkKind};
use gpuwhy_recording::snapshot::{Frame, Gap, Process};

use crate::words;

/// "rank 2 (node17, pid 41873)" in a job with ranks, else "process 41873 (python train.py)".
pub fn process<'a>(job: &Job<'a>, process: &'a Process) -> String {
    let pid = process.host.pid;
    let is_child = pid != 0 && job.parent(process).is_some_and(|parent| parent.rank == process.rank);
    match process.rank.filter(|_| job.has_many_ranks) {
        Some(rank) if is_child && process.activity.is_none() => format!("child process {pid} of rank {rank}"),
        Some(rank) => match (job.host_of(process), pid) {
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

/// "the main thread", "thread reporter"
pub fn thread(one: ThreadRef) -> String {
    let name = &one.thread.name;
    match one.process.host.threads.iter().filter(|other| other.name == *name).nth(1) {
        _ if one.is_main() => "the main thread".into(),
        None if name.starts_with("Thread") => name.clone(),
        None if !name.is_empty() => format!("thread {name}"),
        _ => format!("thread {}", one.thread.tid),
    }
}

/// " in step (train.py:57)", or nothing if the stack could not be read.
pub fn whereabouts<'a>(job: &Job<'a>, one: impl Into<Option<ThreadRef<'a>>>) -> String {
    at(one.into().and_then(|one| job.place(one)))
}

pub fn at(frame: Option<&Frame>) -> String {
    match frame.map(|frame| (words::function(frame), words::place(frame))) {
        Some(("<module>", Some(place))) => format!(" at {place}"),
        Some((function, Some(place))) => format!(" in {function} ({place})"),
        Some((function, None)) => format!(" in {function}"),
        None => String::new(),
    }
}

/// "rank 2 (node17, pid 41873)", or "ranks 2,5"
pub fn ranks<'a>(job: &Job<'a>, ranks: &[Rank<'a>]) -> String {
    if let [only] = ranks { process(job, only.process) } else { words::ranks(&numbers(ranks)) }
}

/// The same with its verb: "ranks 2-3 are".
pub fn ranks_do<'a>(job: &Job<'a>, all: &[Rank<'a>], one: &str, many: &str) -> String {
    format!("{} {}", ranks(job, all), if numbers(all).len() == 1 { one } else { many })
}

/// "rank 2 waits", "ranks 2-3 wait"
pub fn numbers_do(ranks: &[u32], one: &str, many: &str) -> String {
    format!("{} {}", words::ranks(ranks), if ranks.len() == 1 { one } else { many })
}

/// "the other 7 ranks wait", "ranks 0-1 wait"
pub fn others_wait(job: &Job, waiting: &[Rank], culprits: usize) -> String {
    let waiting = numbers(waiting);
    let seen = gpuwhy_diagnose::coalesce::distinct(job.processes().filter_map(|process| process.rank)).len();
    match waiting.len() {
        count @ 2.. if count + culprits == seen + job.unseen.len() => {
            format!("the other {} ranks wait", words::number(count as u64))
        }
        _ => numbers_do(&waiting, "waits", "wait"),
    }
}

/// A clause: "its child nvcc has been running for 9 s". `main` is where it is, if no thread shows the work.
pub fn work<'a>(job: &Job<'a>, work: Work<'a>, main: Option<ThreadRef<'a>>) -> String {
    let place = whereabouts(job, work.thread);
    match work.kind {
        WorkKind::Computing => format!("it is working{place}"),
        WorkKind::Moving => format!("it is reading or writing{place}"),
        WorkKind::Flushing => format!("it is flushing a file{}", whereabouts(job, main)),
        WorkKind::CollectingGarbage => "it is collecting garbage".into(),
        WorkKind::Child(child) if child.host.forked && work.thread.is_some() => {
            format!("its child {} is working{place}", child.host.pid)
        }
        WorkKind::Child(child) => {
            format!(
                "its child {} has been running for {}",
                child.host.program,
                words::duration(child.host.age_ms)
            )
        }
        WorkKind::ShortChildren => "it runs one short child process after another".into(),
        WorkKind::Other(other) => format!("it waits for {}, which is working{place}", process(job, other)),
        WorkKind::Starting => format!("the driver is setting up its GPU{place}"),
        WorkKind::Launching => format!("it keeps using its GPU{}", whereabouts(job, main)),
        WorkKind::Kernels => "its kernels are making progress".into(),
        WorkKind::Stepping => "it made progress while gpuwhy watched".into(),
    }
}

pub const NO_WATCHER: &str = "no watcher that shares this folder has told of";

pub fn unseen(ranks: &[u32]) -> Gap {
    Gap::new(words::ranks(ranks), format!("{NO_WATCHER} {}", if ranks.len() == 1 { "it" } else { "them" }))
}
