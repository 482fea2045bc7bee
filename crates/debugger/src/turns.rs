//! Attaches to one GPU take turns: the driver has left some unanswered when several ran there at once.
//!
//! The locks are on folders that every user can open, and that no other machine shares.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuwhy_inspect::proc::Mapping;

use crate::session::{Limit, Stop};

const GPUS: &str = "/proc/driver/nvidia/gpus";
/// A process maps 64 KiB of each GPU that it can see, and this much of one on which it has a context.
const CONTEXT_BYTES: u64 = 2 << 20;

/// The turn lasts until the files are dropped.
pub fn take(pid: u32, limit: Limit<'_>) -> Result<Vec<File>, Stop> {
    let mappings = Mapping::all(pid).unwrap_or_default();
    let contexts = mappings.iter().filter(|mapping| mapping.range.end - mapping.range.start >= CONTEXT_BYTES);
    let minors: Vec<_> = contexts.filter_map(|mapping| mapping.path.strip_prefix("/dev/nvidia")).collect();
    lock(&folders(Path::new(GPUS), &minors), limit)
}

/// Those of the GPUs with these device numbers, or else of all. Everyone locks them in the same order.
fn folders(gpus: &Path, minors: &[&str]) -> Vec<PathBuf> {
    let mut all: Vec<_> =
        fs::read_dir(gpus).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    all.sort();
    let is_used = |folder: &&PathBuf| {
        let about = fs::read_to_string(folder.join("information")).unwrap_or_default();
        about
            .lines()
            .filter_map(|line| line.strip_prefix("Device Minor:"))
            .any(|minor| minors.contains(&minor.trim()))
    };
    let used: Vec<_> = all.iter().filter(is_used).cloned().collect();
    [used, all]
        .into_iter()
        .find(|folders| !folders.is_empty())
        .unwrap_or_else(|| gpus.parent().into_iter().map(Into::into).collect())
}

fn lock(folders: &[PathBuf], limit: Limit<'_>) -> Result<Vec<File>, Stop> {
    limit.check()?;
    let folders: Vec<_> = folders.iter().filter_map(|folder| File::open(folder).ok()).collect();
    for folder in &folders {
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            limit.sleep(Duration::from_millis(50))?;
        }
    }
    Ok(folders)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::time::Instant;

    use super::*;

    #[test]
    fn attaches_take_turns_only_on_the_same_gpu() {
        let gpus = tempfile::tempdir().unwrap();
        for (bus, minor) in [("0000:18:00.0", 1), ("0000:2a:00.0", 0)] {
            fs::create_dir(gpus.path().join(bus)).unwrap();
            fs::write(
                gpus.path().join(bus).join("information"),
                format!("IRQ: 1\nDevice Minor: \t {minor}\n"),
            )
            .unwrap();
        }
        let cancel = &AtomicBool::new(false);
        let take =
            |minors: &[&str], deadline| lock(&folders(gpus.path(), minors), Limit { deadline, cancel });
        let soon = || Some(Instant::now() + Duration::from_millis(100));
        let first = take(&["0"], None).unwrap();
        assert_eq!(take(&["1"], None).unwrap().len(), 1);
        assert_eq!(take(&["0"], soon()).unwrap_err(), Stop::Deadline);
        assert_eq!(take(&[], soon()).unwrap_err(), Stop::Deadline, "an unknown GPU may be any");
        drop(first);
        assert_eq!(take(&[], None).unwrap().len(), 2);
    }
}
