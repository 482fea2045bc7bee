//! Finds the watcher, and hands it the shared memory.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use gpuwhy_ring::{SOCKET_PREFIX, WATCHER_VARIABLE};

use crate::arch::{read_link, syscall};
use crate::sys::{self, Descriptor};

const MAX_NAME: usize = 64;

/// The variable's value, copied at the first use because jobs clear and overwrite their environment.
fn name() -> ([u8; MAX_NAME], usize) {
    static NAME: [AtomicU8; MAX_NAME] = [const { AtomicU8::new(0) }; MAX_NAME];
    static LENGTH: AtomicUsize = AtomicUsize::new(0);
    if LENGTH.load(Acquire) == 0 {
        sys::with_variable(WATCHER_VARIABLE, |value| {
            let value = value.unwrap_or_default();
            NAME.iter().zip(value).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
            LENGTH.fetch_max(value.len().min(MAX_NAME), Release);
        });
    }
    let length = LENGTH.load(Acquire);
    (core::array::from_fn(|at| NAME[at].load(Relaxed)), length)
}

pub fn is_named() -> bool {
    name().1 != 0
}

/// `None` in another PID namespace, where its number is nobody's or a stranger's.
pub fn pid() -> Option<u32> {
    let (name, mut link) = (name().0, [0; 32]);
    let after = |text: &[u8], mark| sys::number(text.split(|byte| *byte == mark).nth(1)?);
    let pid = sys::number(&name)?;
    let own = read_link(c"/proc/self/ns/pid", &mut link).ok().and_then(|_| after(&link, b'['));
    own.zip(after(&name, b'@')).is_none_or(|(own, its)| own == its).then_some(pid)
}

/// Never blocks, even if the watcher is stopped.
pub struct Connection(Descriptor);

pub fn connect() -> Result<Connection, u8> {
    const EACCES: u8 = 13;
    const AF_UNIX: u8 = 1;
    const STREAM_NONBLOCK_CLOEXEC: usize = 1 | 0o4000 | 0o200_0000;
    let (name, length) = name();
    let nonce =
        name.iter().position(|byte| *byte == b':').and_then(|at| name.get(at + 1..length)).ok_or(EACCES)?;
    let mut address = [0; 110];
    let parts = [AF_UNIX, 0, 0].iter().chain(SOCKET_PREFIX.as_bytes()).chain(nonce);
    address.iter_mut().zip(parts).for_each(|(to, from)| *to = *from);
    let size = 3 + SOCKET_PREFIX.len() + nonce.len();
    // SAFETY: `address` is a `sockaddr_un` of at least `size` bytes.
    unsafe {
        let socket = Descriptor(syscall(sys::SYS_SOCKET, [AF_UNIX.into(), STREAM_NONBLOCK_CLOEXEC])?);
        syscall(sys::SYS_CONNECT, [socket.0, address.as_ptr() as usize, size])?;
        is_trusted(&socket).then_some(Connection(socket)).ok_or(EACCES)
    }
}

/// Once the watcher has gone, any user can take its address.
fn is_trusted(socket: &Descriptor) -> bool {
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    let (mut peer, mut size) = ([0u32; 3], 12u32);
    // SAFETY: `peer` is a `ucred`. Where the kernel does not tell, it stays root's.
    unsafe {
        let arguments = [socket.0, SOL_SOCKET, SO_PEERCRED, &raw mut peer as usize, &raw mut size as usize];
        let _ = syscall(sys::SYS_GETSOCKOPT, arguments);
        peer[1] == 0 || syscall(sys::SYS_GETEUID, []) == Ok(peer[1] as usize)
    }
}

impl Connection {
    pub fn send(&self, status: u8, memory: Option<&Descriptor>) -> Result<usize, u8> {
        const MSG_NOSIGNAL: usize = 0x4000;
        const SOL_SOCKET_SCM_RIGHTS: usize = 1 | 1 << 32;
        let iovec = [&raw const status as usize, 1];
        let cmsghdr = [20, SOL_SOCKET_SCM_RIGHTS, memory.map_or(0, |memory| memory.0)];
        let control_size = if memory.is_some() { size_of_val(&cmsghdr) } else { 0 };
        let msghdr = [0, 0, iovec.as_ptr() as usize, 1, cmsghdr.as_ptr() as usize, control_size, 0];
        // SAFETY: the arrays have the layouts that they are named after.
        unsafe { syscall(sys::SYS_SENDMSG, [self.0.0, msghdr.as_ptr() as usize, MSG_NOSIGNAL]) }
    }
}
