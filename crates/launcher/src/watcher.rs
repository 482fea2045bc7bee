//! The launcher's hold on the watcher. Every wait here has a deadline.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::control::tag;
use crate::sys::channel::{Channel, Received};
use crate::sys::process;
use crate::sys::signal::{self, Mask};

/// The watcher keeps SIGSEGV to report a stack overflow, and the two signals that its C library needs.
const BLOCKED: Mask = Mask::ALL.without(libc::SIGSEGV).without(32).without(33);

/// A running watcher process. Pass it to [`run`](crate::run).
pub struct Watcher {
    pid: i32,
    channel: Channel,
    listening: bool,
    stopped: bool,
    ended: bool,
    request: i32,
    exit_code: Option<i32>,
    on_death: Option<Box<dyn FnOnce() + Send>>,
    /// Its other end closes when `on_death` has run.
    reporting: Option<Receiver<()>>,
}

impl Watcher {
    /// Starts the watcher in a session of its own, with signals blocked. Its stdin is the control socket,
    /// its stdout /dev/null, and above stderr it has only `keep`, under the same numbers.
    pub fn spawn(mut command: Command, keep: &[BorrowedFd]) -> io::Result<Watcher> {
        let (channel, theirs) = Channel::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::inherit());
        process::isolate(&mut command, keep.iter().map(AsRawFd::as_raw_fd).collect());
        // While SIGCHLD is ignored, neither the launcher nor the watcher could wait for a child.
        signal::set_ignored(libc::SIGCHLD, false);
        let former = BLOCKED.install();
        let child = command.spawn();
        former.install();
        let pid = child?.id() as i32;
        Ok(Self {
            pid,
            channel,
            listening: true,
            stopped: false,
            ended: false,
            request: 0,
            exit_code: None,
            on_death: None,
            reporting: None,
        })
    }

    /// Runs `report` if the watcher dies. It gets a thread, since a file system that hangs must not hold up signals.
    pub fn on_death(&mut self, report: impl FnOnce() + Send + 'static) {
        self.on_death = Some(Box::new(report));
    }

    pub(crate) fn report_death(&mut self) {
        let Some(report) = self.on_death.take() else { return };
        let (running, reporting) = mpsc::channel();
        self.reporting = Some(reporting);
        let _ = std::thread::Builder::new().spawn(move || {
            report();
            drop(running);
        });
    }

    pub(crate) fn await_report(&self, patience: Duration) {
        self.reporting.iter().for_each(|reporting| _ = reporting.recv_timeout(patience));
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    pub(crate) fn is(&self, pid: i32) -> bool {
        !self.ended && self.pid == pid
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn changed(&mut self, status: ExitStatus) {
        self.stopped = status.stopped_signal().is_some();
        self.ended = !self.stopped && !status.continued();
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.listening.then(|| self.channel.as_fd())
    }

    pub(crate) fn tell_started(&self, job: i32, helpers: &[i32]) {
        self.channel.send(&[&[tag::STARTED, job], helpers].concat());
    }

    pub(crate) fn tell_terminating(&mut self, signal: i32) -> bool {
        self.request = self.request.wrapping_add(1);
        self.channel.send(&[tag::TERMINATING, signal, self.request])
    }

    /// Asks for the evidence to be saved, and waits for that.
    pub(crate) fn save(&mut self, signal: i32, deadline: Instant) {
        if self.tell_terminating(signal) && !self.stopped && !self.ended {
            while self.read_one(deadline).is_some_and(|words| words != [tag::SAVED, self.request]) {}
        }
    }

    /// Lets the watcher finish. Without a status, the job never started.
    pub(crate) fn tell_ended(&self, status: Option<ExitStatus>) {
        if !status.is_some_and(|status| self.channel.send(&[tag::ENDED, status.into_raw()])) {
            self.channel.stop_sending();
        }
        if self.stopped {
            signal::send(self.pid, libc::SIGCONT);
        }
    }

    pub(crate) fn kill(&self) {
        signal::send(self.pid, libc::SIGKILL);
    }

    pub(crate) fn read(&mut self) {
        while self.read_one(Instant::now()).is_some() {}
    }

    /// The exit code that the watcher asked for.
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        self.read();
        self.exit_code
    }

    fn read_one(&mut self, deadline: Instant) -> Option<Vec<i32>> {
        match self.channel.receive_until(deadline) {
            Received::Words(words) => {
                if let [tag::EXIT_WITH, code] = words[..] {
                    self.exit_code = Some(code);
                }
                return Some(words);
            }
            Received::Closed => self.listening = false,
            Received::Nothing => {}
        }
        None
    }
}
