//! Tells a debugger that is slow from one that has deadlocked, and breaks the deadlock where it can.

use std::fs;
use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::{descendants, pulse};
use gpuwhy_recording::snapshot::RunState;
use rustix::process::{Pid, Signal, kill_process};

/// A debugger that only wakes to check a timer uses less than this.
const WORK_NS: u64 = 20_000_000;
/// The process that the driver forks from the job to serve the debugger.
const AGENT: &[u8] = b"NvDebugAgent\n";

pub struct Freeze {
    pid: u32,
    patience: Duration,
    since: Instant,
    debugger_cpu_ns: u64,
    /// The debugger has not got past `attach`.
    pub attaching: bool,
}

impl Freeze {
    pub fn watch(pid: u32, patience: Duration) -> Self {
        Self { pid, patience, since: Instant::now(), debugger_cpu_ns: 0, attaching: true }
    }

    /// Whether only killing the debugger is left. Call it often while the debugger is silent.
    pub fn is_hopeless(&mut self) -> bool {
        // Release 13.2 waits for ever if the job ends during the attach.
        if has_ended(self.pid) {
            return true;
        }
        let debugger = is_held(self.pid).then(|| pulse(tracer(self.pid)?)).flatten();
        let idle = debugger.is_some_and(|debugger| {
            debugger.state != RunState::Uninterruptible
                && debugger.main_thread_cpu_ns.abs_diff(self.debugger_cpu_ns) < WORK_NS
        });
        // A signal that reaches the job early in an attach leaves the debugger waiting for the agent, and the
        // agent for the stopped job. Without its agent, the debugger passes the signal on and detaches.
        if !idle || (self.since.elapsed() >= self.patience && self.attaching && self.end_agent()) {
            self.since = Instant::now();
            self.debugger_cpu_ns = debugger.map_or(0, |debugger| debugger.main_thread_cpu_ns);
            return false;
        }
        self.since.elapsed() >= self.patience
    }

    fn end_agent(&mut self) -> bool {
        self.attaching = false;
        let is_agent = |&child: &u32| {
            pulse(child).is_some_and(|child| child.parent == self.pid)
                && fs::read(format!("/proc/{child}/comm")).is_ok_and(|name| name == AGENT)
        };
        descendants(self.pid).into_iter().find(is_agent).is_some_and(|agent| signal(agent, Signal::KILL))
    }
}

pub fn signal(pid: u32, signal: Signal) -> bool {
    i32::try_from(pid).ok().and_then(Pid::from_raw).is_some_and(|pid| kill_process(pid, signal).is_ok())
}

pub fn state(pid: u32) -> RunState {
    pulse(pid).map_or(RunState::Ended, |pulse| pulse.state)
}

pub fn has_ended(pid: u32) -> bool {
    state(pid) == RunState::Ended
}

pub fn is_held(pid: u32) -> bool {
    state(pid) == RunState::Traced
}

pub fn tracer(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?;
    tracer.trim().parse().ok().filter(|&tracer| tracer != 0)
}
