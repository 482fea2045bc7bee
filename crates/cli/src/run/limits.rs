//! gpuwhy runs under the job's limits, and its threads count against the same `ulimit -u`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::RwLock;
use std::thread::{Builder, scope};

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

/// The limit in KiB, if the watcher could not even start within it.
pub fn too_little_data() -> Option<u64> {
    const LEAST: u64 = 32 << 20;
    getrlimit(Resource::Data).current.filter(|limit| *limit < LEAST).map(|limit| limit >> 10)
}

/// For the limits that counting misses: a cgroup's, and the user's processes in other containers. It tries as many
/// threads as the watcher starts with, and few more, since the job may want one meanwhile.
pub fn has_room_for_threads() -> bool {
    const THREADS: usize = 8;
    let gate = RwLock::new(());
    scope(|scope| {
        let _closed = gate.write();
        let start = || Builder::new().stack_size(64 << 10).spawn_scoped(scope, || drop(gate.read()));
        (0..THREADS).all(|_| start().is_ok())
    })
}
