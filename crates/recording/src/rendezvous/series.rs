//! A folder of numbered files, in which whoever creates the next one has won. Only the latest is kept.

use std::fs;
use std::io::{self, Write};

use crate::Folder;

const TRIES: usize = 4;

/// `None` for what is missing.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// On NFS, a file that another node replaces or removes is gone at once, even for those who have it open. The
/// error makes the client forget it, so the next try gets the new one.
pub fn unless_stale<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let is_stale = |error: &io::Error| error.kind() == io::ErrorKind::StaleNetworkFileHandle;
    (1..TRIES)
        .find_map(|_| Some(attempt()).filter(|result| !result.as_ref().is_err_and(is_stale)))
        .unwrap_or_else(attempt)
}

/// NFS believes what it knows of a folder's names, present or missing, for up to a minute. Opening the folder for
/// reading makes it ask the server whether that has changed, and `O_PATH` does not. Nothing is listed.
pub fn revalidated(folder: Folder) -> io::Result<Folder> {
    fs::read_dir(folder.at(""))?;
    Ok(folder)
}

/// It revalidates the folder too.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stale_handle_is_tried_again_and_not_for_ever() {
        let tries = |error: rustix::io::Errno, failures: usize| {
            let mut made = 0;
            let result = unless_stale(|| {
                made += 1;
                if made <= failures { Err(error.into()) } else { Ok(()) }
            });
            (made, result.is_ok())
        };
        assert_eq!(tries(rustix::io::Errno::STALE, 2), (3, true));
        assert_eq!(tries(rustix::io::Errno::STALE, 99), (TRIES, false));
        assert_eq!(tries(rustix::io::Errno::IO, 2), (1, false));
    }
}
