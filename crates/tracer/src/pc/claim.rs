//! One sampler for each GPU.
//!
//! CUPTI lets a second process enable sampling, and then fails for good in one of the two, activity records
//! included. So gpuwhy's processes agree among themselves, through a name that the kernel frees when its holder ends.

use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub struct Claim {
    _name: Option<UnixDatagram>,
}

/// `None` if another has the GPU. Where that cannot be found out, it is taken to be free.
pub fn claim(uuid: Option<[u8; 16]>) -> Option<Claim> {
    let bind = |uuid| {
        let name = format!("gpuwhy-pc-{:032x}", u128::from_be_bytes(uuid));
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        // Nobody can send anything to it.
        socket.shutdown(Shutdown::Both).ok();
        std::io::Result::Ok(socket)
    };
    match uuid.map(bind) {
        Some(Err(error)) if error.kind() == ErrorKind::AddrInUse => None,
        bound => Some(Claim { _name: bound.and_then(Result::ok) }),
    }
}
