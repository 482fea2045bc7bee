//! The calls and prologues of x86_64.

use super::call::Call;
use crate::memory::Memory;

/// The call in the last of these bytes, which end at `next`.
pub fn call(bytes: [u8; 8], next: u64) -> Option<Call> {
    match bytes {
        [.., 0xe8, a, b, c, d] => return Some(Call::To(relative(next, [a, b, c, d]))),
        [.., 0xff, 0x15, a, b, c, d] => return Some(Call::Through(relative(next, [a, b, c, d]))),
        _ => {}
    }
    // FF /2, whose length follows from its ModRM and SIB bytes.
    let is_call_of = |length: usize| {
        let [0xff, modrm, ref rest @ ..] = bytes[8 - length..] else { return false };
        let operand = match (modrm >> 6, modrm & 7) {
            (0, 4) if rest.first().is_some_and(|sib| sib & 7 == 5) => 5,
            (0, 5) => 4,
            (3, _) => 0,
            (mode, base) => [0, 1, 4][usize::from(mode)] + usize::from(base == 4),
        };
        modrm >> 3 & 7 == 2 && rest.len() == operand
    };
    (2..=7).any(is_call_of).then_some(Call::Computed)
}

fn relative(next: u64, displacement: [u8; 4]) -> u64 {
    next.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}

/// The pointer through which a PLT entry jumps.
pub fn stub_slot(memory: &Memory, stub: u64) -> Option<u64> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const BND: &[u8] = &[0xf2];
    let bytes = memory.array::<11>(stub, 0)?;
    let jump = bytes.strip_prefix(ENDBR64).unwrap_or(&bytes);
    let jump = jump.strip_prefix(BND).unwrap_or(jump);
    let &[0xff, 0x25, a, b, c, d, ref rest @ ..] = jump else { return None };
    Some(relative(stub + (bytes.len() - rest.len()) as u64, [a, b, c, d]))
}

/// The bytes that a function's first instructions reserve for its local variables.
pub fn reserved_by(prologue: &[u8]) -> u64 {
    let mut rest = prologue;
    loop {
        match *rest {
            [0x48, 0x83, 0xec, size @ ..0x80, ..] => return size.into(),
            [0x48, 0x81, 0xec, a, b, c, 0, ..] => return u32::from_le_bytes([a, b, c, 0]).into(),
            // 128 does not fit a signed byte, so compilers add its negative.
            [0x48, 0x83, 0xc4, 0x80, ..] => return 128,
            [_, ref tail @ ..] => rest = tail,
            [] => return 0,
        }
    }
}

/// Whether a function may move its stack pointer by more than its prologue shows: by `alloca`, to align
/// it, or a page at a time. Bytes inside other instructions can match too, which errs on the safe side.
pub fn has_variable_frame(function: &[u8]) -> bool {
    function.windows(3).any(|bytes| match *bytes {
        // `mov rsp, rbp` is an epilogue.
        [0x48, 0x89, 0xec] => false,
        [0x48 | 0x4c, 0x29 | 0x89, modrm] => modrm & 0xc7 == 0xc4,
        [0x48, 0x81 | 0x83, 0xe4] => true,
        _ => false,
    }) || reserved_by(function) == 4096
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_other_instructions() {
        let decode = |instruction: &[u8]| {
            let mut bytes = [0x90; 8];
            bytes[8 - instruction.len()..].copy_from_slice(instruction);
            call(bytes, 0x1000)
        };
        assert_eq!(decode(&[0xe8, 0xf0, 0xff, 0xff, 0xff]), Some(Call::To(0xff0)));
        assert_eq!(decode(&[0xff, 0x15, 8, 0, 0, 0]), Some(Call::Through(0x1008)));
        let computed: [&[u8]; 5] = [
            &[0xff, 0xd0],
            &[0xff, 0x50, 8],
            &[0xff, 0x54, 0x24, 8],
            &[0xff, 0x90, 0, 1, 0, 0],
            &[0xff, 0x14, 0xc5, 0, 1, 0, 0],
        ];
        for call in computed {
            assert_eq!(decode(call), Some(Call::Computed), "{call:x?}");
        }
        for other in [&[0xff, 0xe0][..], &[0xff, 0x50], &[0xc3], &[0xe9, 0, 0, 0, 0]] {
            assert_eq!(decode(other), None, "{other:x?}");
        }
    }
}
