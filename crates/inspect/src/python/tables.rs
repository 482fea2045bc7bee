//! The tables in which a code object keeps the line and the exception handler of each instruction.

/// How far an instruction's line is from the function's first. Instructions are counted in units of two bytes.
pub fn line_offset(minor: u64, table: &[u8], instruction: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0i64);
    if minor < 11 {
        // Pairs of a step in bytes and a step in lines. Before 3.10 the line changes after the bytes.
        for &[bytes, step] in table.as_chunks().0 {
            let (before, has_line) = (line, minor < 10 || step as i8 != i8::MIN);
            end += u64::from(bytes);
            line += if has_line { i64::from(step as i8) } else { 0 };
            if end / 2 > instruction {
                return Some(if minor < 10 { before } else { line });
            }
        }
        return Some(line);
    }
    // Only an entry's first byte has its top bit set. It holds the entry's form and its length.
    for entry in table.chunk_by(|_, next| next & 128 == 0) {
        line = line.checked_add(match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => signed(&entry[1..])?,
            _ => 0,
        })?;
        end += u64::from(entry[0] & 7) + 1;
        if end > instruction {
            return Some(line);
        }
    }
    None
}

/// Six bits to a byte, the lowest first; bit 6 says that more follow. The lowest bit of all is the sign.
fn signed(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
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

    use super::*;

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
            assert!(line_offset(11, &table, instruction).is_none() || !table.is_empty());
            assert!([9, 10].iter().all(|&minor| line_offset(minor, &table, instruction).is_some()));
        }
    }
}
