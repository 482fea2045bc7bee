//! One run of the debugger: commands in, replies out.
//!
//! It speaks gdb's command line, and reaches the machine interface through `interpreter-exec`. Started with
//! `--interpreter=mi`, cuda-gdb 13.0 crashes while it attaches and takes the job with it.
//!
//! gdb detaches at the end of its input. That is how every session ends, also one whose caller is killed.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::net::{SendFlags, send};

use crate::mi::{self, Value};
use crate::{Debugger, sys, variable_of};

/// Longer than a thread's name, which the job chooses and gdb prints as it is.
const END: &str = "gpuwhy-end-of-reply";
const LONGEST_REPLY: usize = 256 << 20;
const TICK: Duration = Duration::from_millis(10);

const SETTINGS: &[&str] = &[
    "set prompt",
    "set auto-load off",
    "set debuginfod enabled off",
    "set debug-file-directory",
    // cuda-gdb loads the driver's symbols regardless.
    "set auto-solib-add off",
    "set exec-file-mismatch off",
    "set confirm off",
    "set editing off",
    "set width 0",
    "set height 0",
    "set print thread-events off",
    "set print frame-arguments none",
    "set print frame-info location",
];

/// Why no more can be asked.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    Deadline,
    Cancelled,
    /// The debugger has ended. Holds the last that it said.
    Ended(String),
    /// Completes "because".
    Failed(String),
}

#[derive(Clone, Copy)]
pub struct Limit<'a> {
    /// `None` if it is too far away to be represented.
    pub deadline: Option<Instant>,
    pub cancel: &'a AtomicBool,
}

impl Limit<'_> {
    pub fn check(&self) -> Result<(), Stop> {
        if self.cancel.load(Ordering::Relaxed) {
            Err(Stop::Cancelled)
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Stop::Deadline)
        } else {
            Ok(())
        }
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Stop> {
        let start = Instant::now();
        while start.elapsed() < duration {
            self.check()?;
            thread::sleep(TICK);
        }
        Ok(())
    }
}

pub struct Session<'a> {
    pub child: Child,
    pub limit: Limit<'a>,
    input: UnixStream,
    output: UnixStream,
    unread: Vec<u8>,
}

impl<'a> Session<'a> {
    /// Starts a debugger for the process `pid`, without attaching yet.
    pub fn start(debugger: &Debugger, pid: u32, limit: Limit<'a>) -> io::Result<Self> {
        // Sockets, because writing to a pipe whose reader has crashed raises SIGPIPE.
        let (input, its_input) = UnixStream::pair()?;
        let (output, its_output) = UnixStream::pair()?;
        output.set_read_timeout(Some(TICK))?;
        let mut command = Command::new(debugger.path());
        command.args(["-nx", "-q"]).args(SETTINGS.iter().flat_map(|setting| ["-iex", setting]));
        command.stdin(OwnedFd::from(its_input));
        command.stderr(OwnedFd::from(its_output.try_clone()?)).stdout(OwnedFd::from(its_output));
        for name in ["LD_PRELOAD", "DEBUGINFOD_URLS", "PYTHONHOME", "PYTHONPATH", "TMPDIR"] {
            command.env_remove(name);
        }
        // The debugger and the driver meet at FIFOs there.
        command.envs(variable_of(pid, "TMPDIR").map(|folder| ("TMPDIR", folder))).env("LC_ALL", "C");
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().contains("COREDUMP")) {
            command.env_remove(name);
        }
        sys::shield(&mut command);
        Ok(Self { child: command.spawn()?, limit, input, output, unread: Vec::new() })
    }

    /// Queues a command and ignores what becomes of it.
    pub fn tell(&mut self, command: &str) {
        // A line is far smaller than the socket's buffer, and at most a few are ever unread.
        let _ = send(&self.input, format!("{command}\n").as_bytes(), SendFlags::NOSIGNAL);
    }

    /// Everything that the command printed, errors included.
    pub fn ask(&mut self, command: &str) -> Result<String, Stop> {
        self.limit.check()?;
        self.tell(&format!("{command}\necho \\n{END}\\n"));
        let end = format!("\n{END}\n").into_bytes();
        let mut searched = 0;
        loop {
            if let Some(at) = self.unread[searched..].windows(end.len()).position(|window| window == end) {
                let reply = String::from_utf8_lossy(&self.unread[..searched + at]).into_owned();
                self.unread.drain(..searched + at + end.len());
                return Ok(reply);
            }
            searched = self.unread.len().saturating_sub(end.len());
            self.limit.check()?;
            if self.unread.len() > LONGEST_REPLY {
                return Err(Stop::Failed("cuda-gdb's reply has no end".to_owned()));
            }
            if !self.receive() {
                return Err(Stop::Ended(last_words(&String::from_utf8_lossy(&self.unread))));
            }
        }
    }

    /// The result of a command of the machine interface, or why there is none.
    pub fn query(&mut self, command: &str) -> Result<Result<Value, String>, Stop> {
        Ok(mi::result(&self.ask(&format!("interpreter-exec mi \"{command}\""))?))
    }

    /// Waits for at most one tick. Returns whether more may come.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 1 << 16];
        match self.output.read(&mut buffer) {
            Ok(0) => false,
            Ok(length) => {
                self.unread.extend(&buffer[..length]);
                true
            }
            // A child of the debugger may hold the socket open.
            Err(error) => {
                matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) && self.is_alive()
            }
        }
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends the debugger's input, and returns whether it exited in time.
    pub fn close(&mut self, grace: Duration) -> bool {
        let _ = self.input.shutdown(Shutdown::Write);
        let start = Instant::now();
        while self.is_alive() {
            if start.elapsed() >= grace {
                return false;
            }
            self.unread.clear();
            if !self.receive() {
                thread::sleep(TICK / 10);
            }
        }
        true
    }

    /// Lets the debugger finish in its own time.
    pub fn abandon(self) {
        let Self { mut child, .. } = self;
        let _ = thread::Builder::new().spawn(move || child.wait());
    }
}

/// The last line of some output, fit to be part of a sentence.
pub fn last_words(output: &str) -> String {
    let line = output.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default();
    line.trim_end_matches('.').chars().filter(|c| !c.is_control()).take(200).collect()
}
