//! Tells a debugger that is slow from one that has deadlocked with the job stopped.

use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::RunState;

/// A debugger that only wakes to check a timer uses less than this.
const WORK_NS: u64 = 20_000_000;

pub struct Freeze {
    pid: u32,
    patience: Duration,
    since: Instant,
    debugger_cpu_ns: u64,
}

impl Freeze {
    pub fn watch(pid: u32, patience: Duration) -> Self {
        Self { pid, patience, since: Instant::now(), debugger_cpu_ns: 0 }
    }

    /// Whether the job was stopped and its debugger idle at every call for a whole `patience`.
    pub fn has_lasted(&mut self) -> bool {
        let debugger = is_held(self.pid).then(|| pulse(tracer(self.pid)?)).flatten();
        let idle = debugger.is_some_and(|debugger| {
            debugger.state != RunState::Uninterruptible
                && debugger.main_thread_cpu_ns.abs_diff(self.debugger_cpu_ns) < WORK_NS
        });
        if !idle {
            self.since = Instant::now();
            self.debugger_cpu_ns = debugger.map_or(0, |debugger| debugger.main_thread_cpu_ns);
        }
        self.since.elapsed() >= self.patience
    }
}

pub fn is_held(pid: u32) -> bool {
    pulse(pid).is_some_and(|pulse| pulse.state == RunState::Traced)
}

pub fn tracer(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?;
    tracer.trim().parse().ok().filter(|&tracer| tracer != 0)
}
