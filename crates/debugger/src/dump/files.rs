//! The files that the driver writes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The `*.core` files of a folder, whole or not, by name.
pub fn cores(folder: &Path) -> Vec<PathBuf> {
    let mut cores = entries(folder);
    cores.retain(|path| path.extension().is_some_and(|extension| extension == "core"));
    cores
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|e| e.path()).collect();
    paths.sort();
    paths
}

/// The driver writes from front to back, and ELF's section table comes last.
pub fn is_complete(path: &Path) -> bool {
    let check = || {
        let file = path.is_file().then(|| File::open(path).ok())??;
        let field = |offset: u64, length: usize| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes[..length], offset).ok().map(|()| u64::from_le_bytes(bytes))
        };
        let table = field(40, 8).filter(|&table| table != 0)?;
        // A count that the header cannot hold is the size of the first section.
        let count = field(60, 2).filter(|&count| count != 0).or_else(|| field(table.checked_add(32)?, 8))?;
        let end = count.checked_mul(field(58, 2)?)?.checked_add(table)?;
        Some(
            field(0, 4)? == u64::from_le_bytes(*b"\x7fELF\0\0\0\0")
                && count > 0
                && file.metadata().ok()?.len() >= end,
        )
    };
    check().unwrap_or(false)
}
