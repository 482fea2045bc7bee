//! Starts a source in a process of its own, and passes on its reports.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{Report, Setup};
use crate::channel::Channel;

/// A plugin that reports more than this in a second is made to wait.
const MOST_REPORTS: u32 = 5000;

/// Gives the channel that takes its orders.
pub fn spawn(
    setup: Setup,
    pass_on: impl Fn(Report) + Send + 'static,
    ended: impl FnOnce(Option<ExitStatus>) + Send + 'static,
) -> io::Result<(Arc<Channel>, Pid)> {
    let (channel, theirs) = Channel::pair()?;
    // The name is for whoever reads a list of processes.
    let mut child = crate::ourselves("source").args(["--", &setup.name]).stdin(theirs).spawn()?;
    let (pid, channel) = (Pid::from_child(&child), Arc::new(channel));
    channel.offer(&setup);
    let reports = channel.clone();
    crate::spawn(&setup.name, move || {
        let (mut since, mut count) = (Instant::now(), 0);
        for report in reports.messages() {
            pass_on(report);
            count += 1;
            if count == MOST_REPORTS / 10 {
                std::thread::sleep(Duration::from_millis(100).saturating_sub(since.elapsed()));
                (since, count) = (Instant::now(), 0);
            }
        }
        // Whatever it has started goes with it. Its exit handlers run first.
        let _ = rustix::io::retry_on_intr(|| {
            waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        });
        let _ = kill_process_group(pid, Signal::KILL);
        ended(child.wait().ok());
    })?;
    Ok((channel, pid))
}
