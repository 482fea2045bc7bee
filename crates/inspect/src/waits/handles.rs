//! Gives each process the handles that bear on some thread's wait. The rest would only make snapshots large.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use gpuwhy_recording::snapshot::{
    Direction, Handles, HostProcess, Resource, RunState, Semaphore, Socket, SocketPeer,
};

use super::file_locks::FileLocks;
use super::{outside, sockets};
use crate::proc::{self, Descriptor};

/// TCP connections on which nobody here waits. A thread on another host may.
const MOST_SPARE_SOCKETS: usize = 64;

/// All that a process holds.
#[derive(Default)]
pub struct Held {
    /// `None` when they could not be read.
    pub descriptors: Option<Vec<Descriptor>>,
    pub semaphores: Vec<Semaphore>,
}

impl Held {
    fn descriptors(&self) -> &[Descriptor] {
        self.descriptors.as_deref().unwrap_or_default()
    }
}

/// `held` is in the order of `processes`.
pub fn add_handles(processes: &mut [HostProcess], held: &[Held]) {
    let job: HashSet<u32> = processes.iter().map(|process| process.pid).collect();
    let is_known = |(process, held): (&HostProcess, &Held)| {
        process.state == RunState::Ended
            || held.descriptors.as_ref().is_some_and(|all| all.len() < proc::MOST_DESCRIPTORS)
    };
    let all_known = processes.iter().zip(held).all(is_known);
    let outside = LazyCell::new(|| all_known.then(|| outside::pipes_and_sockets(&job)).flatten());
    let may_be_outside = |inode: u64| outside.as_ref().is_none_or(|inodes| inodes.contains(&inode));

    for (process, held) in processes.iter_mut().zip(held) {
        process.handles = held.descriptors.as_ref().map(|_| Handles::default());
    }
    add_pipes(processes, held, &job, &may_be_outside);
    add_sockets(processes, held, &may_be_outside);
    add_semaphores(processes, held, &job);
    add_lock_holders(processes, held);
}

fn awaited(process: &HostProcess) -> impl Iterator<Item = &Resource> {
    process.threads.iter().filter_map(|thread| thread.blocked.as_ref()).flat_map(|blocked| &blocked.on)
}

fn awaited_pipes(process: &HostProcess) -> impl Iterator<Item = (u64, Direction)> {
    awaited(process).filter_map(|resource| match *resource {
        Resource::Pipe { inode, direction } => Some((inode, direction)),
        _ => None,
    })
}

fn awaited_sockets(process: &HostProcess) -> impl Iterator<Item = u64> {
    awaited(process).filter_map(|resource| match *resource {
        Resource::Socket { inode, .. } => Some(inode),
        _ => None,
    })
}

fn add_pipes(
    processes: &mut [HostProcess],
    held: &[Held],
    job: &HashSet<u32>,
    may_be_outside: &dyn Fn(u64) -> bool,
) {
    let wanted: HashSet<u64> = processes.iter().flat_map(awaited_pipes).map(|(inode, _)| inode).collect();
    let (mut readable, mut writable, mut inherited) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut ends = Vec::new();
    for (process, held) in processes.iter().zip(held) {
        let (mut reads, mut writes) = (BTreeSet::new(), BTreeSet::new());
        for descriptor in held.descriptors() {
            let Some(inode) = descriptor.pipe().filter(|inode| wanted.contains(inode)) else { continue };
            reads.extend(descriptor.allows(Direction::Read).then_some(inode));
            writes.extend(descriptor.allows(Direction::Write).then_some(inode));
            if descriptor.is_another_users()
                || (descriptor.is_standard_stream() && !job.contains(&process.parent))
            {
                inherited.insert(inode);
            }
        }
        readable.extend(reads.iter().copied());
        writable.extend(writes.iter().copied());
        ends.push((reads, writes));
    }
    // Nobody sleeps on a pipe that has lost an end, so an end that is not in the job is outside it.
    let is_external = |inode: &u64| {
        !readable.contains(inode)
            || !writable.contains(inode)
            || inherited.contains(inode)
            || may_be_outside(*inode)
    };
    for (process, (mut reads, mut writes)) in processes.iter_mut().zip(ends) {
        // This adds named pipes, which cannot be told from files without asking their file system.
        for (inode, direction) in awaited_pipes(process) {
            (if direction == Direction::Read { &mut reads } else { &mut writes }).insert(inode);
        }
        if let Some(handles) = &mut process.handles {
            handles.external_pipes = reads.union(&writes).copied().filter(is_external).collect();
            (handles.reads, handles.writes) = (Vec::from_iter(reads), Vec::from_iter(writes));
        }
    }
}

fn add_sockets(processes: &mut [HostProcess], held: &[Held], may_be_outside: &dyn Fn(u64) -> bool) {
    let inodes: Vec<BTreeSet<u64>> =
        held.iter().map(|held| held.descriptors().iter().filter_map(Descriptor::socket).collect()).collect();
    let is_in_job = |inode: &u64| inodes.iter().any(|held| held.contains(inode));
    let holders = processes.iter().zip(&inodes).filter(|(_, inodes)| !inodes.is_empty());
    let internet = sockets::internet(holders.filter_map(|(process, _)| Some(process.threads.first()?.tid)));
    let by_addresses: HashMap<_, u64> = internet
        .iter()
        .filter_map(|(&inode, peer)| match *peer {
            SocketPeer::Tcp { local, remote, .. } => Some(((local, remote), inode)),
            _ => None,
        })
        .collect();

    let mut wanted = HashMap::new();
    let mut other_ends = HashMap::new();
    for inode in processes.iter().flat_map(awaited_sockets).collect::<HashSet<u64>>() {
        let peer =
            internet.get(&inode).cloned().or_else(|| sockets::unix(inode)).unwrap_or(SocketPeer::Unknown);
        let other_end = match peer {
            SocketPeer::Unix(other) => Some(other),
            SocketPeer::Tcp { local, remote, .. } => by_addresses.get(&(remote, local)).copied(),
            _ => None,
        };
        let other_end = other_end.filter(is_in_job);
        // Its holders in the job are then not the only ones who can answer.
        wanted.insert(inode, if other_end.is_some_and(may_be_outside) { SocketPeer::Unknown } else { peer });
        other_ends.extend(
            other_end.map(|other| (other, internet.get(&other).cloned().unwrap_or(SocketPeer::Unix(inode)))),
        );
    }

    for (process, mut inodes) in processes.iter_mut().zip(inodes) {
        inodes.extend(awaited_sockets(process));
        let mut spare = 0..MOST_SPARE_SOCKETS;
        let socket = |inode| {
            let spare = || internet.get(&inode).filter(|_| spare.next().is_some());
            Some(Socket {
                inode,
                peer: wanted.get(&inode).or(other_ends.get(&inode)).or_else(spare)?.clone(),
            })
        };
        if let Some(handles) = &mut process.handles {
            handles.sockets = inodes.into_iter().filter_map(socket).collect();
        }
    }
}

fn add_semaphores(processes: &mut [HostProcess], held: &[Held], job: &HashSet<u32>) {
    let id = |resource: &Resource| if let Resource::Semaphore { id } = *resource { Some(id) } else { None };
    let Some(waiter) = processes.iter().find(|process| awaited(process).any(|on| id(on).is_some())) else {
        return;
    };
    let outside = outside::semaphores(job, proc::live_thread(waiter.pid));
    let wanted: HashSet<u64> = processes.iter().flat_map(awaited).filter_map(id).collect();

    let (mut locks, mut claims) = (HashSet::new(), HashMap::<u64, usize>::new());
    for semaphore in held.iter().flat_map(|held| &held.semaphores) {
        locks.extend(semaphore.is_lock.then_some(semaphore.id));
        *claims.entry(semaphore.id).or_default() += usize::from(semaphore.holder.is_some());
    }
    // A fork copies the holder's record, and a release by another process leaves it behind.
    let agreed = |&Semaphore { id, holder, .. }| Semaphore {
        id,
        is_lock: locks.contains(&id),
        holder: holder.filter(|_| claims[&id] == 1),
    };
    for (process, held) in processes.iter_mut().zip(held) {
        if let Some(handles) = &mut process.handles {
            handles.semaphores =
                held.semaphores.iter().filter(|s| wanted.contains(&s.id)).map(agreed).collect();
        }
        for blocked in process.threads.iter_mut().filter_map(|thread| thread.blocked.as_mut()) {
            if blocked.on.iter().filter_map(id).any(|id| outside.contains(&id)) {
                blocked.on.push(Resource::Other);
            }
        }
    }
}

fn add_lock_holders(processes: &mut [HostProcess], held: &[Held]) {
    let locks = LazyCell::new(FileLocks::read);
    let job: Vec<_> =
        processes.iter().zip(held).map(|(process, held)| (process.pid, held.descriptors())).collect();
    for (process, &(pid, descriptors)) in processes.iter_mut().zip(&job) {
        let mut known = HashMap::new();
        let waits = process.threads.iter_mut().filter_map(|thread| thread.blocked.as_mut());
        for resource in waits.flat_map(|blocked| &mut blocked.on) {
            if let Resource::FileLock { path, holders } = resource
                && let Some(file) = descriptors.iter().find(|file| file.target == *path)
            {
                holders
                    .clone_from(known.entry(&file.target).or_insert_with(|| locks.holders(pid, file, &job)));
            }
        }
    }
}
