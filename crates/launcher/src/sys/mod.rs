//! The system calls that the launcher needs, behind safe functions.

pub mod channel;
pub mod fd;
pub mod inherited;
pub mod process;
pub mod signal;

use std::io;

fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
