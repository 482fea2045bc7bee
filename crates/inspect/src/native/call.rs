//! Calls and return addresses, on either processor.

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    To(u64),
    /// Through a pointer that lies at this address.
    Through(u64),
    /// Through a register.
    Computed,
}

/// Arm signs return addresses in their upper bits.
pub fn unsigned(return_address: u64) -> u64 {
    if IS_ARM { return_address & ((1 << 48) - 1) } else { return_address }
}
