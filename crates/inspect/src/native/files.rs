//! What an executable or a library on disk says of itself.

use gpuwhy_recording::snapshot::Frame;

use super::module::Module;

/// For each of these addresses in the file, its frames: inlined ones first. The addresses must be sorted.
pub fn frames_in_file(path: &str, sorted: &[u64]) -> Option<Vec<Vec<Frame>>> {
    Some(super::symbols::describe(&Module::open(path)?, sorted))
}

/// The linker's identifier of the build, in hexadecimal.
pub fn build_id(path: &str) -> Option<String> {
    // A note begins with three words and its owner's name, "GNU".
    const HEADER: usize = 16;
    let module = Module::open(path)?;
    let (_, note) = module.section(".note.gnu.build-id")?;
    Some(note.get(HEADER..)?.iter().take(32).map(|byte| format!("{byte:02x}")).collect())
}
