//! The state of a process and its threads.

use std::time::Duration;

use gpuwhy_recording::snapshot::RunState;
use procfs_core::FromRead;
use procfs_core::process::Schedstat;

use super::files::{field, link, numbered_entries, read};
use super::stat::Stat;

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
    /// It has not called `exec` since it was forked.
    pub forked: bool,
    pub threads: u64,
}

impl Pulse {
    /// Its start is known only to a tick.
    pub fn least_age(&self) -> Duration {
        let started = Duration::from_nanos(self.started_ticks.saturating_add(1).saturating_mul(NS_PER_TICK));
        crate::sys::uptime().saturating_sub(started)
    }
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
        forked: stat.forked,
        threads: stat.threads,
    })
}

/// An aligned address a little above a thread's first frame.
pub fn stack_top(pid: u32, tid: u32) -> Option<u64> {
    let top = if tid == pid { Stat::of_thread(pid, pid)?.stack_top } else { crate::sys::robust_list(tid)? };
    Some(top & !7)
}

/// Whether the thread belongs to the process and has not ended.
pub fn thread_exists(pid: u32, tid: u32) -> bool {
    Stat::of_thread(pid, tid).is_some_and(|stat| stat.state != RunState::Ended)
}

/// The status that `waitpid` will give for a process that has ended. It is there only until its parent reaps it.
pub fn zombie_status(pid: u32) -> Option<i32> {
    Stat::of_process(pid).filter(|stat| stat.state == RunState::Ended)?.exit_status
}

/// What it has in memory that no file backs. Unlike `smaps`, this takes none of its locks.
pub fn anonymous_bytes(pid: u32) -> Option<u64> {
    let pages =
        procfs_core::process::StatM::from_read(read(format!("/proc/{pid}/statm")).ok()?.as_bytes()).ok()?;
    Some(pages.resident.saturating_sub(pages.shared) * rustix::param::page_size() as u64)
}

/// The names that the kernel has for its threads.
pub fn thread_names(pid: u32) -> impl Iterator<Item = String> {
    threads(pid).into_iter().filter_map(move |tid| read(format!("/proc/{pid}/task/{tid}/comm")).ok())
}

/// After `unshare -pf` without `--mount-proc`, the numbers in `/proc` are those of other processes.
pub fn is_ours() -> bool {
    link("/proc/self").is_some_and(|own| own == std::process::id().to_string())
}

/// A thread's id in its own PID namespace. Kernels before 4.1 do not tell.
pub fn own_id(pid: u32, tid: u32) -> Option<u32> {
    let status = read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    field(&status, "NSpid").map_or(Some(tid), |ids| ids.split_ascii_whitespace().last()?.parse().ok())
}

/// Whether the process knows itself by another pid, in a PID namespace of its own.
pub fn has_inner_pid(pid: u32) -> bool {
    own_id(pid, pid).is_some_and(|inner| inner != pid)
}

/// The main thread comes first.
pub fn threads(pid: u32) -> Vec<u32> {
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
    scheduled(pid, tid).map_or(stat.cpu_ticks.saturating_mul(NS_PER_TICK), |(ns, ..)| ns)
}

/// For how long a thread has had a core, for how long it has waited for one, and how often it got one.
pub(crate) fn scheduled(pid: u32, tid: u32) -> Option<(u64, u64, u64)> {
    // Kernels without scheduler statistics have no such file, or fill it with zeros.
    let text = read(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    let times = Schedstat::from_read(text.as_bytes()).ok().filter(|times| times.sum_exec_runtime != 0)?;
    Some((times.sum_exec_runtime, times.run_delay, times.pcount))
}
