//! Walks a thread's stack. Where the next frame is in doubt, the stack ends.

use std::cell::RefCell;
use std::collections::HashMap;

use super::cfi::{FP, Known, Rules, SP};
use super::code::{Call, IS_ARM};
use super::space::AddressSpace;
use crate::memory::Memory;

const MOST_FRAMES: usize = 256;
/// How far a search for a return address goes, and how far a call's arguments on the stack may shift it.
pub(super) const SEARCH_BYTES: u64 = 128 << 10;
pub(super) const ARGUMENT_BYTES: u64 = 64;
const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Start {
    /// Any byte of the current instruction.
    pub pc: u64,
    pub sp: u64,
    pub fp: Option<u64>,
}

/// Where a walk has got to.
pub(super) struct Place {
    pub address: u64,
    pub known: Known,
    /// The function has called another, so it has saved its return address unless it is the thread's first.
    pub has_called: bool,
}

/// An address within each frame's current instruction, innermost first.
pub fn unwind(memory: &Memory, space: &AddressSpace, start: Start) -> Vec<u64> {
    let mut known = Known::default();
    known.set(SP, Some(start.sp));
    known.set(FP, start.fp);
    let mut frames = Vec::new();
    Walker::new(memory, space).walk(Place { address: start.pc, known, has_called: false }, &mut frames);
    frames
}

/// The same, from a return address that has been found on the stack at `slot`.
pub fn unwind_from(memory: &Memory, space: &AddressSpace, slot: u64, return_address: u64) -> Vec<u64> {
    if !IS_ARM {
        return unwind(memory, space, Start { pc: return_address - 1, sp: slot + 8, fp: None });
    }
    let (walker, mut frames) = (Walker::new(memory, space), Vec::new());
    walker.above_record(slot - 8).and_then(|place| walker.walk(place, &mut frames));
    frames
}

pub(super) struct Walker<'a> {
    pub memory: &'a Memory,
    space: &'a AddressSpace<'a>,
    pages: RefCell<HashMap<u64, Vec<u64>>>,
}

impl<'a> Walker<'a> {
    fn new(memory: &'a Memory, space: &'a AddressSpace<'a>) -> Self {
        Self { memory, space, pages: RefCell::default() }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let (page, offset) = (address & !(PAGE - 1), address % PAGE);
        let mut pages = self.pages.borrow_mut();
        let words = pages.entry(page).or_insert_with(|| self.memory.words(page, PAGE as usize / 8));
        words.get(offset as usize / 8).copied().filter(|_| offset % 8 == 0)
    }

    pub fn rules(&self, address: u64) -> Option<Rules<'_>> {
        Rules::at(self.space.loaded(address)?, address)
    }

    pub fn call_before(&self, return_address: u64) -> Option<Call> {
        self.space.mapping(return_address.checked_sub(1)?)?;
        // The kernel makes a signal handler return to a trampoline that never called it.
        let by_kernel = || {
            IS_ARM && self.is_sigreturn(return_address)
                || self.rules(return_address - 1).is_some_and(|rules| rules.is_signal_frame)
        };
        Call::before(self.memory, return_address).or_else(|| by_kernel().then_some(Call::Computed))
    }

    /// `Some` if the walk met no doubt: it reached the thread's first function, or the limit on frames.
    pub fn walk(&self, mut place: Place, frames: &mut Vec<u64>) -> Option<()> {
        while frames.len() < MOST_FRAMES {
            let Place { address, mut known, has_called } = place;
            self.space.mapping(address)?;
            frames.push(address);
            if IS_ARM && has_called && self.is_sigreturn(address + 1) {
                place = self.interrupted(known.get(SP)?)?;
                continue;
            }
            let rules = self.rules(address)?;
            let is_leaf = IS_ARM && !has_called && !rules.saves_return_address();
            let lacks_fp = known.get(FP).is_none() && rules.frame_pointer_layout().is_some();
            if IS_ARM && (lacks_fp || is_leaf && known.get(gimli::AArch64::X30).is_none()) {
                frames.extend(self.search_records(&rules, &known)?);
                frames.truncate(MOST_FRAMES);
                break;
            } else if lacks_fp {
                known.set(FP, Some(self.find_frame_pointer(address, &rules, &known)?));
            }
            if !is_leaf && !rules.saves_return_address() {
                break;
            }
            let (pc, registers) = rules.step(&known, &|address| self.word(address))?;
            // A signal interrupts any instruction, and its handler may run on another stack.
            let address = if rules.is_signal_frame { pc } else { pc.checked_sub(1)? };
            let was_called = (is_leaf || registers.get(SP) > known.get(SP)) && self.call_before(pc).is_some();
            if !(was_called || rules.is_signal_frame) {
                return None;
            }
            place = Place { address, known: registers, has_called: true };
        }
        Some(())
    }
}
