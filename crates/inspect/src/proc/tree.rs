//! A process's descendants.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use gpuwhy_recording::snapshot::RunState;

use super::files::{numbered_entries, read};
use super::process::{process_state, threads, zombie_status};
use super::stat::Stat;

/// The live processes below `root`, parents before their children.
pub fn descendants(root: u32) -> Vec<u32> {
    if Path::new("/proc/thread-self/children").exists() {
        walk(root, listed_children)
    } else {
        let mut children = scanned_children();
        walk(root, |pid| children.remove(&pid).unwrap_or_default())
    }
}

/// The children that have ended and have not been reaped, with their statuses.
pub fn zombies(parent: u32) -> impl Iterator<Item = (u32, i32)> {
    listed_children(parent).into_iter().filter_map(|pid| Some((pid, zombie_status(pid)?)))
}

fn walk(root: u32, mut children: impl FnMut(u32) -> Vec<u32>) -> Vec<u32> {
    let mut seen = HashSet::from([root]);
    let mut tree = vec![root];
    let mut next = 0;
    while let Some(&pid) = tree.get(next) {
        let alive =
            |&pid: &u32| Stat::of_thread(pid, pid).is_some_and(|s| process_state(pid, &s) != RunState::Ended);
        tree.extend(children(pid).into_iter().filter(|&child| seen.insert(child)).filter(alive));
        next += 1;
    }
    tree.split_off(1)
}

pub(super) fn listed_children(pid: u32) -> Vec<u32> {
    let lists =
        threads(pid).into_iter().filter_map(|tid| read(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists.collect::<String>().split_ascii_whitespace().filter_map(|child| child.parse().ok()).collect()
}

fn scanned_children() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in numbered_entries("/proc") {
        if let Some(stat) = Stat::of_thread(pid, pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_scan_finds_what_the_kernel_lists() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(scanned_children()[&std::process::id()].contains(&child.id()));
        assert!(descendants(std::process::id()).contains(&child.id()));
        child.wait().unwrap();
    }
}
