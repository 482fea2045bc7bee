//! gpuwhy's threads count against the same `ulimit -u` as the job's.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, getrlimit, getuid};

/// About twice what the watcher, the sampler and their helpers have at once.
const NEEDED: u64 = 64;
/// Above this, counting would slow every start for a share that does not matter.
const AMPLE: u64 = 64 * NEEDED;

/// The limit, if gpuwhy would take much of what is left of it. Root is exempt.
pub fn too_few_processes() -> Option<u64> {
    let limit = getrlimit(Resource::Nproc).current.filter(|limit| *limit <= AMPLE && !getuid().is_root())?;
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = processes.filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok());
    let tasks = processes.filter_map(|process| fs::metadata(process.path().join("task")).ok());
    // The folder has a link for each thread, and two more.
    let own =
        tasks.filter(|tasks| tasks.uid() == getuid().as_raw()).map(|tasks| tasks.nlink().saturating_sub(2));
    (own.sum::<u64>() + NEEDED > limit).then_some(limit)
}
