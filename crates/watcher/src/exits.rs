//! How and when ranks ended. They are their launcher's children and not ours, so `wait` does not tell us.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gpuwhy_inspect::proc;
use gpuwhy_recording::snapshot::{Ending, Exit, Process, RunState};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::ioctl::{Updater, ioctl, opcode};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::ranks::{self, Launched};
use crate::recorder::GpuProcess;
use crate::{launch, millis};

/// How long a parent may take to reap, after which Linux 6.15 and later keep the status for us.
const REAPED_WITHIN: Duration = Duration::from_millis(200);

type End = (Instant, Option<Ending>);

#[derive(Default)]
pub struct Exits {
    /// The first process of each rank, and each that uses a GPU.
    followed: BTreeMap<u32, Followed>,
    /// For each rank, and for whether it used a GPU, the process that ended last.
    departed: BTreeMap<(u32, bool), (Process, Instant)>,
    /// The ids of the ended GPU processes that the recorder still shows.
    filed: Vec<u64>,
    /// The depth of the launcher whose ranks count.
    pub innermost: Option<usize>,
    pub world_size: Option<u32>,
    /// A rank has ended since this was last cleared.
    pub has_news: bool,
}

struct Followed {
    rank: u32,
    end: Arc<OnceLock<End>>,
}

impl Exits {
    /// A process has appeared, and is a rank if its parent is not the same one.
    pub fn began(&mut self, pid: u32, parent: u32) {
        let Some(launched) = ranks::from_environment(pid) else { return };
        let is_first = parent == std::os::unix::process::parent_id()
            || ranks::from_environment(parent) != Some(launched);
        // A launcher that starts a rank again starts them all again.
        if is_first && self.departed.keys().any(|(rank, _)| *rank == launched.rank) {
            self.departed.clear();
        }
        if is_first {
            self.follow(pid, launched);
        }
    }

    fn follow(&mut self, pid: u32, Launched { depth, rank }: Launched) {
        match self.innermost {
            Some(innermost) if depth > innermost => return,
            Some(innermost) if depth == innermost => {}
            _ => *self = Self { innermost: Some(depth), ..Self::default() },
        }
        self.followed.entry(pid).or_insert_with(|| {
            self.world_size = launch::world_size(pid, rank).or(self.world_size);
            let end = Arc::<OnceLock<End>>::default();
            if let Some(Ok(pidfd)) = Pid::from_raw(pid as i32).map(|pid| pidfd_open(pid, PidfdFlags::empty()))
            {
                let end = end.clone();
                let _ = std::thread::Builder::new()
                    .stack_size(64 << 10)
                    .spawn(move || end.set(await_end(pid, &pidfd)));
            }
            Followed { rank, end }
        });
    }

    /// Follows the GPU processes, and files away those that have ended.
    pub fn update(&mut self, recorded: &[GpuProcess]) {
        self.filed.retain(|id| recorded.iter().any(|process| process.id == *id));
        for process in recorded {
            if let Some(launched) = process.launched.filter(|_| !self.filed.contains(&process.id)) {
                self.follow(process.pid, launched);
            }
        }
        self.followed.retain(|pid, Followed { rank, end }| {
            // Without a pidfd there is no thread, which would hold the other reference.
            let is_gone = || {
                Arc::strong_count(end) == 1
                    && proc::pulse(*pid).is_none_or(|now| now.state == RunState::Ended)
            };
            let Some((at, how)) = end.get().copied().or_else(|| is_gone().then(|| (Instant::now(), None)))
            else {
                return true;
            };
            let mut process = match recorded.iter().rfind(|process| process.pid == *pid) {
                Some(GpuProcess { ended: None, .. }) => return true,
                Some(GpuProcess { ended: Some((_, last)), .. }) => last.clone(),
                None => Process { rank: Some(*rank), ..Process::default() },
            };
            self.filed
                .extend(recorded.iter().filter(|process| process.pid == *pid).map(|process| process.id));
            (process.host.pid, process.host.state) = (*pid, RunState::Ended);
            process.exit = Some(Exit { how, ago_ms: 0 });
            // Its waits and its fault get their verdicts while the recorder keeps it in sight.
            process
                .activity
                .iter_mut()
                .for_each(|activity| (activity.waits, activity.fault) = (Vec::new(), None));
            let key = (*rank, process.activity.is_some());
            let is_member =
                |process: &Process| process.activity.as_ref().is_some_and(|a| !a.communicators.is_empty());
            if is_member(&process) || self.departed.get(&key).is_none_or(|(old, _)| !is_member(old)) {
                self.departed.insert(key, (process, at));
                self.has_news = true;
            }
            false
        });
    }

    pub fn follows_any(&self) -> bool {
        !self.followed.is_empty()
    }

    /// Marks the ranks that have ended, and adds those that the recorder no longer shows.
    pub fn add_to(&self, processes: &mut Vec<Process>) {
        for (departed, at) in self.departed.values() {
            let exit = departed.exit.map(|exit| Exit { ago_ms: millis(at.elapsed()), ..exit });
            let is_it = |other: &&mut Process| {
                other.host.pid == departed.host.pid && other.host.state == RunState::Ended
            };
            match processes.iter_mut().rfind(is_it) {
                Some(process) => process.exit = exit,
                None => processes.push(Process { exit, silent_ms: millis(at.elapsed()), ..departed.clone() }),
            }
        }
    }
}

pub fn ending(status: ExitStatus) -> Ending {
    status.signal().map_or(Ending::Status(status.code().unwrap_or(0)), Ending::Signal)
}

fn await_end(pid: u32, pidfd: &OwnedFd) -> End {
    while poll(&mut [PollFd::new(pidfd, PollFlags::IN)], None).is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let at = Instant::now();
    let mut status = zombie_status(pid).or_else(|| reaped_status(pidfd));
    while status.is_none() && at.elapsed() < REAPED_WITHIN {
        std::thread::sleep(Duration::from_millis(20));
        status = reaped_status(pidfd);
    }
    (at, status.map(|status| ending(ExitStatus::from_raw(status))))
}

/// Field 52 of proc_pid_stat(5). It is there only until the parent reaps.
fn zombie_status(pid: u32) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
    fields.next().filter(|state| *state == "Z")?;
    fields.nth(52 - 4)?.parse().ok()
}

/// `PIDFD_GET_INFO` with `PIDFD_INFO_EXIT`, from linux/pidfd.h.
#[allow(unsafe_code)]
fn reaped_status(pidfd: &OwnedFd) -> Option<i32> {
    const EXIT: u64 = 1 << 3;
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        mask: u64,
        cgroup: u64,
        ids: [u32; 11],
        exit_code: i32,
    }
    let mut info = Info { mask: EXIT, ..Info::default() };
    // SAFETY: the request carries the size of `Info`, in which any bytes are valid, and the kernel writes no more.
    unsafe { ioctl(pidfd, Updater::<{ opcode::read_write::<Info>(0xff, 11) }, Info>::new(&mut info)) }
        .ok()?;
    (info.mask & EXIT != 0).then_some(info.exit_code)
}
