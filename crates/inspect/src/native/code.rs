//! The little that unwinding needs to know about machine code. Both processors' modules are compiled everywhere,
//! so that either machine tests their decoding.

use super::call::{Call, IS_ARM};
use super::{arm, x86};
use crate::memory::Memory;

impl Call {
    pub fn before(memory: &Memory, return_address: u64) -> Option<Self> {
        let bytes = memory.array(return_address.checked_sub(8)?, 0)?;
        if IS_ARM { arm::call(bytes, return_address) } else { x86::call(bytes, return_address) }
    }

    /// Where it goes, past a linker's stub.
    pub fn target(self, memory: &Memory) -> Option<u64> {
        let stub_slot = if IS_ARM { arm::stub_slot } else { x86::stub_slot };
        match self {
            Self::To(target) => stub_slot(memory, target).map_or(Some(target), |slot| memory.u64(slot, 0)),
            Self::Through(slot) => memory.u64(slot, 0),
            Self::Computed => None,
        }
    }

    /// Whether the call provably goes to `function`.
    pub fn reaches(self, memory: &Memory, function: u64) -> bool {
        self == Self::To(function) || self.target(memory) == Some(function)
    }
}
