//! What `/proc` counts for a process and its threads, at one moment.

use std::collections::HashMap;
use std::time::Instant;

use gpuwhy_recording::snapshot::RunState;

use super::files::{field, read};
use super::process::{NS_PER_TICK, has_inner_pid, own_id, scheduled, threads};
use super::stat::Stat;
use super::tree::listed_children;

pub(crate) struct Counters {
    pub at: Instant,
    pub stat: Stat,
    pub io_bytes: Option<u64>,
    /// Those that have not ended, the main thread first.
    pub threads: Vec<ThreadCounters>,
}

pub(crate) struct ThreadCounters {
    pub tid: u32,
    pub stat: Stat,
    pub cpu_ns: u64,
    pub queued_ns: u64,
    /// How often it has been given a core.
    pub wakeups: u64,
}

impl Counters {
    pub fn read(pid: u32) -> Option<Self> {
        let (at, stat) = (Instant::now(), Stat::of_process(pid)?);
        let io = read(format!("/proc/{pid}/io")).unwrap_or_default();
        let bytes = |name| field(&io, name)?.parse::<u64>().ok();
        let thread = |tid| {
            let stat = Stat::of_thread(pid, tid).filter(|stat| stat.state != RunState::Ended)?;
            let (cpu_ns, queued_ns, wakeups) = scheduled(pid, tid).unwrap_or_else(|| {
                (stat.cpu_ticks.saturating_mul(NS_PER_TICK), 0, sleeps(pid, tid).unwrap_or(0))
            });
            Some(ThreadCounters { tid, cpu_ns, queued_ns, wakeups, stat })
        };
        Some(Self {
            at,
            stat,
            io_bytes: bytes("rchar").zip(bytes("wchar")).map(|(read, written)| read.wrapping_add(written)),
            threads: threads(pid).into_iter().filter_map(thread).collect(),
        })
    }

    pub fn cpu_ns(&self) -> u64 {
        self.stat.cpu_ticks.saturating_add(self.stat.reaped_cpu_ticks).saturating_mul(NS_PER_TICK)
    }

    pub fn age_ms(&self) -> u64 {
        let started_ms = self.stat.started_ticks.saturating_mul(NS_PER_TICK / 1_000_000);
        (crate::sys::uptime().as_millis() as u64).saturating_sub(started_ms)
    }
}

/// Translates the thread ids in a process's memory, which are those of its own PID namespace, into ours.
pub(crate) struct ThreadIds {
    nested: bool,
    live: HashMap<u32, u32>,
}

impl ThreadIds {
    pub fn read(pid: u32, threads: &[ThreadCounters]) -> Self {
        Self::of(pid, threads.iter().map(|thread| thread.tid))
    }

    pub fn of(pid: u32, tids: impl IntoIterator<Item = u32>) -> Self {
        let nested = has_inner_pid(pid);
        let pair = |tid| Some((if nested { own_id(pid, tid)? } else { tid }, tid));
        Self { nested, live: tids.into_iter().filter_map(pair).collect() }
    }

    /// `None` unless it is a live thread of the process.
    pub fn live(&self, inner: u32) -> Option<u32> {
        self.live.get(&inner).copied()
    }

    pub fn child(&self, parent: u32, inner: u32) -> Option<u32> {
        if !self.nested {
            return Some(inner);
        }
        listed_children(parent).into_iter().find(|&child| own_id(child, child) == Some(inner))
    }
}

fn sleeps(pid: u32, tid: u32) -> Option<u64> {
    field(&read(format!("/proc/{pid}/task/{tid}/status")).ok()?, "voluntary_ctxt_switches")?.parse().ok()
}
