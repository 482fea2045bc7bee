//! Disk that is set aside beforehand, so that an incident can be written when the disk is full.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;

use crate::folder::{Folder, Inside};

const NAME: &str = "reserve";
/// An incident of a few ranks takes some kilobytes, and the manifest and the status follow it.
const LEAST_BYTES: u64 = 16 << 10;
const MOST_BYTES: u64 = 256 << 10;

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub struct Reserve {
    pub bytes: u64,
    file: Option<File>,
}

impl Reserve {
    pub fn new(folder: &Folder, keep: u64) -> Self {
        let disk = rustix::fs::statvfs(folder.at(".").as_ref());
        let free = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let mut reserve =
            Self { bytes: (keep / 16).min(free / 4).clamp(LEAST_BYTES, MOST_BYTES), file: None };
        let _ = reserve.fill(folder);
        reserve
    }

    /// Fails only if the disk is full.
    pub fn fill(&mut self, folder: &Folder) -> io::Result<()> {
        if self.file.is_none() {
            let write = |mut file: File| file.write_all(&vec![0; self.bytes as usize]).map(|()| file);
            match folder.create(NAME).and_then(write).inspect_err(|_| folder.remove(NAME)) {
                Ok(file) => self.file = Some(file),
                Err(error) if is_full(&error) => return Err(error),
                // Under `ulimit -f`, say, a smaller one may do.
                Err(_) => self.bytes /= 2,
            }
        }
        Ok(())
    }

    /// Turns the reserve itself into the file, so that whoever fills the disk cannot take the space in between.
    /// Gives whether that worked. What is left over is free afterwards.
    pub fn spend(&mut self, folder: &Folder, path: Inside, bytes: &[u8]) -> bool {
        let write = |file: File| {
            file.write_all_at(bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_data()?;
            fs::rename(folder.at(NAME), path)
        };
        self.file.take().is_some_and(|file| write(file).inspect_err(|_| folder.remove(NAME)).is_ok())
    }

    pub fn release(&mut self, folder: &Folder) {
        if self.file.take().is_some() {
            folder.remove(NAME);
        }
    }
}
