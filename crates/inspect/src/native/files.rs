//! What an executable or a library on disk says of itself.

use gpuwhy_recording::snapshot::Frame;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PN_XNUM};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache};

use super::module::Module;
use crate::proc::open_plain;

/// For each of these addresses in the file, its frames: inlined ones first. The addresses must be sorted.
pub fn frames_in_file(path: &str, sorted: &[u64]) -> Option<Vec<Vec<Frame>>> {
    Some(super::symbols::describe(&Module::open(path)?, sorted))
}

/// The linker's identifier of the build, in hexadecimal. The file is not mapped, so it may shrink meanwhile.
pub fn build_id(path: &str) -> Option<String> {
    const MOST_NOTE_BYTES: u64 = 64 << 10;
    let file = ReadCache::new(open_plain(path)?);
    let header =
        FileHeader64::<NativeEndian>::parse(&file).ok().filter(|h| h.e_phnum(NativeEndian) != PN_XNUM)?;
    let segments = header.program_headers(NativeEndian, &file).ok()?.iter();
    let small = segments.filter(|segment| segment.p_filesz(NativeEndian) <= MOST_NOTE_BYTES);
    let lists = small.filter_map(|segment| segment.notes(NativeEndian, &file).ok()?).take(16);
    let mut notes = lists.flat_map(|mut notes| std::iter::from_fn(move || notes.next().ok()?));
    let note =
        notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)?;
    Some(note.desc().iter().take(32).map(|byte| format!("{byte:02x}")).collect())
}
