//! Reads Python's strings, integers, dictionaries and attributes. The process runs on, so any read may fail.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::layout::{self, Layout};
use crate::memory::Memory;

/// Bounds on what a torn read can make us copy.
const MOST_CHARS: u64 = 4096;
const MOST_BYTES: u64 = 1 << 20;
const MOST_ENTRIES: u64 = 1 << 16;

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;

/// For one sample: what it remembers by address may be freed later.
pub struct Objects<'a> {
    pub memory: &'a Memory,
    pub layout: Layout,
    type_names: RefCell<HashMap<u64, Option<Rc<str>>>>,
    keys: RefCell<HashMap<u64, Option<String>>>,
}

pub fn non_null(pointer: Option<u64>) -> Option<u64> {
    pointer.filter(|&pointer| pointer != 0)
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a Memory, layout: Layout) -> Self {
        Self { memory, layout, type_names: RefCell::default(), keys: RefCell::default() }
    }

    /// The word at this offset from the end of the object's header.
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.u64(object, self.layout.header + offset)
    }

    fn class(&self, object: u64) -> Option<u64> {
        self.memory.u64(non_null(Some(object))?, self.layout.header - 8)
    }

    pub fn type_name(&self, object: u64) -> Option<Rc<str>> {
        let class = self.class(object)?;
        let read = || Some(self.memory.name(self.field(class, layout::TYPE_NAME)?)?.into());
        self.type_names.borrow_mut().entry(class).or_insert_with(read).clone()
    }

    pub fn is(&self, object: u64, type_name: &str) -> bool {
        self.type_name(object).as_deref() == Some(type_name)
    }

    pub fn bytes(&self, object: u64) -> Option<Vec<u8>> {
        let length = self.field(object, 0)?.min(MOST_BYTES);
        Some(self.memory.bytes(object + self.layout.header + layout::BYTES_DATA, length as usize))
    }

    pub fn string(&self, object: u64) -> Option<String> {
        let Layout { minor, header, free_threaded, .. } = self.layout;
        let [length, _hash, state] = self.memory.words(object.checked_add(header)?, 3).try_into().ok()?;
        let state = state >> if free_threaded.is_some() && minor >= 14 { 8 } else { 2 };
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let (ascii_end, compact_end) = if minor >= 12 { (8, 24) } else { (16, 40) };
        let state_at = object + header + layout::STRING_STATE;
        let data = match (is_compact, is_ascii) {
            (true, true) => state_at + ascii_end,
            (true, false) => state_at + compact_end,
            (false, _) => self.memory.u64(state_at, compact_end)?,
        };
        if length > MOST_CHARS || ![1, 2, 4].contains(&width) {
            return None;
        }
        let bytes = self.memory.bytes(data, length as usize * width);
        let code = |unit: &[u8]| unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
        Some(bytes.chunks(width).map(|unit| char::from_u32(code(unit)).unwrap_or('\u{fffd}')).collect())
    }

    /// A positive integer of up to 60 bits.
    pub fn integer(&self, object: u64) -> Option<u64> {
        let [size, digits] = self.memory.words(object.checked_add(self.layout.header)?, 2).try_into().ok()?;
        match if self.layout.minor >= 12 { size >> 3 } else { size } {
            1 => Some(digits & 0xffff_ffff),
            2 => Some(digits >> 32 << 30 | digits & 0xffff_ffff),
            _ => None,
        }
    }

    /// An `int` that is not negative.
    pub fn natural(&self, object: u64) -> Option<u64> {
        // From 3.12 the lowest bits of the size are 0 for positive, 1 for zero and 2 for negative.
        let size = self.field(object, 0).filter(|_| self.is(object, "int"))?;
        match if self.layout.minor >= 12 { size & 3 } else { u64::from(size == 0) } {
            0 => self.integer(object),
            1 => Some(0),
            _ => None,
        }
    }

    /// The first items of a tuple or a list.
    pub fn items(&self, object: u64, most: u64) -> Option<Vec<u64>> {
        let first = match &*self.type_name(object)? {
            "list" => self.field(object, 8)?,
            // 3.14 puts a tuple's hash first.
            "tuple" => object + self.layout.header + if self.layout.minor >= 14 { 16 } else { 8 },
            _ => return None,
        };
        Some(self.memory.words(first, self.field(object, 0)?.min(most) as usize))
    }

    /// A dictionary's keys and values.
    pub fn entries(&self, dict: u64) -> Option<Vec<(u64, u64)>> {
        self.pairs(self.field(dict, layout::DICT_KEYS)?, self.field(dict, layout::DICT_VALUES)?)
    }

    /// Instances of one class share their keys, and then each has an array of values.
    fn pairs(&self, keys: u64, values: u64) -> Option<Vec<(u64, u64)>> {
        let [_, sizes, _, newer_count, older_count] = self.memory.words(keys, 5).try_into().ok()?;
        let (count, start, has_hashes) = if self.layout.minor >= 11 {
            let [_, index_bits, kind, ..] = sizes.to_ne_bytes();
            (newer_count, 32 + (1 << index_bits.min(32)), kind == 0)
        } else {
            let index_bytes =
                [0xff, 0xffff].iter().position(|&most| sizes <= most).map_or(4, |n| n as u64 + 1);
            (older_count, 40 + sizes.min(1 << 32) * index_bytes, true)
        };
        let (mut count, width) = (count.min(MOST_ENTRIES) as usize, 2 + usize::from(has_hashes));
        let words = self.memory.words(keys + start, count * width);
        let mut pairs: Vec<_> = words.chunks_exact(width).map(|e| (e[width - 2], e[width - 1])).collect();
        if values != 0 {
            let mut first = values;
            if self.layout.minor >= 13 {
                let [capacity] = self.memory.array(values, 0)?;
                (first, count) = (values + 8, count.min(capacity.into()));
            }
            pairs = pairs.into_iter().map(|(key, _)| key).zip(self.memory.words(first, count)).collect();
        }
        pairs.retain(|&(key, value)| key != 0 && value != 0);
        Some(pairs)
    }

    /// The names and values in an instance's or a module's `__dict__`.
    pub fn attributes(&self, object: u64) -> Option<Vec<(u64, u64)>> {
        let Layout { minor, shared_keys, free_threaded, .. } = self.layout;
        let class = self.class(object)?;
        let flags = self.field(class, layout::TYPE_FLAGS)?;
        if minor < 11 || flags & MANAGED_DICT == 0 {
            let offset = self.field(class, layout::TYPE_DICT_OFFSET).filter(|&offset| offset as i64 > 0)?;
            return self.entries(non_null(self.memory.u64(object, offset))?);
        }
        let before = |bytes: u64| self.memory.u64(object.checked_sub(bytes)?, 0);
        let values = match (minor, before(if free_threaded.is_some() { 8 } else { 24 })?) {
            (12, tagged) if tagged & 1 != 0 => tagged.wrapping_add(1),
            (_, dict @ 1..) => return self.entries(dict),
            (11, _) => non_null(before(32))?,
            (13.., _) if flags & INLINE_VALUES != 0 => {
                object.checked_add(self.field(class, layout::TYPE_SIZE)?)?
            }
            _ => return None,
        };
        self.pairs(self.memory.u64(class, shared_keys)?, values)
    }

    /// The value whose key is this string.
    pub fn find(&self, entries: &[(u64, u64)], name: &str) -> Option<u64> {
        let mut keys = self.keys.borrow_mut();
        let mut is_it = |key| keys.entry(key).or_insert_with(|| self.string(key)).as_deref() == Some(name);
        entries.iter().find(|&&(key, _)| is_it(key)).map(|&(_, value)| value)
    }

    pub fn attribute(&self, object: u64, name: &str) -> Option<u64> {
        self.find(&self.attributes(object)?, name)
    }
}
