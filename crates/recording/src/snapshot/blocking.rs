//! What a sleeping thread waits on, and the descriptors that tell who could wake it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// A thread slept on the same things in both stack samples.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Blocked {
    /// Any one of them wakes it. Only `poll`, `select` and `epoll` give several.
    pub on: Vec<Resource>,
    /// It wakes by itself after a time.
    pub has_timeout: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    /// A pipe or a FIFO: an empty one to read, or a full one to write.
    Pipe {
        inode: u64,
        direction: Direction,
    },
    /// One of the process's [`Socket`]s. To accept is to read.
    Socket {
        inode: u64,
        direction: Direction,
    },
    /// A child's exit; with `None`, any child's.
    Child(Option<u32>),
    /// `flock` or `fcntl`, with the processes that hold it.
    FileLock {
        path: String,
        holders: Vec<u32>,
    },
    /// A POSIX semaphore that processes share, as `multiprocessing`'s locks and conditions are.
    Semaphore {
        id: u64,
    },
    /// An object of Python's that another thread of the process must act on.
    Python {
        object: PythonObject,
        address: u64,
    },
    /// A condition, a semaphore or an eventfd of native code, which any thread of the process may signal.
    Wakeup,
    /// A file, or a device that is no terminal.
    File(String),
    Terminal,
    /// Only time: a sleep or a timer.
    Timer,
    /// Anything else, such as a signal or inotify.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Read,
    Write,
}

/// The outermost of the standard library's objects that the thread waits in: a queue, and not its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PythonObject {
    EmptyQueue,
    FullQueue,
    /// `Queue.join`.
    UnfinishedQueue,
    Future,
    /// A result of a `multiprocessing` pool.
    PoolResult,
    Event,
    Condition,
    Semaphore,
    Barrier,
}

/// What a process holds that another may wait on.
///
/// Only what bears on a wait of some sampled thread is listed, and a few TCP sockets on which another host may wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handles {
    /// The inodes of the pipes that it can read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<u64>,
    /// The inodes of the pipes that it can write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<Socket>,
    /// The shared semaphores that it has mapped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub semaphores: Vec<Semaphore>,
    /// Those of its pipes whose other end a process outside the job may hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub external_pipes: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Socket {
    pub inode: u64,
    pub peer: SocketPeer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SocketPeer {
    /// It listens, or takes datagrams from anyone.
    Anyone,
    /// A connected Unix socket, with the inode of its other end.
    Unix(u64),
    /// `accepted` if this host listens on its local port, so that the peer is a client.
    Tcp {
        local: SocketAddr,
        remote: SocketAddr,
        accepted: bool,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Semaphore {
    /// The same in every process of the host.
    pub id: u64,
    /// It is a `multiprocessing.Lock` or `RLock`.
    pub is_lock: bool,
    /// The thread of this process that holds that lock. It may have ended.
    pub holder: Option<u32>,
}
