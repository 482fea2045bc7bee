//! Makes up for two flaws in how the CUDA toolkit names inlined functions.

use std::collections::{BTreeSet, HashMap};

use super::Row;

/// ptxas writes a name only when the calling row changes, so in `while (peek(flag)) __nanosleep(9);` the
/// second `peek` keeps the name `__nanosleep`. Such a row takes the name that its line has elsewhere.
pub fn repair_names(rows: &mut [Row]) {
    let place = |row: &Row| (row.file, row.line);
    let call = |rows: &[Row], row: &Row| rows.get((row.caller as usize).wrapping_sub(1)).map(place);
    let named = || rows.iter().filter(|row| row.named && row.caller != 0);
    let by_call: HashMap<_, _> = named().map(|row| ((place(row), call(rows, row)), row.name)).collect();
    let by_place: HashMap<_, _> = named().map(|row| (place(row), row.name)).collect();
    let mut named_in = 0;
    for at in 0..rows.len() {
        let row = rows[at];
        if row.named {
            named_in = row.file;
        } else if let Some(&name) = by_call.get(&(place(&row), call(rows, &row))) {
            rows[at].name = name;
        } else if row.file != named_in {
            rows[at].name = by_place.get(&place(&row)).copied().flatten();
        }
    }
}

/// Finds where each unit's names start in `.debug_str`. A unit's header should say, but for sm_90 nvlink
/// joins the strings of all units and leaves every base at zero.
pub struct StringBases<'a> {
    strings: &'a [u8],
    /// The end of the names of the units so far.
    used: usize,
}

impl<'a> StringBases<'a> {
    pub fn new(strings: &'a [u8]) -> Self {
        Self { strings, used: 0 }
    }

    /// The base of the next unit, whose names are at the given offsets from it.
    pub fn next(&mut self, declared: usize, names: &BTreeSet<u32>) -> usize {
        let Some(&last) = names.last() else { return declared };
        let starts_name = |at: usize| at < self.strings.len() && (at == 0 || self.strings[at - 1] == 0);
        let fits =
            |&base: &usize| starts_name(base) && names.iter().all(|&name| starts_name(base + name as usize));
        let found = if declared == 0 { (self.used..self.strings.len()).find(fits) } else { Some(declared) };
        self.used = found.map_or(self.strings.len(), |base| self.used.max(base + last as usize + 1));
        found.unwrap_or(declared)
    }
}
