//! Arm's calls and linker stubs.

use super::call::Call;
use crate::memory::Memory;

/// The call in the last four bytes, which end at `next`.
pub fn call([.., a, b, c, d]: [u8; 8], next: u64) -> Option<Call> {
    decode(u32::from_le_bytes([a, b, c, d]), next.wrapping_sub(4))
}

pub fn decode(instruction: u32, address: u64) -> Option<Call> {
    // BL, or else BLR and its authenticating forms.
    if instruction >> 26 == 0b10_0101 {
        return Some(Call::To(address.wrapping_add_signed(((instruction << 6) as i32 >> 4).into())));
    }
    (instruction & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Computed)
}

pub fn instructions(memory: &Memory, address: u64, bytes: u64) -> Vec<u32> {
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
