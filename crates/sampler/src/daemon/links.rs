//! The sampler's end of its links.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};

use super::Message;
use crate::channel::Channel;
use crate::wire::Reply;

const TIME_TO_REFRESH: Duration = Duration::from_millis(700);

pub fn accept(listener: Arc<OwnedFd>, sender: SyncSender<Message>) -> io::Result<()> {
    crate::spawn("accept", move || {
        for id in 0.. {
            let channel = match accept_with(&*listener, SocketFlags::CLOEXEC).map(Channel::from) {
                Ok(channel) if channel.is_ours() => Arc::new(channel),
                Ok(_) => continue,
                // It has been shut down, or never was a socket.
                Err(Errno::INVAL | Errno::NOTSOCK) => return,
                Err(_) => {
                    std::thread::sleep(Duration::from_millis(100));
                    continue;
                }
            };
            let sender = sender.clone();
            let _ = crate::spawn("link", move || {
                let _ = sender.send(Message::Connected(id, channel.clone()));
                channel.messages().for_each(|request| _ = sender.send(Message::Request(id, request)));
                let _ = sender.send(Message::Disconnected(id));
            });
        }
    })
}

enum Stage {
    Connected,
    Joined,
    /// It waits for the refresh with this number, or with 0 for none, until this time.
    Leaving(u64, Instant),
    /// It was the last, and waits for the sampler's end.
    Left,
}

#[derive(Default)]
pub struct Links {
    all: BTreeMap<u64, (Arc<Channel>, Stage)>,
    refreshes: u64,
}

impl Links {
    pub fn add(&mut self, id: u64, channel: Arc<Channel>) {
        self.all.insert(id, (channel, Stage::Connected));
    }

    pub fn welcome(&mut self, id: u64) {
        self.all.entry(id).and_modify(|(_, stage)| *stage = Stage::Joined);
    }

    pub fn remove(&mut self, id: u64) -> Option<()> {
        self.all.remove(&id).map(drop)
    }

    pub fn channel(&self, id: u64) -> Option<Arc<Channel>> {
        self.all.get(&id).map(|(channel, _)| channel.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether any link still needs the sampler.
    pub fn holds(&self) -> bool {
        self.all.values().any(|(_, stage)| !matches!(stage, Stage::Left))
    }

    /// Gives the number of the refresh that the link asks for.
    pub fn begin_leaving(&mut self, id: u64, refresh: bool) -> Option<u64> {
        self.refreshes += 1;
        let number = refresh.then_some(self.refreshes);
        self.all.get_mut(&id)?.1 = Stage::Leaving(number.unwrap_or(0), Instant::now() + TIME_TO_REFRESH);
        number
    }

    pub fn next_leaver(&self, refreshed: u64) -> Option<u64> {
        let is_due = |stage: &Stage| matches!(stage, Stage::Leaving(number, until) if *number <= refreshed || Instant::now() >= *until);
        self.all.iter().find(|(_, (_, stage))| is_due(stage)).map(|(id, _)| *id)
    }

    pub fn see_off(&mut self, id: u64, status: &Reply) {
        let Some((channel, _)) = self.all.remove(&id) else { return };
        channel.offer(status);
        channel.offer(&Reply::Fresh);
        if self.holds() {
            channel.offer(&Reply::Bye);
        } else {
            self.all.insert(id, (channel, Stage::Left));
        }
    }

    pub fn broadcast(&self, reply: &Reply) {
        let joined = self.all.values().filter(|(_, stage)| !matches!(stage, Stage::Connected));
        joined.for_each(|(channel, _)| channel.offer(reply));
    }

    /// Through the oldest link, so that it is said once for the node.
    pub fn say(&self, line: String) {
        if let Some((channel, _)) = self.all.values().next() {
            channel.offer(&Reply::Say(line));
        }
    }
}
