//! Starts a source on a thread or in a process, and passes its reports on to the main loop.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::Message;
use crate::channel::Channel;
use crate::source::{Context, Order, Setup, keep};

/// A plugin that reports more than this in a second is made to wait.
const MOST_REPORTS: u32 = 5000;

pub enum Runner {
    Thread(Sender<Order>),
    Process(Arc<Channel>, Pid),
}

pub fn start_thread(at: usize, setup: Setup, sender: SyncSender<Message>) -> io::Result<Runner> {
    let ((orders, theirs), reports) = (mpsc::channel(), sender.clone());
    crate::spawn(&setup.name.clone(), move || {
        let context = Context::new(setup, move |report| _ = reports.send(Message::Report(at, report)));
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| keep(&context, &theirs)));
        let _ = sender.send(Message::Ended(at, None));
    })?;
    Ok(Runner::Thread(orders))
}

pub fn start_process(at: usize, setup: Setup, sender: SyncSender<Message>) -> io::Result<Runner> {
    let (channel, theirs) = Channel::pair()?;
    // The name is for whoever reads a list of processes.
    let mut child = crate::ourselves("source").args(["--", &setup.name]).stdin(theirs).spawn()?;
    let (pid, channel) = (Pid::from_child(&child), Arc::new(channel));
    channel.offer(&setup);
    let reports = channel.clone();
    crate::spawn(&setup.name, move || {
        let (mut since, mut count) = (Instant::now(), 0);
        for report in reports.messages() {
            let _ = sender.send(Message::Report(at, report));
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
        let _ = sender.send(Message::Ended(at, child.wait().ok()));
    })?;
    Ok(Runner::Process(channel, pid))
}
