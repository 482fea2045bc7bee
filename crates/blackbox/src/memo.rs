//! A cache from hashes to numbers of 24 bits. It may forget, which costs time and nothing else.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SETS: usize = 1 << 14;
const VALUE: u64 = (1 << 24) - 1;

/// Each kind of key is hashed from its own seed.
pub const PYTHON_STACK: u64 = 0x243f_6a88_85a3_08d3;
pub const NATIVE_STACK: u64 = 0x1319_8a2e_0370_7344;
pub const FRAME: u64 = 0xa409_3822_299f_31d0;
pub const RULE: u64 = 0x082e_fa98_ec4e_6c89;
pub const CONSTANT: u64 = 0xbe54_66cf_34e9_0c6c;
pub const TURN: u64 = 0xc0ac_29b7_c97c_50dd;
pub const MODULE: u64 = 0x4528_21e6_38d0_1377;

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Quicker than [`mix`], which must follow it.
#[inline(always)]
pub fn step(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// An entry is a hash's upper bits above a value, or 0. The lower bits choose the set, which is one cache line.
#[repr(C, align(64))]
pub struct Memo([[AtomicU64; 8]; SETS]);

impl Memo {
    pub const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; 8] }; SETS])
    }

    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<u32> {
        let mut entries = self.0[hash as usize % SETS].iter().map(|entry| entry.load(Acquire));
        entries.find(|entry| (entry ^ hash) <= VALUE).map(|entry| (entry & VALUE) as u32)
    }

    #[inline(never)]
    pub fn put(&self, hash: u64, value: u32) {
        let set = &self.0[hash as usize % SETS];
        let free = set.iter().find(|entry| entry.load(Relaxed) == 0 || (entry.load(Relaxed) ^ hash) <= VALUE);
        let entry = free.unwrap_or_else(|| &set[(crate::arch::ticks() >> 6) as usize % 8]);
        entry.store(hash & !VALUE | u64::from(value) & VALUE, Release);
    }
}
