//! Who holds the `flock` or `fcntl` lock for which a process waits.

use procfs_core::{FromBufRead, Lock, LockKind, LockType, Locks};

use crate::proc::{self, Descriptor};

/// The host's `/proc/locks`.
pub struct FileLocks {
    held: Vec<Lock>,
    wanted: Vec<Lock>,
}

impl FileLocks {
    pub fn read() -> Self {
        let text = proc::read("/proc/locks").unwrap_or_default();
        let (wanted, held): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.contains("->"));
        Self { held: parse(held), wanted: parse(wanted) }
    }

    /// Empty if no holder is on this host, or in our PID namespace.
    pub fn holders(&self, waiter: u32, file: &Descriptor, job: &[(u32, &[Descriptor])]) -> Vec<u32> {
        let inode = file.status().map(|status| status.stx_ino);
        let is_ours =
            |lock: &&Lock| Some(lock.inode) == inode && lock.pid.is_none_or(|pid| pid as u32 == waiter);
        let wanted: Vec<&Lock> = self.wanted.iter().filter(is_ours).collect();
        let blocks = |held: &Lock| wanted.iter().any(|wanted| conflict(held, wanted));

        // The table names whoever took a lock, but a `flock` or an open file's lock passes to children.
        let mut holders = Vec::new();
        for &(pid, descriptors) in job {
            let mut infos =
                descriptors.iter().filter(|other| other.target == file.target).map(Descriptor::info);
            if infos
                .any(|info| parse(info.lines().filter_map(|l| l.strip_prefix("lock:"))).iter().any(blocks))
            {
                holders.push(pid);
            }
        }
        let is_accounted_for = |pid: u32| !holders.is_empty() && job.iter().any(|&(known, _)| known == pid);
        let is_alive = |pid| proc::thread_exists(pid, proc::live_thread(pid));
        let takers =
            self.held.iter().filter(|held| blocks(held)).filter_map(|held| u32::try_from(held.pid?).ok());
        let takers: Vec<u32> = takers.filter(|&pid| !is_accounted_for(pid) && is_alive(pid)).collect();
        holders.extend(takers);
        holders.sort_unstable();
        holders.dedup();
        holders
    }
}

fn parse<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Lock> {
    lines.into_iter().filter_map(|line| Locks::from_buf_read(line.as_bytes()).ok()?.0.pop()).collect()
}

fn conflict(a: &Lock, b: &Lock) -> bool {
    let file = |lock: &Lock| (lock.devmaj, lock.devmin, lock.inode, lock.lock_type == LockType::FLock);
    let reaches = |a: &Lock, b: &Lock| a.offset_last.is_none_or(|last| last >= b.offset_first);
    let is_own = a.pid == b.pid && a.lock_type == LockType::Posix && b.lock_type == LockType::Posix;
    let excludes = [a, b].iter().any(|lock| matches!(lock.kind, LockKind::Write));
    file(a) == file(b) && reaches(a, b) && reaches(b, a) && excludes && !is_own
}
