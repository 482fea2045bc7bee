//! Whether a thread is still in the same call of a GPU's driver, told from outside and without stopping it.
//!
//! A healthy job can be inside a wait at every stack sample, and a stuck one may spin. What tells them apart is the
//! stack's memory: within one call, only the driver's own frames change.

use std::ops::Range;

use super::call::{Call, unsigned};
use super::module::Modules;
use super::space::{AddressSpace, is_libc};
use super::spinner;
use crate::memory::Memory;
use crate::proc::{self, Mapping};

/// This much of a stack is read, from its top.
const REACH: u64 = 256 << 10;
/// The frames in which a wait spins take less than this. Changes that lie further apart are another call's.
const SPINNING_WORDS: usize = 256;
/// A thread that leaves its call rewrites some of this many words above the driver's frames.
const CALLER_WORDS: usize = 256;

/// A thread's stack memory at one moment, with a return address into the driver.
pub struct StackInCall {
    range: Range<u64>,
    words: Vec<u64>,
    /// The index of the outermost such address.
    entry: usize,
}

impl StackInCall {
    /// `is_driver` takes a library's file name.
    pub fn read(pid: u32, tid: u32, mappings: &[Mapping], is_driver: fn(&str) -> bool) -> Option<Self> {
        let (memory, top) = (Memory::open(pid).ok()?, proc::stack_top(pid, tid)?);
        let bottom = mappings.iter().find(|mapping| mapping.range.contains(&top))?.range.start;
        let range = bottom.max(top.saturating_sub(REACH))..top;
        let mut words = memory.words(range.start, (range.end - range.start) as usize / 8);
        let code_of = |is_it: fn(&str) -> bool| {
            let code = mappings.iter().filter(|mapping| mapping.executable && is_it(mapping.file_name()));
            let code: Vec<_> = code.map(|mapping| mapping.range.clone()).collect();
            move |word: &u64| code.iter().any(|code| code.contains(&unsigned(*word)))
        };
        // Above a thread's first frame lies its local storage.
        words.truncate(words.iter().rposition(code_of(is_libc)).unwrap_or(words.len()));
        // A caller's pointer to one of the driver's functions is no return address.
        let is_in_driver = code_of(is_driver);
        let returns = |word: &u64| is_in_driver(word) && Call::before(&memory, unsigned(*word)).is_some();
        Some(Self { range, entry: words.iter().rposition(returns)?, words })
    }

    /// Whether the thread leaves this call while `goes_on` holds. Its callers' frames are read without a pause, since
    /// a loop may be back in the driver within microseconds, with the same frames as before.
    pub fn is_left(
        &self,
        pid: u32,
        mappings: &[Mapping],
        is_driver: fn(&str) -> bool,
        goes_on: impl Fn() -> bool,
    ) -> Option<bool> {
        let (memory, modules) = (Memory::open(pid).ok()?, Modules::default());
        let space = AddressSpace::new(pid, mappings, &modules);
        // Callers' frames can hold return addresses of calls long past.
        let live = spinner::entry(&self.words, self.range.start, &memory, &space, |code| {
            is_driver(code.file_name())
        });
        let entry = live.map_or(self.entry, |(index, _)| index);
        let returns = |word: &u64| {
            let code =
                space.mapping(unsigned(*word)).filter(|code| code.executable && !is_driver(code.file_name()));
            code.is_some() && Call::before(&memory, unsigned(*word)).is_some()
        };
        let first = entry + self.words[entry..].iter().position(returns)?;
        let callers = &self.words[first..self.words.len().min(first + CALLER_WORDS)];
        while goes_on() {
            let now = memory.words(self.range.start + 8 * first as u64, callers.len());
            if now != callers {
                return (now.len() == callers.len()).then_some(true);
            }
        }
        Some(false)
    }

    /// Whether only the driver's own frames differ. A loop that is back in the same call looks so too.
    pub fn has_callers_of(&self, earlier: &Self) -> bool {
        self.range == earlier.range && earlier.words.get(self.entry..) == Some(&self.words[self.entry..])
    }

    /// For readings that lie far apart. In doubt it is another call.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.range == earlier.range && is_same_call(&earlier.words, &self.words, self.entry)
    }
}

fn is_same_call(before: &[u64], now: &[u64], entry: usize) -> bool {
    let changes = || before.iter().zip(now).map(|(before, now)| before != now);
    let changed = changes().position(|differs| differs).zip(changes().rposition(|differs| differs));
    before.len() == now.len() && changed.is_none_or(|(low, high)| high < entry && high - low < SPINNING_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_in_a_few_of_the_drivers_frames_are_one_call() {
        let is_same = |changed: &[usize]| {
            let now: Vec<u64> = (0..2000).map(|index| changed.contains(&index).into()).collect();
            is_same_call(&[0; 2000], &now, 1000)
        };
        assert!(is_same(&[]) && is_same(&[900, 950]));
        assert!(!is_same(&[1200]) && !is_same(&[100, 950]));
    }
}
