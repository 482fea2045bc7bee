//! Notices GPU faults: from an error that a driver call returned, or from the core that a process left.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gpuwhy_present::verdict::Verdict;
use gpuwhy_recording::snapshot::{DumpCause, Gap, GpuWait, Process, RunState, Snapshot, Thread};

use crate::Settings;
use crate::dumps::{Dumps, add_core, obstacle};
use crate::observer::Observer;

/// One rank's fault brings down the others, so faults this soon after another are only counted.
pub const AFTERMATH: Duration = Duration::from_secs(300);

pub enum News {
    Fault(Snapshot),
    Repeat,
}

pub struct Faults {
    dumps: Option<Dumps>,
    /// The job also dumps on request, as for `attach --dump`.
    takes_requests: bool,
    /// Each GPU process's id, whether it has faulted and whether it has ended, as last dealt with.
    known: HashSet<(u64, bool, bool)>,
    /// When one was last reported, and whether it had a core.
    last: Option<(Instant, bool)>,
    /// That one's verdict, which is the job's status again after a stall.
    pub verdict: Option<Verdict>,
}

impl Faults {
    pub fn new(settings: &Settings) -> Self {
        Self {
            dumps: settings.dump_on_fault.then(|| Dumps::new(settings)),
            takes_requests: settings.dump_pipes.is_some(),
            known: HashSet::new(),
            last: None,
            verdict: None,
        }
    }

    pub fn any(&self) -> bool {
        self.last.is_some()
    }

    pub fn is_recent(&self) -> bool {
        self.last.is_some_and(|(at, _)| at.elapsed() < AFTERMATH)
    }

    /// A process waits in its driver call for as long as its fault's dump takes.
    pub fn is_dumping(&self, pid: u32) -> bool {
        self.dumps.as_ref().is_some_and(|dumps| dumps.is_being_written(pid))
    }

    pub fn notice(&mut self, observer: &Observer, attached: &[u32]) -> Option<News> {
        let recorder = observer.recorder.lock();
        let now: Vec<_> = recorder
            .processes
            .iter()
            .map(|p| (p.pid, (p.id, p.tap.has_fault(), p.ended.is_some())))
            .collect();
        drop(recorder);
        let known = std::mem::replace(&mut self.known, now.iter().map(|(_, state)| *state).collect());
        let changed = || {
            now.iter()
                .filter(|(_, state @ (_, faulted, ended))| (*faulted || *ended) && !known.contains(state))
        };
        let has_error =
            changed().any(|(_, (id, faulted, _))| *faulted && !known.contains(&(*id, true, false)));
        let core_of = |(pid, _): &(u32, _)| Some((*pid, self.dumps.as_mut()?.take_new(*pid, now.len())?));
        let core = changed().filter(|(_, (_, _, ended))| *ended).filter_map(core_of).reduce(|first, _| first);
        if !has_error && core.is_none() {
            return None;
        }
        if self.last.is_some_and(|(at, had_core)| at.elapsed() < AFTERMATH && (had_core || core.is_none())) {
            return Some(News::Repeat);
        }
        let noticed = (Instant::now(), core.is_some());
        let mut snapshot = observer.recorded_state();
        let has_faulted =
            |process: &&Process| process.activity.as_ref().is_some_and(|activity| activity.fault.is_some());
        let unwritten =
            || Gap::new("a GPU core dump", "the driver has not written one to the recording's folder");
        let gap = snapshot
            .processes
            .iter()
            .find(has_faulted)
            .map(|process| obstacle(process, attached).unwrap_or_else(unwritten));
        match core {
            Some((pid, core)) => {
                add_core(&mut snapshot, pid, core, DumpCause::Fault);
                if !has_error && self.takes_requests && shows_no_fault(&snapshot, pid) {
                    return None;
                }
                add_last_stack(&mut snapshot, observer, pid);
            }
            None => snapshot.gaps.extend(gap.filter(|_| self.dumps.is_some())),
        }
        self.last = Some(noticed);
        Some(News::Fault(snapshot))
    }
}

/// Its core was read whole, and has kernels but no exception. So someone has asked for it.
fn shows_no_fault(snapshot: &Snapshot, pid: u32) -> bool {
    let process = snapshot.processes.iter().rfind(|process| process.host.pid == pid);
    process.and_then(|process| process.gpu.as_ref()).is_some_and(|gpu| {
        let has_fault = gpu.sites.iter().any(|site| matches!(site.wait, GpuWait::Fault(_)));
        !gpu.partial && !gpu.kernels.is_empty() && !has_fault
    })
}

/// The driver's abort leaves no traceback. The black box has the stack of the call that the process was in, or
/// else of its last launch.
fn add_last_stack(snapshot: &mut Snapshot, observer: &Observer, pid: u32) {
    let mut recorder = observer.recorder.lock();
    let open = recorder.processes.iter_mut().rfind(|process| process.pid == pid).and_then(|process| {
        let tap = &mut process.tap;
        let (tid, mut site) =
            tap.waits.iter().find_map(|wait| Some((wait.call.tid, wait.call.site.clone()?)))?;
        tap.records.sites.name(&mut site);
        Some((tid, site))
    });
    let Some(process) = snapshot.processes.iter_mut().rfind(|process| process.host.pid == pid) else {
        return;
    };
    let launch = || Some((pid, process.activity.as_ref()?.last_launch.as_ref()?.site.clone()?));
    let Some((tid, site)) = open.or_else(launch) else { return };
    let frames: Vec<_> = site.frames.iter().map(|frame| (**frame).clone()).collect();
    let is_python = frames.iter().all(|frame| frame.module.is_none());
    let (python, native) = if is_python { (frames, Vec::new()) } else { (Vec::new(), frames) };
    process.host.threads = vec![Thread { tid, state: RunState::Ended, python, native, ..Thread::default() }];
}
