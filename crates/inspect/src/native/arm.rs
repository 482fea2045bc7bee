//! Arm's calls, and what stands in for the registers that `/proc` does not give.
//!
//! A function that calls no other keeps its return address in a register, as many that enter the kernel do. Every
//! other function saves a frame record: its caller's frame pointer, then its return address.

use super::cfi::{FP, Known, Rules, SP};
use super::code::{Call, unsigned};
use super::unwind::{ARGUMENT_BYTES, Place, SEARCH_BYTES, Walker};
use crate::memory::Memory;

const MOST_RECORDS: usize = 32;

/// The call in the last four bytes, which end at `next`.
pub fn call([.., a, b, c, d]: [u8; 8], next: u64) -> Option<Call> {
    decode(u32::from_le_bytes([a, b, c, d]), next.wrapping_sub(4))
}

fn decode(instruction: u32, address: u64) -> Option<Call> {
    // BL, or else BLR and its authenticating forms.
    if instruction >> 26 == 0b10_0101 {
        return Some(Call::To(address.wrapping_add_signed(((instruction << 6) as i32 >> 4).into())));
    }
    (instruction & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Computed)
}

fn instructions(memory: &Memory, address: u64, bytes: u64) -> Vec<u32> {
    memory.bytes(address, bytes as usize).as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}

/// The pointer through which a PLT entry jumps.
pub fn stub_slot(memory: &Memory, stub: u64) -> Option<u64> {
    slot_of(&instructions(memory, stub, 12), stub)
}

/// `adrp x16, PAGE` and `ldr x17, [x16, OFFSET]`, perhaps after a landing pad.
fn slot_of(code: &[u32], address: u64) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    match *code {
        [BTI_C, ref rest @ ..] => slot_of(rest, address.checked_add(4)?),
        [adrp, ldr, ..] if adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211 => {
            let pages = (adrp << 8) as i32 >> 13 << 2 | (adrp >> 29 & 3) as i32;
            (address & !0xfff).checked_add_signed((i64::from(pages) << 12) + i64::from(ldr >> 10 & 0xfff) * 8)
        }
        _ => None,
    }
}

impl Walker<'_> {
    /// Whether a signal handler returns here. The kernel's code for that has no unwind table.
    pub(super) fn is_sigreturn(&self, address: u64) -> bool {
        // `mov x8, #139` and `svc #0`.
        self.memory.u64(address, 0) == Some(0xd400_0001_d280_1168)
    }

    /// What the signal interrupted, given the stack pointer with which its handler returns.
    pub(super) fn interrupted(&self, sp: u64) -> Option<Place> {
        // Past a `siginfo_t`, the head of a `ucontext_t` and the fault's address.
        const REGISTERS_AT: u64 = 128 + 176 + 8;
        let words = self.memory.words(sp.checked_add(REGISTERS_AT)?, 33);
        let mut known = Known::default();
        (0..32).zip(&words).for_each(|(number, word)| known.set(gimli::Register(number), Some(*word)));
        Some(Place { address: *words.get(32)?, known, has_called: false })
    }

    /// The call to which the frame record at this address returns.
    pub(super) fn above_record(&self, record: u64) -> Option<Place> {
        let (fp, address) =
            (self.word(record)?, unsigned(self.word(record.checked_add(8)?)?).checked_sub(1)?);
        let mut known = Known::default();
        known.set(FP, Some(fp));
        // A frame that is found through the frame pointer needs no more than a lower bound.
        known.set(SP, self.rules(address)?.sp_below(fp).or(record.checked_add(16)).filter(|sp| *sp > record));
        Some(Place { address, known, has_called: true })
    }

    /// The frames above one that lacks its link register or its frame pointer, from the nearest frame record.
    ///
    /// Local variables hold the records of calls long past. So a record must be that of this function, or for a
    /// leaf of one that calls it, or else lie at the bottom of the frame. Unless the unwind table puts it just there,
    /// it must also lead to the end of the stack.
    pub(super) fn search_records(&self, rules: &Rules, known: &Known) -> Option<Vec<u64>> {
        let is_leaf = !rules.saves_return_address();
        let bottom = if is_leaf { rules.frame_end(known)? } else { known.get(SP)? };
        let places = match known.get(FP) {
            Some(fp) => fp..fp.checked_add(8)?,
            None => bottom..bottom.checked_add(SEARCH_BYTES)?,
        };
        let words = places.step_by(8).map_while(|record| Some((record, self.word(record.checked_add(8)?)?)));
        let records = words.filter_map(|(record, word)| Some((record, self.call_before(unsigned(word))?)));
        records.take(MOST_RECORDS).find_map(|(record, call)| {
            let owner = call.target(self.memory);
            let (mut frames, mut is_proven) = (Vec::new(), false);
            let mut is_likely = known.get(FP).is_some() || record - bottom <= ARGUMENT_BYTES;
            match owner {
                Some(owner) if is_leaf => {
                    let calls = self.calls_in(owner, rules.function);
                    let lies_there = |call: &u64| self.rules(*call)?.sp_below(record).map(|sp| sp == bottom);
                    let calls: Vec<u64> =
                        calls.into_iter().filter(|call| lies_there(call) != Some(false)).collect();
                    is_likely |= !calls.is_empty();
                    is_proven = calls.iter().any(|call| lies_there(call).is_some());
                    // Which of several calls it is cannot be told, so the function's first line stands for it.
                    frames.push(if let [call] = calls[..] { call } else { owner });
                }
                _ => is_likely |= owner == Some(rules.function),
            }
            let above = self.above_record(record).filter(|_| is_likely)?;
            (self.walk(above, &mut frames).is_some() || is_proven).then_some(frames)
        })
    }

    /// The addresses at which one function calls another.
    fn calls_in(&self, caller: u64, callee: u64) -> Vec<u64> {
        let bytes = self.rules(caller).map_or(0, |rules| rules.function_bytes.min(SEARCH_BYTES));
        let code = instructions(self.memory, caller, bytes).into_iter().zip((caller..).step_by(4));
        let reaches = |call: Call| call.reaches(self.memory, callee);
        code.filter(|(instruction, at)| decode(*instruction, *at).is_some_and(reaches))
            .map(|(_, at)| at)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_other_instructions() {
        assert_eq!(decode(0x97ff_fffc, 0x1000), Some(Call::To(0xff0)));
        assert_eq!(decode(0x9400_0002, 0x1000), Some(Call::To(0x1008)));
        // `blr x1` and `blraa x1, x2`; then `b`, `br x17` and `ret`.
        assert_eq!([0xd63f_0020, 0xd73f_0822].map(|call| decode(call, 0)), [Some(Call::Computed); 2]);
        assert_eq!([0x1400_0002, 0xd61f_0220, 0xd65f_03c0].map(|other| decode(other, 0)), [None; 3]);
    }

    #[test]
    fn finds_the_slot_of_a_stub() {
        assert_eq!(slot_of(&[0x9000_0110, 0xf940_0611], 0x610), Some(0x20008));
        assert_eq!(slot_of(&[0xd503_245f, 0xf0ff_fff0, 0xf947_fe11], 0x2ffc), Some(0x2ff8));
        assert_eq!(slot_of(&[0xa9bf_7bfd, 0x9100_03fd], 0), None);
    }
}
