//! The witness process.

use std::convert::Infallible;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::{ASLEEP, ECHO, SAW};
use crate::Job;
use crate::sys::channel::{Channel, Received};
use crate::sys::signal::{self, SignalFd};
use crate::sys::{fd, process};

const NAME: &CStr = c"signal-witness";
/// Holds the job's pid, in the witness's environment only.
const VARIABLE: &str = "GPUWHY_WITNESS_OF";
/// Only a parent is told that a process continues, so the witness has to poll.
const POLL_EVERY: Duration = Duration::from_millis(50);

/// Call this first in `main`. If this process is the launcher's helper, it never returns.
pub fn intercept() {
    if let Some(job) = env::var(VARIABLE).ok().and_then(|pid| pid.parse().ok()) {
        process::exit(Channel::from_stdin().map_or(1, |channel| serve(&channel, job)));
    }
}

/// Runs in the forked child.
pub(super) fn start(channel: &Channel, job: &Job, job_pid: i32, descriptors: &[RawFd]) -> i32 {
    process::set_name(NAME);
    let executable = File::open("/proc/self/exe");
    fd::close_all_but_stderr(descriptors);
    fd::close_stderr();
    fd::make_stdin(channel.as_fd());
    let _ = executable.and_then(|executable| exec(&executable, job, job_pid));
    // Without /proc the command line stays the launcher's, and no tool can search by it either.
    serve(channel, job_pid)
}

/// Takes on the job's command line, so that `pkill -f` finds both or neither. Going through the loader
/// keeps `pidof gpuwhy`, which compares executables, from finding the witness.
fn exec(executable: &File, job: &Job, job_pid: i32) -> io::Result<Infallible> {
    fd::set_inheritable(executable.as_raw_fd(), true);
    let path = format!("/proc/self/fd/{}", executable.as_raw_fd());
    Err(Command::new(process::loader().unwrap_or_else(|| path.clone().into()))
        .arg0(OsStr::from_bytes(NAME.to_bytes()))
        .arg(path)
        .arg(&job.program)
        .args(&job.args)
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"))
        .env(VARIABLE, job_pid.to_string())
        .exec())
}

fn serve(channel: &Channel, job: i32) -> i32 {
    process::set_name(NAME);
    let Ok(signals) = SignalFd::open() else { return 1 };
    let launcher = process::parent();
    let mut asleep = false;
    loop {
        fd::wait_readable([signals.as_fd(), channel.as_fd()], asleep.then_some(POLL_EVERY));
        let request = channel.try_receive();
        while let Some(signal) = signals.take() {
            if !signal.sent_by(launcher) {
                channel.send_waiting(&[SAW, signal.number]);
            }
        }
        match request {
            Received::Words(words) => match words[..] {
                [ASLEEP, flag] => asleep = flag != 0,
                [ECHO, _] => drop(channel.send_waiting(&words)),
                _ => {}
            },
            Received::Nothing if asleep && has_left_its_stop(job) => signal::send(launcher, libc::SIGCONT),
            Received::Nothing => {}
            Received::Closed => return 0,
        }
    }
}

fn has_left_its_stop(pid: i32) -> bool {
    Stat::from_file(format!("/proc/{pid}/stat")).is_ok_and(|stat| !matches!(stat.state, 'T' | 't'))
}
