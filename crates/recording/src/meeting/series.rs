//! A folder of numbered files, in which whoever creates the next one has won. Only the latest is kept.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub struct Series(pub PathBuf);

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}

/// Opening a folder makes NFS check it anew, whereas it may go on denying a new name for a minute.
pub fn names(folder: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        entries => Some(entries?),
    };
    Ok(entries.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()))
}

impl Series {
    fn numbers(&self) -> io::Result<Vec<u64>> {
        Ok(names(&self.0)?.filter_map(|name| name.parse().ok()).collect())
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.0.join(number.to_string())
    }

    pub fn latest(&self) -> io::Result<Option<u64>> {
        Ok(self.numbers()?.into_iter().max())
    }

    pub fn claim(&self, number: u64, content: &[u8]) -> io::Result<bool> {
        make_folder(&self.0)?;
        match private().create_new(true).open(self.path(number)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            file => file?.write_all(content)?,
        }
        // The number may have been used and cleared away since the caller last looked.
        let numbers = self.numbers()?;
        let latest = numbers.iter().copied().max().unwrap_or(number);
        numbers.iter().filter(|old| **old < latest).for_each(|old| drop(fs::remove_file(self.path(*old))));
        Ok(latest == number)
    }
}
