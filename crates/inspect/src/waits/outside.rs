//! What processes that were not sampled hold. Any of them could end a wait.

use std::collections::HashSet;
use std::os::unix::fs::DirEntryExt;

use crate::proc::{self, Descriptor, Mapping, Stat};

/// For all other processes together.
const MOST_READ: usize = 4 * proc::MOST_DESCRIPTORS;

/// The inodes of the pipes and sockets that other readable processes hold. `None` if they are too many to tell.
pub fn pipes_and_sockets(job: &HashSet<u32>) -> Option<HashSet<u64>> {
    let started = |pid: u32| Stat::of_thread(pid, pid).map(|stat| stat.started_ticks);
    let job_started = job.iter().filter_map(|&pid| started(pid)).min();
    let parents =
        |pid| std::iter::successors(Some(pid), |&pid| Some(Stat::of_thread(pid, pid)?.parent)).take(64);
    let ancestors: HashSet<u32> = job.iter().min().into_iter().flat_map(|&pid| parents(pid)).collect();

    // An older process that is no ancestor has a job's descriptor only if it was sent one.
    let others = proc::numbered_entries("/proc").into_iter().filter(|pid| !job.contains(pid));
    let (related, strangers): (Vec<u32>, Vec<u32>) =
        others.partition(|&pid| ancestors.contains(&pid) || started(pid) >= job_started);
    let (mut inodes, mut read) = (HashSet::new(), 0);
    for (index, &pid) in related.iter().chain(&strangers).enumerate() {
        if read > MOST_READ {
            return (index >= related.len()).then_some(inodes);
        }
        let descriptors = Descriptor::all(pid).unwrap_or_default();
        read += descriptors.len();
        inodes.extend(descriptors.iter().filter_map(|held| held.pipe().or(held.socket())));
    }
    Some(inodes)
}

/// The semaphores that the job's parents and other children have mapped, and those that anyone may open by name.
pub fn semaphores(job: &HashSet<u32>, waiter: u32) -> HashSet<u64> {
    let parent = |pid| Stat::of_thread(pid, pid).map(|stat| stat.parent);
    let parents: HashSet<u32> = job.iter().filter_map(|&pid| parent(pid)).collect();
    let is_relative = |pid: &u32| parents.contains(pid) || parent(*pid).is_some_and(|pid| job.contains(&pid));
    let relatives =
        proc::numbered_entries("/proc").into_iter().filter(|pid| !job.contains(pid)).filter(is_relative);
    let mapped = relatives.flat_map(|pid| Mapping::all(pid).unwrap_or_default());

    // The names that multiprocessing and joblib make up are given to their own children only.
    let is_public = |name: &str| {
        name.starts_with("sem.") && !["sem.mp-", "sem.loky-"].iter().any(|p| name.starts_with(p))
    };
    let files = std::fs::read_dir(format!("/proc/{waiter}/root/dev/shm")).into_iter().flatten().flatten();
    let named: HashSet<u64> =
        files.filter(|file| is_public(&file.file_name().to_string_lossy())).map(|file| file.ino()).collect();
    let public = Mapping::all(waiter).unwrap_or_default().into_iter().filter(|m| named.contains(&m.inode));
    mapped.chain(public).filter_map(|mapping| mapping.semaphore()).collect()
}
