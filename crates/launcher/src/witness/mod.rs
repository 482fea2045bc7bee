//! Tells a signal sent to the launcher alone from one that the job has too.
//!
//! Nothing in a signal says whether it went to one process, to a group or to every process. So a witness
//! stands beside the job, with the same parent, group and command line, and reports each signal it gets.

mod helper;

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

pub use helper::intercept;

use crate::Job;
use crate::sys::channel::{Channel, Received};
use crate::sys::{process, signal};

/// How much later than the launcher the witness may be reached by a sender that goes pid by pid.
const SPREAD: Duration = Duration::from_millis(50);
/// How much earlier. After this, a signal that only the witness got is forgotten.
const MEMORY: Duration = Duration::from_millis(250);
/// How long a witness on a busy machine may take to answer.
const PATIENCE: Duration = Duration::from_millis(500);

/// The witness got the signal that follows.
const SAW: i32 = 1;
/// Sent back, with the number that follows, once every signal so far has been reported.
const ECHO: i32 = 2;
/// Followed by 1 when the launcher is about to stop, and by 0 when it is awake again.
const ASLEEP: i32 = 3;

pub struct Witness {
    pid: i32,
    /// `None` once the witness has ended.
    channel: Option<Channel>,
    sightings: Vec<(i32, Instant)>,
    echo: i32,
}

impl Witness {
    /// The caller has every signal blocked. `descriptors` are the job's, which the witness must not hold.
    pub fn spawn(job: &Job, job_pid: i32, descriptors: &[RawFd]) -> std::io::Result<Self> {
        let (ours, theirs) = Channel::pair()?;
        let pid = process::fork(|| helper::start(&theirs, job, job_pid, descriptors))?;
        Ok(Self { pid, channel: Some(ours), sightings: Vec::new(), echo: 0 })
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(AsFd::as_fd)
    }

    /// Keeps the witness running. Returns false if it has ended.
    pub fn changed(&self, status: ExitStatus) -> bool {
        let stopped = status.stopped_signal().is_some();
        if stopped {
            signal::send(self.pid, libc::SIGCONT);
        }
        stopped || status.continued()
    }

    /// Whether the witness got the signal that reached the launcher at `arrival`. `None` if it cannot say.
    pub fn saw(&mut self, signal: i32, arrival: Instant) -> Option<bool> {
        self.forget(arrival);
        self.read();
        loop {
            if self.take(signal) {
                return Some(true);
            }
            if self.read_one(arrival + SPREAD).is_none() {
                break;
            }
        }
        // Silence proves nothing until the witness has had a turn on a CPU.
        self.echo = self.echo.wrapping_add(1);
        self.channel.as_ref()?.send(&[ECHO, self.echo]);
        let deadline = Instant::now() + PATIENCE;
        while self.read_one(deadline)? != [ECHO, self.echo] {}
        Some(self.take(signal))
    }

    /// Forgets what is too old to match a signal that reaches the launcher at `arrival` or later.
    pub fn forget(&mut self, arrival: Instant) {
        self.sightings.retain(|&(_, time)| time + MEMORY > arrival);
    }

    /// While the launcher is asleep, the witness wakes it if the job is no longer stopped.
    pub fn set_asleep(&self, asleep: bool) {
        if let Some(channel) = &self.channel {
            channel.send(&[ASLEEP, asleep.into()]);
        }
    }

    pub fn kill(&self) {
        signal::send(self.pid, libc::SIGKILL);
    }

    pub fn read(&mut self) {
        while self.read_one(Instant::now()).is_some() {}
    }

    fn take(&mut self, signal: i32) -> bool {
        let index = self.sightings.iter().position(|&(seen, _)| seen == signal);
        index.map(|index| self.sightings.remove(index)).is_some()
    }

    fn read_one(&mut self, deadline: Instant) -> Option<Vec<i32>> {
        match self.channel.as_ref()?.receive_until(deadline) {
            Received::Words(words) => {
                if let [SAW, signal] = words[..] {
                    self.sightings.push((signal, Instant::now()));
                }
                return Some(words);
            }
            Received::Closed => self.channel = None,
            Received::Nothing => {}
        }
        None
    }
}
