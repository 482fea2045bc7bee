//! Whole messages over a Unix socket, and the address at which a job's sampler is found.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Linux's default buffer takes no larger message.
const MOST_BYTES: usize = 208 << 10;

pub struct Channel(OwnedFd);

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl Channel {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(ours), theirs))
    }

    pub fn send(&self, message: &impl Serialize) {
        self.send_with(message, SendFlags::empty());
    }

    /// Never waits: a message for which there is no room is dropped.
    pub fn offer(&self, message: &impl Serialize) {
        self.send_with(message, SendFlags::DONTWAIT);
    }

    fn send_with(&self, message: &impl Serialize, flags: SendFlags) {
        if let Ok(bytes) = serde_json::to_vec(message) {
            let _ = retry_on_intr(|| net::send(&self.0, &bytes, flags | SendFlags::NOSIGNAL));
        }
    }

    /// Until the other end is closed.
    pub fn messages<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        let mut bytes = Vec::with_capacity(MOST_BYTES);
        let receive = move || {
            bytes.clear();
            match net::recv(&self.0, spare_capacity(&mut bytes), RecvFlags::empty()) {
                // A peer that closed with messages unread causes a reset, which comes before its last words.
                Err(rustix::io::Errno::INTR | rustix::io::Errno::CONNRESET) => Some(None),
                Err(_) | Ok((0, _)) => None,
                Ok(_) => Some(serde_json::from_slice(&bytes).ok()),
            }
        };
        std::iter::from_fn(receive).flatten()
    }

    /// Whether the other end is this user's.
    pub fn is_ours(&self) -> bool {
        net::sockopt::socket_peercred(&self.0).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
    }
}

/// An abstract name: the kernel gives it to one process at a time, and frees it however that one ends.
pub struct Address(SocketAddrUnix);

impl Address {
    /// Watchers with the same folder are one job.
    pub fn of_job(folder: &Path) -> io::Result<Self> {
        // Made first, so that every watcher resolves the same path.
        let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let folder = folder.canonicalize().or_else(|_| std::path::absolute(folder))?;
        // Containers may share a network and a path, but not the folder behind it.
        let identity = rustix::fs::stat(&folder).ok().map(|found| (found.st_dev, found.st_ino));
        let mut hasher = DefaultHasher::new();
        (folder, identity, crate::host_name(), env!("CARGO_PKG_VERSION")).hash(&mut hasher);
        let name = format!("gpuwhy-sampler-{}-{:016x}", rustix::process::geteuid().as_raw(), hasher.finish());
        Ok(Self(SocketAddrUnix::new_abstract_name(name.as_bytes())?))
    }

    fn socket() -> rustix::io::Result<OwnedFd> {
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
    }

    pub fn connect(&self) -> io::Result<Channel> {
        let socket = Self::socket()?;
        net::connect(&socket, &self.0)?;
        Ok(Channel(socket))
    }

    pub fn listen(&self) -> io::Result<OwnedFd> {
        let socket = Self::socket()?;
        net::bind(&socket, &self.0)?;
        net::listen(&socket, 4096)?;
        Ok(socket)
    }
}
