//! From a system call's arguments to the things that it waits on.

use std::collections::HashMap;

use gpuwhy_recording::snapshot::{Blocked, Direction, Resource};

use crate::memory::Memory;
use crate::proc::{self, Descriptor, Futex, InKernel, Mapping, ThreadIds};

/// Of a larger set only a few are kept, and [`Resource::Other`] stands for the rest.
const MOST_POLLED: usize = 256;
const KEPT_OF_MORE: usize = 16;
const READABLE: u32 = (libc::POLLIN | libc::POLLPRI | libc::POLLRDNORM | libc::POLLRDHUP) as u32;
const WRITABLE: u32 = (libc::POLLOUT | libc::POLLWRNORM) as u32;

/// Reads the calls of one process's threads.
pub struct Calls<'a> {
    pid: u32,
    /// A thread that has not ended.
    reader: u32,
    memory: &'a Memory,
    mappings: &'a [Mapping],
    ids: &'a ThreadIds,
    /// A server's threads all wait on one `epoll`.
    epolls: HashMap<u32, Vec<Resource>>,
}

impl<'a> Calls<'a> {
    pub fn new(
        pid: u32,
        reader: u32,
        memory: &'a Memory,
        mappings: &'a [Mapping],
        ids: &'a ThreadIds,
    ) -> Self {
        Self { pid, reader, memory, mappings, ids, epolls: HashMap::new() }
    }

    pub fn blocked(&mut self, thread: &InKernel) -> Option<Blocked> {
        use Direction::{Read, Write};
        if let Some(futex) = thread.futex() {
            return Some(Blocked { on: vec![self.futex(futex)], has_timeout: futex.timed });
        }
        let (_, [a, b, c, d, e, _]) = thread.call?;
        let one = |number: u64, direction| vec![self.resource(number as u32, direction)];
        let (on, has_timeout) = match thread.name().unwrap_or_default() {
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg" | "accept"
            | "accept4" => (one(a, Read), false),
            "recvmmsg" => (one(a, Read), e != 0),
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg" | "sendmmsg"
            | "connect" => (one(a, Write), false),
            "splice" => ([one(a, Read), one(c, Write)].concat(), false),
            "tee" => ([one(a, Read), one(b, Write)].concat(), false),
            "sendfile" => (one(a, Write), false),
            "poll" => (self.poll(a, b), c as i32 >= 0),
            "ppoll" => (self.poll(a, b), c != 0),
            "select" | "pselect6" => (self.select(a as u32, [b, c, d]), e != 0),
            "epoll_wait" | "epoll_pwait" => (self.epoll(a as u32), d as i32 >= 0),
            "epoll_pwait2" => (self.epoll(a as u32), d != 0),
            "wait4" => (vec![self.child(a as i32)], false),
            "waitid" => match a as u32 {
                libc::P_PID => (vec![self.child(b as i32)], false),
                libc::P_PIDFD => (one(b, Read), false),
                _ => (vec![Resource::Child(None)], false),
            },
            "flock" => (vec![self.file_lock(a as u32)], false),
            "fcntl" if matches!(b as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {
                (vec![self.file_lock(a as u32)], false)
            }
            "nanosleep" | "clock_nanosleep" => (vec![Resource::Timer], true),
            // A call that was resumed after a stop has lost its number, and most such calls are timed.
            "restart_syscall" => (vec![Resource::Other], true),
            "rt_sigtimedwait" => (vec![Resource::Other], c != 0),
            _ if thread.is_on_a_descriptor() => match self.resource(a as u32, Read) {
                file @ (Resource::File(_) | Resource::Terminal) => (vec![file], false),
                _ => (vec![Resource::Other], false),
            },
            _ => (vec![Resource::Other], false),
        };
        let nothing = if has_timeout { Resource::Timer } else { Resource::Other };
        Some(Blocked { on: if on.is_empty() { vec![nothing] } else { on }, has_timeout })
    }

    fn futex(&self, futex: Futex) -> Resource {
        if futex.private {
            return Resource::Wakeup;
        }
        match Mapping::containing(self.mappings, futex.address) {
            Some(mapping) if !mapping.shared => Resource::Wakeup,
            mapping => {
                mapping.and_then(Mapping::semaphore).map_or(Resource::Other, |id| Resource::Semaphore { id })
            }
        }
    }

    fn resource(&self, number: u32, direction: Direction) -> Resource {
        let Some(descriptor) = Descriptor::read(self.reader, number) else { return Resource::Other };
        if let Some(inode) = descriptor.socket() {
            return Resource::Socket { inode, direction };
        }
        let is_terminal = |path: &str| {
            ["/dev/pts/", "/dev/tty", "/dev/ptmx", "/dev/console"].iter().any(|p| path.starts_with(p))
        };
        match descriptor.target.as_str() {
            "anon_inode:[eventfd]" => Resource::Wakeup,
            "anon_inode:[timerfd]" => Resource::Timer,
            "anon_inode:[pidfd]" => {
                let pid = proc::field(&descriptor.info(), "Pid").and_then(|pid| pid.parse().ok());
                pid.filter(|&pid| pid != 0).map_or(Resource::Other, |pid| Resource::Child(Some(pid)))
            }
            path if is_terminal(path) => Resource::Terminal,
            path => match descriptor.pipe().or_else(|| descriptor.fifo()) {
                // Polling the other end only asks whether the pipe has been closed.
                Some(inode) if descriptor.allows(direction) => Resource::Pipe { inode, direction },
                None if path.starts_with('/') => Resource::File(descriptor.target),
                _ => Resource::Other,
            },
        }
    }

    /// Takes each descriptor with its `poll` events.
    fn any_of(&self, mut polled: Vec<(u32, u32)>) -> Vec<Resource> {
        let mut on = Vec::new();
        if polled.len() > MOST_POLLED {
            polled.truncate(KEPT_OF_MORE);
            on.push(Resource::Other);
        }
        for (number, events) in polled {
            let wanted = |mask, direction| (events & mask != 0).then(|| self.resource(number, direction));
            let (read, write) = (wanted(READABLE, Direction::Read), wanted(WRITABLE, Direction::Write));
            let hangup = (read.is_none() && write.is_none()).then_some(Resource::Other);
            for resource in [read, write, hangup].into_iter().flatten() {
                if !on.contains(&resource) {
                    on.push(resource);
                }
            }
        }
        on
    }

    fn poll(&self, array: u64, count: u64) -> Vec<Resource> {
        let count = count as u32 as usize;
        // Callers keep slots for connections to come, with a negative descriptor.
        let entries = self.memory.words(array, count.min(proc::MOST_DESCRIPTORS));
        let is_whole = entries.len() == count;
        let used = entries.into_iter().filter(|&entry| entry as i32 >= 0);
        let mut on = self.any_of(used.map(|entry| (entry as u32, u32::from((entry >> 32) as u16))).collect());
        on.extend((!is_whole).then_some(Resource::Other));
        on
    }

    fn select(&self, count: u32, sets: [u64; 3]) -> Vec<Resource> {
        if count as usize > proc::MOST_DESCRIPTORS {
            return vec![Resource::Other];
        }
        let mut polled = Vec::new();
        for (set, events) in sets.into_iter().zip([READABLE, WRITABLE, 0]).filter(|&(set, _)| set != 0) {
            let words = self.memory.words(set, count.div_ceil(64) as usize);
            let is_set = |n: &u32| words.get(*n as usize / 64).is_some_and(|word| word >> (n % 64) & 1 != 0);
            for number in (0..count).filter(is_set) {
                if events != 0 || polled.iter().all(|&(other, _)| other != number) {
                    polled.push((number, events));
                }
            }
        }
        self.any_of(polled)
    }

    fn epoll(&mut self, number: u32) -> Vec<Resource> {
        if let Some(known) = self.epolls.get(&number) {
            return known.clone();
        }
        let info = Descriptor::read(self.reader, number).map(|epoll| epoll.info()).unwrap_or_default();
        let entry = |line: &str| {
            let mut words = line.strip_prefix("tfd:")?.split_ascii_whitespace();
            let (number, events) =
                (words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()?);
            let inode = words.find_map(|word| u64::from_str_radix(word.strip_prefix("ino:")?, 16).ok());
            // An entry outlives its descriptor while a duplicate is open, and the number may have been reused.
            let now = Descriptor::read(self.reader, number).and_then(|now| now.pipe().or(now.socket()));
            let is_stale = inode.zip(now).is_some_and(|(inode, now)| inode != now);
            Some((number, if is_stale { 0 } else { events }))
        };
        let mut polled: Vec<_> = info.lines().filter_map(entry).take(MOST_POLLED + 1).collect();
        polled.sort_unstable();
        // Only another thread can give an empty set something to wait on.
        let on = if polled.is_empty() { vec![Resource::Wakeup] } else { self.any_of(polled) };
        self.epolls.entry(number).or_insert(on).clone()
    }

    /// Zero and negative numbers stand for groups of children.
    fn child(&self, inner: i32) -> Resource {
        let inner = u32::try_from(inner).ok().filter(|&inner| inner != 0);
        Resource::Child(inner.and_then(|inner| self.ids.child(self.pid, inner)))
    }

    /// The holders are added once every process has been sampled.
    fn file_lock(&self, number: u32) -> Resource {
        let lock = |file: Descriptor| Resource::FileLock { path: file.target, holders: Vec::new() };
        Descriptor::read(self.reader, number).map_or(Resource::Other, lock)
    }
}
