//! A folder of numbered files, in which whoever creates the next one has won. Only the latest is kept.

use std::fs;
use std::io::{self, Write};

use crate::Folder;

/// `None` for what is missing.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Opening a folder makes NFS check it anew, whereas it may go on denying a new name for a minute.
pub fn names(folder: Option<&Folder>) -> io::Result<impl Iterator<Item = String> + use<>> {
    let entries = folder.map_or(Ok(None), |folder| found(fs::read_dir(folder.at(""))))?;
    Ok(entries.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()))
}

fn numbers(series: &Folder) -> io::Result<Vec<u64>> {
    Ok(names(Some(series))?.filter_map(|name| name.parse().ok()).collect())
}

pub fn latest(series: &Folder) -> io::Result<Option<u64>> {
    Ok(numbers(series)?.into_iter().max())
}

pub fn claim(series: &Folder, number: u64, content: &[u8]) -> io::Result<bool> {
    match series.create_new(&number.to_string()) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
        file => file?.write_all(content)?,
    }
    // The number may have been used and cleared away since the caller last looked.
    let numbers = numbers(series)?;
    let latest = numbers.iter().copied().max().unwrap_or(number);
    numbers.iter().filter(|old| **old < latest).for_each(|old| series.remove(&old.to_string()));
    Ok(latest == number)
}
