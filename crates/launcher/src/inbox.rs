//! The signals that the launcher has received and not yet dealt with, in order.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};

use crate::sys::process;
use crate::sys::signal::{Signal, SignalFd};

pub struct Inbox {
    source: SignalFd,
    queue: VecDeque<(Signal, Instant)>,
    witness: Option<i32>,
}

impl Inbox {
    pub fn open() -> io::Result<Self> {
        Ok(Self { source: SignalFd::open()?, queue: VecDeque::new(), witness: None })
    }

    /// The witness sends SIGCONT only to wake the launcher.
    pub fn disregard(&mut self, witness: i32) {
        self.witness = Some(witness);
    }

    /// Queues what has arrived. This takes SIGCHLD too, so look at the children afterwards.
    pub fn fill(&mut self) {
        while let Some(signal) = self.source.take() {
            let about_a_child = signal.number == SIGCHLD && signal.code > 0;
            // A failed write to stderr raises SIGPIPE or SIGXFSZ in the launcher's own name.
            let ours = signal.sent_by(process::id()) || self.witness.is_some_and(|pid| signal.sent_by(pid));
            if !about_a_child && !ours {
                self.queue.push_back((signal, Instant::now()));
            }
        }
    }

    /// The oldest signal, and when it came.
    pub fn pop(&mut self) -> Option<(Signal, Instant)> {
        self.queue.pop_front()
    }

    /// Whether a later signal undoes this one. The kernel discards a pending stop on SIGCONT and the
    /// reverse, so the witness may never have seen it, and forwarding it late would reverse the order.
    pub fn cancels(&mut self, signal: i32) -> bool {
        self.fill();
        let stops = |signal| matches!(signal, SIGTSTP | SIGTTIN | SIGTTOU);
        let mut later = self.queue.iter().map(|(later, _)| later.number);
        later.any(|later| (stops(signal) && later == SIGCONT) || (signal == SIGCONT && stops(later)))
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}
