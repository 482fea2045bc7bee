//! Reads from `.eh_frame` how to get from one frame to its caller's. At anything unusual, the stack ends.

use crate::sys::load;

#[derive(Clone, Copy)]
pub struct Rule {
    /// The caller's stack pointer is `frame` above `rbp`, or else above `rsp`.
    pub from_fp: bool,
    pub frame: u32,
    /// How far below that `rbp` was saved, or 0 if it is unchanged.
    pub saved_fp: u16,
}

impl Rule {
    /// Into 24 bits, and never 0.
    pub fn pack(self) -> Option<u32> {
        let (frame, saved) = (self.frame / 8, u32::from(self.saved_fp) / 8);
        let fits = self.frame.is_multiple_of(8) && (1..1 << 17).contains(&frame) && saved < 64;
        fits.then(|| frame << 7 | saved << 1 | u32::from(self.from_fp))
    }

    #[inline(always)]
    pub fn unpack(packed: u32) -> Option<Self> {
        let saved_fp = (packed >> 1 & 63) as u16 * 8;
        (packed != 0).then_some(Self { from_fp: packed & 1 != 0, frame: (packed >> 7) * 8, saved_fp })
    }
}

const RBP: usize = 6;
const RSP: usize = 7;
const RETURN_ADDRESS: usize = 16;

struct Bytes<'a>(core::slice::Iter<'a, u8>);

impl Bytes<'_> {
    /// The contents of the CIE or FDE at that address, after its length and id.
    unsafe fn of_entry(address: usize) -> Option<Self> {
        // SAFETY: an entry begins with its length.
        unsafe {
            let length = load::<u32>(address).checked_sub(4).filter(|length| *length < 1 << 24)?;
            Some(Self(core::slice::from_raw_parts((address + 8) as *const u8, length as usize).iter()))
        }
    }

    fn fixed(&mut self, bytes: u32) -> Option<usize> {
        (0..bytes)
            .try_fold(0, |value, index| Some(value | usize::from(*self.0.next()?).wrapping_shl(8 * index)))
    }

    #[inline(never)]
    fn leb128(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.next()?;
            value |= usize::from(byte & 127) << shift;
            if byte < 128 {
                return Some(value);
            }
        }
        None
    }

    /// Skips a length and that many bytes.
    fn skip_block(&mut self) -> Option<()> {
        let length = self.leb128()?;
        self.0 = self.0.as_slice().get(length..)?.iter();
        Some(())
    }
}

/// # Safety
/// `index` is the `.eh_frame_hdr` of a loaded object.
pub unsafe fn rule(index: usize, pc: usize) -> Option<Rule> {
    // The encodings that every linker uses: 32-bit offsets, and a sorted table of them.
    const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let from = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
    // SAFETY: the table leads to FDEs, and each of those to its CIE, as it does when an exception is thrown.
    let (start, mut cie, mut fde) = unsafe {
        if load::<[u8; 4]>(index) != HEADER {
            return None;
        }
        let table =
            core::slice::from_raw_parts((index + 12) as *const [i32; 2], load::<u32>(index + 8) as usize);
        let after = table.partition_point(|[start, _]| from(index, *start) <= pc);
        let [start, fde] = table.get(after.checked_sub(1)?)?.map(|offset| from(index, offset));
        if from(fde + 8, load(fde + 8)) != start || pc.wrapping_sub(start) >= load::<u32>(fde + 12) as usize {
            return None;
        }
        let cie = (fde + 4).wrapping_sub(load::<u32>(fde + 4) as usize);
        (start, Bytes::of_entry(cie)?, Bytes::of_entry(fde)?)
    };
    // The version, an augmentation that says its length, and x86_64's factors and return column.
    cie.fixed(2).filter(|start| *start == usize::from(b'z') << 8 | 1)?;
    cie.0.find(|byte| **byte == 0)?;
    cie.fixed(3).filter(|factors| *factors == 0x10_7801)?;
    cie.skip_block()?;
    fde.fixed(8)?;
    fde.skip_block()?;
    run([cie, fde], start, pc)
}

/// Runs the instructions up to `pc`. A state is the frame's register and offset, and where `rbp` is saved.
fn run(programs: [Bytes; 2], mut at: usize, pc: usize) -> Option<Rule> {
    const UNREADABLE: usize = usize::MAX;
    let (mut state, mut remembered) = ([UNREADABLE, 0, 0], [[0; 3]; 4]);
    let mut depth = 0usize;
    for mut bytes in programs {
        while let Some(code) = bytes.0.next().filter(|_| at <= pc).map(|code| usize::from(*code)) {
            // What it says of where a register is kept: so many words below the frame.
            let mut kept = None;
            match code {
                0x00 => {}
                0x02..=0x04 => at = at.wrapping_add(bytes.fixed(1 << (code - 2))?),
                0x07 => kept = Some((bytes.leb128()?, UNREADABLE)),
                0x0a => (*remembered.get_mut(depth)?, depth) = (state, depth + 1),
                0x0b => (state, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1),
                0x0c => (state[0], state[1]) = (bytes.leb128()?, bytes.leb128()?),
                0x0d => state[0] = bytes.leb128()?,
                0x0e => state[1] = bytes.leb128()?,
                0x0f => state[0] = bytes.skip_block().map(|()| UNREADABLE)?,
                0x10 | 0x16 => kept = Some((bytes.leb128()?, bytes.skip_block().map(|()| UNREADABLE)?)),
                0x2e => _ = bytes.leb128()?,
                0x40..=0x7f => at = at.wrapping_add(code & 63),
                0x80..=0xbf => kept = Some((code & 63, bytes.leb128()?)),
                0xc0.. => kept = Some((code & 63, 0)),
                _ => return None,
            }
            match kept {
                Some((RBP, words)) => state[2] = words,
                Some((RETURN_ADDRESS, 2..)) => return None,
                _ => {}
            }
        }
    }
    let [register @ (RBP | RSP), frame, saved] = state else { return None };
    let saved_fp = u16::try_from(saved).ok()?.checked_mul(8)?;
    Some(Rule { from_fp: register == RBP, frame: frame.try_into().ok()?, saved_fp })
}
