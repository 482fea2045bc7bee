//! Short messages of integers between two processes. A peer that is gone never raises SIGPIPE.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use super::{check, fd};

/// A longer message is cut to this length.
const MAX_WORDS: usize = 256;

#[derive(Debug)]
pub struct Channel(OwnedFd);

pub enum Received {
    Words(Vec<i32>),
    Nothing,
    Closed,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let mut fds = [0; 2];
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
        // SAFETY: the array has room for both descriptors, and nothing else owns them.
        unsafe {
            check(libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()))?;
            Ok((Self(OwnedFd::from_raw_fd(fds[0])), Self(OwnedFd::from_raw_fd(fds[1]))))
        }
    }

    /// Takes the channel off stdin and leaves /dev/null there, so that children do not inherit it.
    pub fn from_stdin() -> io::Result<Self> {
        let channel = Self(io::stdin().as_fd().try_clone_to_owned()?);
        if let Ok(null) = std::fs::File::open("/dev/null") {
            fd::make_stdin(null.as_fd());
        }
        Ok(channel)
    }

    /// Never waits. False if the peer is gone or has stopped reading.
    pub fn send(&self, words: &[i32]) -> bool {
        self.send_with(words, libc::MSG_DONTWAIT)
    }

    pub fn send_waiting(&self, words: &[i32]) -> bool {
        self.send_with(words, 0)
    }

    fn send_with(&self, words: &[i32], flags: i32) -> bool {
        let flags = flags | libc::MSG_NOSIGNAL;
        // SAFETY: the pointer and the size are those of `words`.
        unsafe { libc::send(self.0.as_raw_fd(), words.as_ptr().cast(), size_of_val(words), flags) > 0 }
    }

    /// The peer reads `Closed` after what was already sent.
    pub fn stop_sending(&self) {
        // SAFETY: takes no pointer.
        unsafe { libc::shutdown(self.0.as_raw_fd(), libc::SHUT_WR) };
    }

    pub fn try_receive(&self) -> Received {
        let mut words = [0i32; MAX_WORDS];
        loop {
            // SAFETY: the pointer and the size are those of `words`.
            let size = unsafe {
                libc::recv(
                    self.0.as_raw_fd(),
                    words.as_mut_ptr().cast(),
                    size_of_val(&words),
                    libc::MSG_DONTWAIT,
                )
            };
            return match check(size).map_err(|error| error.kind()) {
                Ok(size @ 1..) => Received::Words(words[..size as usize / size_of::<i32>()].to_vec()),
                // A peer that left messages unread is reported once, ahead of the last ones it sent.
                Err(ErrorKind::ConnectionReset | ErrorKind::Interrupted) => continue,
                Err(ErrorKind::WouldBlock) => Received::Nothing,
                _ => Received::Closed,
            };
        }
    }

    pub fn receive(&self, timeout: Duration) -> Received {
        let start = Instant::now();
        loop {
            match (self.try_receive(), timeout.saturating_sub(start.elapsed())) {
                (Received::Nothing, left) if !left.is_zero() => fd::wait_readable([self.as_fd()], Some(left)),
                (received, _) => return received,
            }
        }
    }

    pub fn receive_until(&self, deadline: Instant) -> Received {
        self.receive(deadline.saturating_duration_since(Instant::now()))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}
