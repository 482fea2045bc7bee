//! What `/proc` says about a process. The public functions are cheap enough to call every second.

mod counters;
mod descriptors;
mod maps;
mod named;
pub(crate) mod program;
mod stat;
mod syscall;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::{fs, io};

use gpuwhy_recording::snapshot::RunState;
use procfs_core::FromRead;
use procfs_core::process::Schedstat;

pub(crate) use counters::{Counters, ThreadCounters, ThreadIds};
pub(crate) use descriptors::{Descriptor, MOST_DESCRIPTORS};
pub use maps::{Mapping, loaded_name};
pub use named::named;
pub use program::program;
pub(crate) use stat::Stat;
pub(crate) use syscall::{Futex, InKernel, wait_channel};

/// Linux reports times in hundredths of a second on every architecture that has GPUs.
pub(crate) const NS_PER_TICK: u64 = 10_000_000;

/// The signs of life of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pulse {
    pub parent: u32,
    /// With the pid, this identifies a process: pids are reused.
    pub started_ticks: u64,
    /// The main thread's state, or another thread's once the main one has ended.
    pub state: RunState,
    pub main_thread_cpu_ns: u64,
}

/// `None` once the process has been reaped.
pub fn pulse(pid: u32) -> Option<Pulse> {
    // The process's own stat file adds up all its threads, which costs more.
    let stat = Stat::of_thread(pid, pid)?;
    Some(Pulse {
        parent: stat.parent,
        started_ticks: stat.started_ticks,
        state: process_state(pid, &stat),
        main_thread_cpu_ns: thread_cpu_ns(pid, pid, &stat),
    })
}

/// Whether the thread belongs to the process and has not ended.
pub fn thread_exists(pid: u32, tid: u32) -> bool {
    Stat::of_thread(pid, tid).is_some_and(|stat| stat.state != RunState::Ended)
}

/// The named variables, in the order asked, as they were when the process last called `exec`.
pub fn environment(pid: u32, names: &[&str]) -> Vec<(String, String)> {
    let all = read(format!("/proc/{}/environ", live_thread(pid))).unwrap_or_default();
    let value = |name: &str| all.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    names.iter().filter_map(|&name| Some((name.to_owned(), value(name)?.to_owned()))).collect()
}

/// The paths of its descriptors.
pub fn open_files(pid: u32) -> Vec<String> {
    let folder = format!("/proc/{}/fd", live_thread(pid));
    numbered_entries(&folder)
        .into_iter()
        .filter_map(|descriptor| link(format!("{folder}/{descriptor}")))
        .collect()
}

/// The status that `waitpid` will give for a process that has ended. It is there only until its parent reaps it.
pub fn zombie_status(pid: u32) -> Option<i32> {
    Stat::of_process(pid).filter(|stat| stat.state == RunState::Ended)?.exit_status
}

/// The live processes below `root`, parents before their children.
pub fn descendants(root: u32) -> Vec<u32> {
    if Path::new("/proc/thread-self/children").exists() {
        walk(root, listed_children)
    } else {
        let mut children = scanned_children();
        walk(root, |pid| children.remove(&pid).unwrap_or_default())
    }
}

fn walk(root: u32, mut children: impl FnMut(u32) -> Vec<u32>) -> Vec<u32> {
    let mut seen = HashSet::from([root]);
    let mut tree = vec![root];
    let mut next = 0;
    while let Some(&pid) = tree.get(next) {
        let alive =
            |&pid: &u32| Stat::of_thread(pid, pid).is_some_and(|s| process_state(pid, &s) != RunState::Ended);
        tree.extend(children(pid).into_iter().filter(|&child| seen.insert(child)).filter(alive));
        next += 1;
    }
    tree.split_off(1)
}

fn listed_children(pid: u32) -> Vec<u32> {
    let lists =
        threads(pid).into_iter().filter_map(|tid| read(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists.collect::<String>().split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn scanned_children() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in numbered_entries("/proc") {
        if let Some(stat) = Stat::of_thread(pid, pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

/// The main thread comes first.
pub(crate) fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(format!("/proc/{pid}/task"))
}

/// A thread through which memory and files can be reached: a main thread that has ended has neither.
pub(crate) fn live_thread(pid: u32) -> u32 {
    if thread_exists(pid, pid) {
        return pid;
    }
    threads(pid).into_iter().find(|&tid| thread_exists(pid, tid)).unwrap_or(pid)
}

pub(crate) fn process_state(pid: u32, leader: &Stat) -> RunState {
    if leader.state != RunState::Ended || leader.threads <= 1 {
        return leader.state;
    }
    Stat::of_thread(pid, live_thread(pid)).map_or(RunState::Ended, |stat| stat.state)
}

pub(crate) fn thread_cpu_ns(pid: u32, tid: u32, stat: &Stat) -> u64 {
    scheduled(pid, tid).map_or(stat.cpu_ticks.saturating_mul(NS_PER_TICK), |(ns, _)| ns)
}

/// For how long, and how often, a thread has had a core.
fn scheduled(pid: u32, tid: u32) -> Option<(u64, u64)> {
    // Kernels without scheduler statistics have no such file, or fill it with zeros.
    let text = read(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    let times = Schedstat::from_read(text.as_bytes()).ok().filter(|times| times.sum_exec_runtime != 0)?;
    Some((times.sum_exec_runtime, times.pcount))
}

pub(crate) fn numbered_entries(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Names in `/proc` are bytes that the job chose, so they need not be UTF-8.
pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    use io::Read;
    let mut bytes = Vec::with_capacity(1024);
    // `take` keeps `read_to_end` from asking for a size, which these files do not have.
    fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub(crate) fn link(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.to_string_lossy().into_owned())
}

/// The value on a `name: value` line.
pub(crate) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_scan_finds_what_the_kernel_lists() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(scanned_children()[&std::process::id()].contains(&child.id()));
        assert!(descendants(std::process::id()).contains(&child.id()));
        child.wait().unwrap();
    }
}
