//! Reads a barrier's id and count, and an mbarrier's state.

use gpuwhy_recording::snapshot::{BarrierCount, GpuBarrier, GpuMbarrier};

use super::Code;
use super::instruction::{Instruction, Op, Register};
use crate::raw::BlockState;

/// One lane, stopped at the instruction `at`.
pub struct Lane<'a> {
    pub code: Code<'a>,
    pub at: usize,
    pub warp: u8,
    pub lane: u32,
    pub state: &'a mut dyn BlockState,
}

impl Lane<'_> {
    /// The value that a register had before the instruction `since`, unless the lane has overwritten it.
    fn value(&mut self, register: Option<Register>, since: usize) -> Option<u32> {
        let Some(register) = register else { return Some(0) };
        if (since..self.at).any(|at| self.writer(at, register).is_some()) {
            return None;
        }
        match register {
            Register::Lane(number) => self.state.register(self.warp, self.lane, number),
            Register::Uniform(number) => self.state.uniform_register(self.warp, number),
        }
    }

    fn writer(&self, at: usize, register: Register) -> Option<Instruction> {
        self.code.get(at).filter(|i| i.flow().is_some_and(|(written, _)| written == register))
    }

    pub fn barrier(&mut self, at: usize) -> GpuBarrier {
        let Some(instruction) = self.code.get(at) else { return GpuBarrier::default() };
        let register = instruction.register(32);
        let (id, count) = (Some(instruction.bits(54, 4)), Some(instruction.bits(42, 12)));
        let (id, count) = match instruction.opcode() {
            0xb1d => (id, count),
            0x91d => (id, self.value(register, at)),
            0x51d => (self.value(register, at), count),
            _ => register.map_or((None, None), |register| self.packed_operands(register, at)),
        };
        let expects = match count.map(|count| count & 0xfff) {
            None => BarrierCount::Unknown,
            Some(0) => BarrierCount::Block,
            Some(threads) => BarrierCount::Threads(threads),
        };
        GpuBarrier { id: id.map(|id| id & 0xf), expects }
    }

    /// When both come from registers, the compiler packs the id beneath the count just before the barrier
    /// and shifts it out just after. A blocked warp has often done that shift already.
    fn packed_operands(&mut self, register: Register, at: usize) -> (Option<u32>, Option<u32>) {
        const SHIFT: u32 = 0x819;
        const MERGE: u32 = 0x812;
        if let Some(packed) = self.value(Some(register), at) {
            return (Some(packed), Some(packed >> 16));
        }
        let is =
            |opcode, immediate| move |i: &Instruction| i.opcode() == opcode && i.bits(32, 32) == immediate;
        let shift = (at..self.at).find(|&at| self.writer(at, register).filter(is(SHIFT, 16)).is_some());
        let count = shift.and_then(|shift| self.value(Some(register), shift + 1));
        let merge = (at.saturating_sub(4)..at).rev().find_map(|at| Some((at, self.writer(at, register)?)));
        let merge = merge.filter(|(_, instruction)| is(MERGE, 0xf)(instruction));
        (merge.and_then(|(at, instruction)| self.value(instruction.register(64), at)), count)
    }

    pub fn mbarrier(&mut self, at: usize) -> GpuMbarrier {
        let address = self.mbarrier_address(at);
        let unread = GpuMbarrier { address, ..GpuMbarrier::default() };
        let Some(word) = address.and_then(|address| self.state.shared(address)) else { return unread };
        // From the bottom: a spare bit, the expected count, the bytes, a lock bit, the pending count and
        // the phase. Counts are negated, so that the last arrival carries into the phase.
        let count = |first: u32| ((word >> first) as u32).wrapping_neg() & 0xf_ffff;
        let (expected, pending) = (count(1), count(43));
        let bytes = (((word >> 10) as i32) >> 11).unsigned_abs();
        if expected == 0 || pending > expected {
            return unread;
        }
        let phase = Some((word >> 63) as u8);
        GpuMbarrier { address, phase, pending: Some(pending), expected: Some(expected), bytes: Some(bytes) }
    }

    fn mbarrier_address(&mut self, at: usize) -> Option<u32> {
        let test = self.code.get(at).filter(|instruction| instruction.op() == Op::MbarrierTest)?;
        let [lane, uniform] = test.address();
        // A lane that is before the test may still have to compute the address.
        let pending = |register| (self.at..at).any(|between| self.writer(between, register).is_some());
        if [lane, uniform].into_iter().flatten().any(pending) {
            return None;
        }
        let sum =
            self.value(lane, at)?.wrapping_add(self.value(uniform, at)?).wrapping_add(test.bits(40, 24));
        // The top byte is the block's rank in its cluster.
        Some(sum & 0xff_ffff)
    }
}
