//! Who can make a pipe, a socket, a child, a lock or a queue ready.

use std::net::SocketAddr;

use foldhash::{HashMap, HashSet};
use gpuwhy_recording::snapshot::{Direction, Process, Resource, Semaphore, SocketPeer};

use super::node::{Edges, Node};
use super::solver::Outlook;
use crate::hints::HintRole;
use crate::job::{Job, ThreadRef, has_ended, thread_of, threads_of};

/// Something that processes hold. All but an address on the network mean something only on one host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle<'a> {
    Pipe(&'a str, u64, Direction),
    Socket(&'a str, u64),
    Tcp(Option<&'a str>, SocketAddr, SocketAddr),
    Semaphore(&'a str, u64),
}

pub struct Holders<'a> {
    /// With the inode of a socket.
    of: HashMap<Handle<'a>, Vec<(&'a Process, u64)>>,
    /// The hosts on which a process's descriptors could not be read, so that it may hold anything.
    unread: HashSet<&'a str>,
}

fn tcp(host: &str, local: SocketAddr, remote: SocketAddr) -> Handle<'_> {
    Handle::Tcp((local.ip() == remote.ip() || local.ip().is_loopback()).then_some(host), local, remote)
}

impl<'a> Holders<'a> {
    pub fn new(job: &Job<'a>) -> Self {
        let mut holders = Self { of: HashMap::default(), unread: HashSet::default() };
        for process in job.live() {
            let host = job.host_of(process);
            let Some(handles) = &process.host.handles else {
                holders.unread.insert(host);
                continue;
            };
            let mut add = |handle, inode| holders.of.entry(handle).or_default().push((process, inode));
            handles.reads.iter().for_each(|inode| add(Handle::Pipe(host, *inode, Direction::Read), 0));
            handles.writes.iter().for_each(|inode| add(Handle::Pipe(host, *inode, Direction::Write), 0));
            handles.semaphores.iter().for_each(|semaphore| add(Handle::Semaphore(host, semaphore.id), 0));
            for socket in &handles.sockets {
                match socket.peer {
                    SocketPeer::Unix(_) => add(Handle::Socket(host, socket.inode), socket.inode),
                    SocketPeer::Tcp { local, remote, .. } => add(tcp(host, local, remote), socket.inode),
                    SocketPeer::Anyone | SocketPeer::Unknown => {}
                }
            }
        }
        holders
    }

    fn of(&self, handle: Handle<'a>) -> impl Iterator<Item = (&'a Process, u64)> + Clone {
        self.of.get(&handle).into_iter().flatten().copied()
    }

    pub fn edges(&self, job: &Job<'a>, one: ThreadRef<'a>, resource: &Resource) -> Edges {
        let (process, host) = (one.process, job.host_of(one.process));
        let acts = |other: &Process| Node::Process(job.id(other));
        let main = |other: &Process| Node::Thread((job.id(other), other.host.pid));
        let unseen = self.unread.contains(host).then_some(Node::Timer);

        match *resource {
            Resource::Pipe { inode, direction } => {
                let is_external =
                    process.host.handles.as_ref().is_some_and(|it| it.external_pipes.contains(&inode));
                let (other_end, outside) = match direction {
                    Direction::Read => (Direction::Write, Outlook::Idle),
                    Direction::Write => (Direction::Read, Outlook::Outside),
                };
                if is_external {
                    return Edges::Root(outside);
                }
                let holders = self.of(Handle::Pipe(host, inode, other_end)).map(|(holder, _)| acts(holder));
                Edges::any_or(holders.chain(unseen).collect(), Outlook::Polling)
            }
            Resource::Socket { inode, direction } => {
                // An event loop, or a library's thread for its connections, reads whatever may come.
                let is_loop = one.thread.blocked.as_ref().is_some_and(|blocked| blocked.on.len() > 1);
                let is_idle = direction == Direction::Read && (is_loop || job.has_role(one, HintRole::Idle));
                let outside = if is_idle { Outlook::Idle } else { Outlook::Outside };
                let (other_end, outside) = match process.host.peer_of(inode) {
                    Some(SocketPeer::Anyone) => return Edges::Root(Outlook::Idle),
                    Some(SocketPeer::Unknown) | None => return Edges::Root(Outlook::Polling),
                    Some(&SocketPeer::Unix(peer)) => (Handle::Socket(host, peer), outside),
                    Some(&SocketPeer::Tcp { local, remote, accepted }) => {
                        let is_request = accepted && direction == Direction::Read;
                        (tcp(host, remote, local), if is_request { Outlook::Idle } else { outside })
                    }
                };
                // A library's own thread may serve the other end.
                let serving = |(holder, inode): (&'a Process, u64)| {
                    let servers = threads_of(holder).filter(move |other| sleeps_on(*other, inode));
                    servers.map(|server| Node::Thread(job.thread_id(server))).chain([acts(holder)])
                };
                let holders: Vec<Node> = self.of(other_end).flat_map(serving).collect();
                let has_timeout = one.thread.blocked.as_ref().is_some_and(|blocked| blocked.has_timeout);
                match holders.is_empty() {
                    true => Edges::Root(outside),
                    false => Edges::Any(
                        holders.into_iter().chain(unseen.or(has_timeout.then_some(Node::Timer))).collect(),
                    ),
                }
            }
            Resource::Child(pid) => {
                let is_awaited =
                    |child: &&Process| !has_ended(child) && pid.is_none_or(|pid| pid == child.host.pid);
                Edges::any_or(job.children(process).filter(is_awaited).map(main).collect(), Outlook::Polling)
            }
            Resource::FileLock { ref holders, .. } => {
                let holders: Option<Vec<_>> =
                    holders.iter().map(|pid| job.neighbour(process, *pid)).collect();
                let holders = holders.into_iter().flatten();
                Edges::any_or(holders.map(acts).collect(), Outlook::Outside)
            }
            Resource::Semaphore { id } => {
                let sharers = self.of(Handle::Semaphore(host, id)).map(|(sharer, _)| sharer);
                let holder = |sharer: &'a Process| Some((sharer, semaphore_of(sharer, id)?.holder?));
                match sharers.clone().find_map(holder).map(|(sharer, tid)| thread_of(sharer, tid)) {
                    // Another process may release a lock, so taking one twice can be a way to wait.
                    Some(Some(holder)) if !std::ptr::eq(holder.thread, one.thread) => {
                        Edges::All(vec![Node::Thread(job.thread_id(holder))])
                    }
                    // Any process of the host may open a semaphore that is not Python's.
                    _ if !one.is_python() => Edges::Root(Outlook::Polling),
                    _ => Edges::any_or(
                        sharers.map(|it| Node::Python(job.id(it))).chain(unseen).collect(),
                        Outlook::Polling,
                    ),
                }
            }
            Resource::Python { .. } => Edges::All(vec![Node::Python(job.id(process))]),
            Resource::Wakeup => {
                // Code of the job's own may be waiting for a library's thread. A library's pool waits for tasks.
                let is_the_jobs = one.is_main() || one.is_python() || job.marks(one).own.is_some();
                let has_helpers =
                    is_the_jobs && threads_of(process).any(|other| job.marks(other).is_background);
                Edges::Any([acts(process)].into_iter().chain(has_helpers.then_some(Node::Timer)).collect())
            }
            Resource::Terminal => Edges::Root(Outlook::Idle),
            Resource::File(_) | Resource::Timer | Resource::Other => Edges::Root(Outlook::Polling),
        }
    }
}

fn semaphore_of(process: &Process, id: u64) -> Option<&Semaphore> {
    process.host.handles.as_ref()?.semaphores.iter().find(|semaphore| semaphore.id == id)
}

fn sleeps_on(one: ThreadRef, socket: u64) -> bool {
    let mut resources = one.thread.blocked.iter().flat_map(|blocked| &blocked.on);
    resources.any(|resource| matches!(resource, Resource::Socket { inode, .. } if *inode == socket))
}
