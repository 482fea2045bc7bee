//! What is at the other end of a socket.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::net::SocketAddr;

use gpuwhy_recording::snapshot::SocketPeer;
use procfs_core::net::{TcpNetEntries, TcpState, UdpNetEntries};
use procfs_core::{ExplicitSystemInfo, FromBufReadSI};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::proc;

/// About 50,000 sockets.
const MOST_TABLE_BYTES: u64 = 8 << 20;

/// The TCP and UDP sockets in the network namespaces of these threads, by inode.
pub fn internet(tids: impl Iterator<Item = u32>) -> HashMap<u64, SocketPeer> {
    let (mut peers, mut namespaces) = (HashMap::new(), HashSet::new());
    for tid in tids.filter(|tid| namespaces.insert(proc::link(format!("/proc/{tid}/ns/net")))) {
        let tables = ["tcp", "tcp6"].into_iter().filter_map(|name| table::<TcpNetEntries>(tid, name));
        let (listening, connected): (Vec<_>, Vec<_>) =
            tables.flat_map(|table| table.0).partition(|socket| socket.state == TcpState::Listen);
        let ports: HashSet<u16> = listening.iter().map(|socket| socket.local_address.port()).collect();
        peers.extend(listening.iter().map(|socket| (socket.inode, SocketPeer::Anyone)));
        peers.extend(connected.iter().map(|socket| {
            let (local, remote) = (unmapped(socket.local_address), unmapped(socket.remote_address));
            (socket.inode, SocketPeer::Tcp { local, remote, accepted: ports.contains(&local.port()) })
        }));
        let tables = ["udp", "udp6"].into_iter().filter_map(|name| table::<UdpNetEntries>(tid, name));
        peers.extend(tables.flat_map(|table| table.0).map(|socket| (socket.inode, SocketPeer::Anyone)));
    }
    peers
}

fn table<T: FromBufReadSI>(tid: u32, name: &str) -> Option<T> {
    let mut text = Vec::new();
    File::open(format!("/proc/{tid}/net/{name}")).ok()?.take(MOST_TABLE_BYTES).read_to_end(&mut text).ok()?;
    text.truncate(text.iter().rposition(|&byte| byte == b'\n')?);
    // These tables depend on the byte order alone.
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 0,
        page_size: 0,
        is_little_endian: cfg!(target_endian = "little"),
    };
    T::from_buf_read(BufReader::new(&text[..]), &system).ok()
}

/// A socket that serves both families shows an IPv4 peer as `::ffff:a.b.c.d`.
fn unmapped(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Asks the kernel as sock_diag(7) describes. `None` unless it is a Unix socket in our network namespace.
pub fn unix(inode: u64) -> Option<SocketPeer> {
    const SOCK_DIAG_BY_FAMILY: u32 = 20;
    const UDIAG_SHOW_PEER: u32 = 4;
    const UNIX_DIAG_PEER: u32 = 2;
    const LISTENING: u8 = 10;
    const ANY: u32 = u32::MAX;
    let header = [40, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let request = [libc::AF_UNIX as u32, ANY, inode.try_into().ok()?, UDIAG_SHOW_PEER, ANY, ANY];
    let message: Vec<u8> = header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect();

    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    rustix::net::send(&kernel, &message, SendFlags::empty()).ok()?;
    let mut reply = [0; 128];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;

    let word = |index: usize| u32::from_le_bytes(reply.as_chunks().0[index]);
    let [_family, kind, state, _] = word(4).to_le_bytes();
    // The peer is the first attribute. It is 0 until the connection has been accepted.
    let peer = (word(8) >> 16 == UNIX_DIAG_PEER).then(|| word(9));
    (word(1) & 0xffff == SOCK_DIAG_BY_FAMILY).then_some(match peer {
        Some(peer @ 1..) => SocketPeer::Unix(peer.into()),
        None if state == LISTENING || i32::from(kind) == libc::SOCK_DGRAM => SocketPeer::Anyone,
        _ => SocketPeer::Unknown,
    })
}
