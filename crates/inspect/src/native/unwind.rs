//! Walks a thread's stack. Where the next frame is in doubt, the stack ends.

use std::cell::RefCell;
use std::collections::HashMap;

use super::cfi::{FP, Known, Rules, SP, Step};
use super::code::{self, Call};
use super::space::AddressSpace;
use crate::memory::Memory;

const MOST_FRAMES: usize = 256;
/// How far a search for a return address goes, and how far a call's arguments on the stack may shift it.
const SEARCH_BYTES: u64 = 128 << 10;
const ARGUMENT_BYTES: u64 = 64;
const PROLOGUE_BYTES: u64 = 96;
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Start {
    /// Any byte of the current instruction.
    pub pc: u64,
    pub sp: u64,
    pub fp: Option<u64>,
}

/// An address within each frame's current instruction, innermost first.
pub fn unwind(memory: &Memory, space: &AddressSpace, start: Start) -> Vec<u64> {
    let mut registers = Known::default();
    registers.set(SP, Some(start.sp));
    registers.set(FP, start.fp);
    let mut frames = Vec::new();
    Walker { memory, space, pages: RefCell::default() }.walk(start.pc, registers, &mut frames);
    frames
}

struct Walker<'a> {
    memory: &'a Memory,
    space: &'a AddressSpace<'a>,
    pages: RefCell<HashMap<u64, Vec<u64>>>,
}

impl Walker<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (page, offset) = (address & !(PAGE - 1), address % PAGE);
        let mut pages = self.pages.borrow_mut();
        let words = pages.entry(page).or_insert_with(|| self.memory.words(page, PAGE as usize / 8));
        words.get(offset as usize / 8).copied().filter(|_| offset % 8 == 0)
    }

    fn rules(&self, address: u64) -> Option<Rules<'_>> {
        Rules::at(self.space.loaded(address)?, address)
    }

    fn call_before(&self, return_address: u64) -> Option<Call> {
        self.space.mapping(return_address.checked_sub(1)?)?;
        // The kernel makes a signal handler return to a trampoline that never called it.
        let by_kernel = || self.rules(return_address - 1)?.is_signal_frame.then_some(Call::Computed);
        Call::before(self.memory, return_address).or_else(by_kernel)
    }

    /// `Some` if the walk met no doubt: it reached the thread's first function, or the limit on frames.
    fn walk(&self, mut address: u64, mut known: Known, frames: &mut Vec<u64>) -> Option<()> {
        while frames.len() < MOST_FRAMES {
            self.space.mapping(address)?;
            frames.push(address);
            let rules = self.rules(address)?;
            if known.get(FP).is_none() && rules.frame_pointer_layout().is_some() {
                known.set(FP, Some(self.find_frame_pointer(address, &rules, &known)?));
            }
            let Step::Caller { pc, registers } = rules.step(&known, &|address| self.word(address))? else {
                break;
            };
            // A signal interrupts any instruction, and its handler may run on another stack.
            address = if rules.is_signal_frame { pc } else { pc.checked_sub(1)? };
            let was_called = registers.get(SP) > known.get(SP) && self.call_before(pc).is_some();
            if !(was_called || rules.is_signal_frame) {
                return None;
            }
            known = *registers;
        }
        Some(())
    }

    /// Finds the frame pointer that `/proc` does not give, by finding the frame's return address.
    ///
    /// Local variables hold the return addresses of calls long past, so the search starts above them, where
    /// the prologue says that the frame ends. A candidate must follow a call to this very function. Failing
    /// that (a function pointer, a tail call), it must lie where a frame of fixed size ends, and lead to the
    /// end of the stack.
    fn find_frame_pointer(&self, address: u64, rules: &Rules, known: &Known) -> Option<u64> {
        let (above, saved) = rules.frame_pointer_layout().filter(|_| cfg!(target_arch = "x86_64"))?;
        let function = self.memory.bytes(rules.function, rules.function_bytes.min(SEARCH_BYTES) as usize);
        let prologue = function.get(..address.checked_sub(rules.function)?.min(PROLOGUE_BYTES) as usize)?;
        let expected = known.get(SP)?.checked_add(code::reserved_by(prologue))?.checked_add(saved)?;
        let is_fixed = !code::has_variable_frame(&function);
        // The ABI aligns the stack to 16 bytes at a call.
        for end in (expected.checked_next_multiple_of(16)?..expected.checked_add(SEARCH_BYTES)?).step_by(16) {
            let Some(call) = self.call_before(self.word(end.checked_sub(8)?)?) else { continue };
            let frame_pointer = end.checked_sub(above)?;
            let leads_to_the_end = || {
                let mut known = *known;
                known.set(FP, Some(frame_pointer));
                self.walk(address, known, &mut Vec::new()).is_some()
            };
            let as_expected = is_fixed && end - expected <= ARGUMENT_BYTES;
            if call.reaches(self.memory, rules.function) || (as_expected && leads_to_the_end()) {
                return Some(frame_pointer);
            }
        }
        None
    }
}
