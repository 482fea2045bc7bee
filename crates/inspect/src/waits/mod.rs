//! What sleeping threads wait on, and which processes could wake them.

mod calls;
mod file_locks;
mod handles;
mod outside;
mod sockets;

pub use calls::Calls;
pub use handles::{Held, add_handles};
