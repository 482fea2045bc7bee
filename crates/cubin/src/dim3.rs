//! Sizes of grids and blocks, and positions in them, as debuggers print them.

/// Reads "1,0,0".
pub fn parse(text: &str) -> Option<[u32; 3]> {
    let mut parts = text.split(',').map(|part| part.trim().parse().ok());
    let found = [parts.next()??, parts.next()??, parts.next()??];
    parts.next().is_none().then_some(found)
}

/// How many positions come before this one. `None` if it lies outside, or they are too many to count.
pub fn linear(at: [u32; 3], size: [u32; 3]) -> Option<u64> {
    let step = |index: u64, (at, side): (u32, u32)| {
        index.checked_mul(side.into())?.checked_add((at < side).then_some(at)?.into())
    };
    at.into_iter().zip(size).rev().try_fold(0, step).filter(|index| *index < u64::MAX)
}
