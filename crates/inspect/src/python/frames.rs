//! Reads the objects on the value stacks of Python frames.

use std::iter::successors;

use super::layout::{self, Handlers, Layout};
use crate::memory::Memory;

/// Bounds on what a torn read can make us follow.
const MOST_LINKS: usize = 4096;
const MOST_SLOTS: u64 = 1024;
const MOST_TABLE_BYTES: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Frames<'a> {
    pub memory: &'a Memory,
    pub layout: Layout,
}

fn non_null(pointer: Option<u64>) -> Option<u64> {
    pointer.filter(|&pointer| pointer != 0)
}

/// From 3.14, references on a frame carry flags in their low bits.
fn untagged(reference: u64) -> u64 {
    reference & !3
}

impl Frames<'_> {
    /// The ident and the address of each thread's state.
    pub fn thread_states(self, interpreter: u64) -> Vec<(u64, u64)> {
        let first = non_null(self.memory.u64(interpreter, self.layout.first_thread));
        let states = successors(first, |&state| non_null(self.memory.u64(state, layout::NEXT_THREAD)));
        states
            .take(MOST_LINKS)
            .filter_map(|state| Some((self.memory.u64(state, self.layout.ident)?, state)))
            .collect()
    }

    /// Innermost first.
    pub fn of_thread(self, state: u64) -> impl Iterator<Item = u64> {
        let mut first = self.memory.u64(state, self.layout.frame);
        if let Some(offset) = self.layout.inner_frame {
            first = first.and_then(|outer| self.memory.u64(outer, offset));
        }
        successors(non_null(first), move |&frame| non_null(self.memory.u64(frame, self.layout.previous)))
            .take(MOST_LINKS)
    }

    /// The frame's whole value stack. Slots above its top point to objects that may be gone.
    pub fn all_slots(self, frame: u64) -> Option<Vec<u64>> {
        let code = self.code(frame)?;
        self.slots(frame, code, self.memory.u32(code, self.layout.stack_size)?.into())
    }

    /// The slots that the innermost handler would keep, bottom first. They are certainly alive, and include
    /// the `__exit__` of each `with` that has been entered, but not of one that is still being entered.
    pub fn guarded_slots(self, frame: u64) -> Option<Vec<u64>> {
        let (memory, code) = (self.memory, self.code(frame)?);
        let depth = match self.layout.handlers {
            Handlers::Blocks { count } => {
                // Each block is three ints, of which the last is the depth. They begin 8 bytes after the count.
                let blocks = u64::from(memory.u32(frame, count)?);
                memory.u32(frame, count + 8 + blocks.checked_sub(1)? * 12 + 8)?.into()
            }
            Handlers::Table { bytecode, .. } => {
                let instruction =
                    memory.u64(frame, layout::INSTRUCTION)?.checked_sub(code.checked_add(bytecode)?)?;
                let table = memory.u64(code, layout::EXCEPTION_TABLE)?;
                let length = memory.u64(table, layout::BYTES_LENGTH)?.min(MOST_TABLE_BYTES);
                handler_depth(&memory.bytes(table + layout::BYTES_DATA, length as usize), instruction / 2)?
            }
        };
        self.slots(frame, code, depth)
    }

    fn code(self, frame: u64) -> Option<u64> {
        let code = untagged(self.memory.u64(frame, self.layout.code)?);
        (self.type_name(code)? == "code").then_some(code)
    }

    fn slots(self, frame: u64, code: u64, count: u64) -> Option<Vec<u64>> {
        let bottom = match self.layout.handlers {
            Handlers::Blocks { .. } => self.memory.u64(frame, layout::VALUE_STACK)?,
            Handlers::Table { local_count, .. } => {
                frame + self.layout.locals + 8 * u64::from(self.memory.u32(code, local_count)?)
            }
        };
        Some(self.memory.words(bottom, count.min(MOST_SLOTS) as usize).into_iter().map(untagged).collect())
    }

    pub fn type_name(self, object: u64) -> Option<String> {
        self.memory.name(self.memory.u64(self.memory.u64(object, layout::TYPE)?, layout::TYPE_NAME)?)
    }
}

/// The stack depth of the entry in `co_exceptiontable` that covers an instruction.
pub fn handler_depth(table: &[u8], instruction: u64) -> Option<u64> {
    let mut bytes = table.iter();
    // Six bits to a byte, the highest first; bit 6 says that more follow.
    let mut number = || {
        let mut value = 0u64;
        loop {
            let byte = bytes.next()?;
            value = value << 6 | u64::from(byte & 63);
            if byte & 64 == 0 {
                return Some(value);
            }
        }
    };
    loop {
        let (start, length, _target, depth_and_flag) = (number()?, number()?, number()?, number()?);
        if instruction.checked_sub(start)? < length {
            return Some(depth_and_flag >> 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::handler_depth;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_entry_covers_its_own_instructions(start in 0..4096u64, length in 0..64u8, depth in 0..32u8, at in 0..99u64) {
            let table = [128 | 64 | (start >> 6) as u8, start as u8 & 63, length, 9, depth << 1 | 1];
            assert_eq!(handler_depth(&table, start + at), (at < length.into()).then_some(depth.into()));
        }

        #[test]
        fn torn_tables_do_not_panic(table: Vec<u8>, instruction: u64) {
            assert!(handler_depth(&table, instruction).is_none() || table.len() >= 4);
        }
    }
}
