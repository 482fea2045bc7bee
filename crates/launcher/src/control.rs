//! What the launcher and the watcher say to each other, and the watcher's end of their socket.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use crate::sys::channel::{Channel, Received};

/// The first word of each message, and the words that follow it.
pub(crate) mod tag {
    /// The job's pid, then those of the helpers.
    pub const STARTED: i32 = 1;
    /// The signal and the request's number.
    pub const TERMINATING: i32 = 2;
    /// The wait status.
    pub const ENDED: i32 = 3;
    /// The request's number.
    pub const SAVED: i32 = 4;
    /// The exit code.
    pub const EXIT_WITH: i32 = 5;
}

/// News from the launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// The job runs. `helpers` are the launcher's children other than the job and the watcher.
    Started { job: u32, helpers: Vec<u32> },
    /// The job is about to get this signal, or just got it. Answer with [`Control::saved`].
    Terminating { signal: i32 },
    /// The job's main process has ended. The watcher has five seconds to exit, and is then killed.
    Ended(ExitStatus),
    /// The launcher died or could not start the job. Every later call returns this at once.
    LauncherGone,
}

/// The watcher's end of the control socket.
#[derive(Debug)]
pub struct Control {
    channel: Option<Channel>,
    request: AtomicI32,
}

impl Control {
    /// Takes the socket off stdin, which becomes /dev/null. If stdin is not the launcher's socket,
    /// the first message is [`Message::LauncherGone`].
    pub fn from_stdin() -> Self {
        Self { channel: Channel::from_stdin().ok(), request: AtomicI32::new(0) }
    }

    /// The next message, or `None` if there was none in time.
    pub fn recv(&self, timeout: Duration) -> Option<Message> {
        let words = match self.channel.as_ref().map_or(Received::Closed, |channel| channel.receive(timeout)) {
            Received::Words(words) => words,
            Received::Nothing => return None,
            Received::Closed => return Some(Message::LauncherGone),
        };
        match words[..] {
            [tag::STARTED, job, ref helpers @ ..] => Some(Message::Started {
                job: job as u32,
                helpers: helpers.iter().map(|&pid| pid as u32).collect(),
            }),
            [tag::TERMINATING, signal, request] => {
                self.request.store(request, Relaxed);
                Some(Message::Terminating { signal })
            }
            [tag::ENDED, status] => Some(Message::Ended(ExitStatus::from_raw(status))),
            _ => None,
        }
    }

    /// Answers the last [`Message::Terminating`] received: the evidence is safe.
    pub fn saved(&self) {
        self.send(&[tag::SAVED, self.request.load(Relaxed)]);
    }

    /// Makes the launcher exit with `code` however the job ends. Call it before killing the job.
    pub fn exit_with(&self, code: u8) {
        self.send(&[tag::EXIT_WITH, code.into()]);
    }

    fn send(&self, words: &[i32]) {
        if let Some(channel) = &self.channel {
            channel.send(words);
        }
    }
}
