//! A process's environment variables, as its own `getenv` would give them now.
//!
//! `/proc/PID/environ` lacks those that were set later, and `setproctitle` overwrites it.

use object::read::elf::{FileHeader, SectionHeader};
use object::{NativeEndian, ReadCache, elf};

use super::files::{open_plain, read};
use super::maps::Mapping;
use super::process::live_thread;
use crate::memory::Memory;

const MOST_VARIABLES: usize = 1 << 16;
/// The kernel's limit on one variable.
const MOST_BYTES: usize = 128 << 10;
const MOST_TABLE_BYTES: u64 = 1 << 20;
/// `setenv` may move the array while it is read.
const ATTEMPTS: usize = 3;

type Variables = Vec<(String, String)>;

/// Those of the named variables that are set and can be read, in the order asked.
pub fn environment(pid: u32, names: &[&str]) -> Variables {
    let reader = live_thread(pid);
    in_memory(reader, names).unwrap_or_else(|| select(at_start(reader).split('\0'), names))
}

/// As [`environment`], but `None` if it cannot be read or was wiped. A variable that is missing is then truly unset.
pub fn known_environment(pid: u32, names: &[&str]) -> Option<Variables> {
    let reader = live_thread(pid);
    in_memory(reader, names).or_else(|| {
        let all = at_start(reader);
        let entries = all.strip_suffix('\0')?.split('\0');
        // A title is padded with zeros or spaces.
        entries.clone().all(|entry| entry.contains('=')).then(|| select(entries, names))
    })
}

fn at_start(tid: u32) -> String {
    read(format!("/proc/{tid}/environ")).unwrap_or_default()
}

fn select<'a>(entries: impl Iterator<Item = &'a str> + Clone, names: &[&str]) -> Variables {
    let value = |name: &str| entries.clone().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    names.iter().filter_map(|&name| Some((name.to_owned(), value(name)?.to_owned()))).collect()
}

fn in_memory(tid: u32, names: &[&str]) -> Option<Variables> {
    let memory = Memory::open(tid).ok()?;
    let environ = memory.u64(slot_for_environ(tid)?, 0)?;
    let entries = (0..ATTEMPTS).find_map(|_| {
        let array = memory.u64(environ, 0)?;
        named_entries(&memory, array, names).filter(|_| memory.u64(environ, 0) == Some(array))
    })?;
    Some(select(entries.iter().map(String::as_str), names))
}

/// Of the other variables, which may be secrets, only as much is copied as tells them from these.
fn named_entries(memory: &Memory, array: u64, names: &[&str]) -> Option<Vec<String>> {
    let longest = names.iter().map(|name| name.len()).max().unwrap_or(0);
    let chunks =
        (0..MOST_VARIABLES as u64).step_by(256).map(|first| memory.words(array.wrapping_add(8 * first), 256));
    let mut entries = Vec::new();
    for entry in chunks.take_while(|chunk| !chunk.is_empty()).flatten() {
        if entry == 0 {
            return Some(entries);
        }
        let start = Some(memory.bytes(entry, longest + 1)).filter(|start| !start.is_empty())?;
        if names
            .iter()
            .any(|name| start.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
        {
            let bytes =
                [1024, MOST_BYTES].into_iter().map(|n| memory.bytes(entry, n)).find(|b| b.contains(&0))?;
            entries.push(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned());
        }
    }
    None
}

/// Where the C library keeps the address of `environ`, which may lie in the program and not in the library.
fn slot_for_environ(tid: u32) -> Option<u64> {
    let maps = read(format!("/proc/{tid}/maps")).ok()?;
    let mut mappings = maps.lines().rev().filter(|line| line.contains("/l")).filter_map(Mapping::parse);
    let is_libc = |name: &str| ["libc.so", "libc-2.", "ld-musl-"].iter().any(|start| name.starts_with(start));
    let libc = mappings.find(|mapping| mapping.offset == 0 && is_libc(mapping.file_name()))?;

    // The file is not mapped, since it could shrink meanwhile.
    let file = ReadCache::new(open_plain(&format!("/proc/{tid}/root{}", libc.path))?);
    let sections =
        elf::FileHeader64::<NativeEndian>::parse(&file).ok()?.sections(NativeEndian, &file).ok()?;
    let (_, relocations) = sections.section_by_name(NativeEndian, b".rela.dyn")?;
    let is_small = |name: &[u8]| {
        sections
            .section_by_name(NativeEndian, name)
            .is_some_and(|(_, s)| s.sh_size(NativeEndian) <= MOST_TABLE_BYTES)
    };
    if !is_small(b".rela.dyn") || !is_small(b".dynsym") {
        return None;
    }
    let symbols = sections.symbols(NativeEndian, &file, elf::SHT_DYNSYM).ok()?;
    let is_environ = |relocation: &&elf::Rela64<NativeEndian>| {
        let symbol = symbols.symbol(object::SymbolIndex(relocation.r_sym(NativeEndian, false) as usize));
        symbol.is_ok_and(|symbol| symbols.symbol_name(NativeEndian, symbol) == Ok(b"__environ"))
    };
    let (relocations, _) = relocations.rela(NativeEndian, &file).ok()??;
    libc.range.start.checked_add(relocations.iter().find(is_environ)?.r_offset.get(NativeEndian))
}
