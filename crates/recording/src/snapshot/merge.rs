//! Joins the snapshots of several watchers or hosts into one of the whole job.

use std::collections::HashSet;

use super::{Ending, Gap, RunState, Snapshot};

impl Snapshot {
    /// The first part gives the host, the time and `stall_ms`. Its processes come first and keep their `node`.
    /// Those of the other parts all get one, so a process without is the first part's own.
    ///
    /// It takes one part at a time, so they can be read as they are needed.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts = parts.into_iter();
        let mut whole = parts.next().unwrap_or_default();
        let mut gaps: HashSet<Gap> = whole.gaps.iter().cloned().collect();
        // The watchers of one host share a sampler.
        let mut sampled: HashSet<String> = whole.nodes.iter().map(|node| node.host.clone()).collect();
        for part in parts {
            whole.processes.extend(part.processes.into_iter().map(|mut process| {
                process.node.get_or_insert_with(|| part.host.clone());
                process
            }));
            whole.gaps.extend(part.gaps.into_iter().filter(|gap| gaps.insert(gap.clone())));
            whole.nodes.extend(part.nodes.into_iter().filter(|node| sampled.insert(node.host.clone())));
            whole.watchers.extend(part.watchers);
            whole.world_size = whole.world_size.max(part.world_size);
            whole.ending = Ending::of_both(whole.ending, part.ending);
        }
        whole
    }

    /// Leaves out the ended processes of each rank that has been started again.
    pub fn forget_replaced(&mut self) {
        let has_ended = |state| state == RunState::Ended;
        let live = self.processes.iter().filter(|process| !has_ended(process.host.state));
        let restarted: HashSet<u32> =
            live.filter(|process| process.activity.is_some()).filter_map(|process| process.rank).collect();
        self.processes.retain(|process| {
            process.exit.is_none() || process.rank.is_none_or(|rank| !restarted.contains(&rank))
        });
    }
}

impl Ending {
    /// A job has ended when all its parts have, and as the first that failed.
    fn of_both(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        first.zip(second).map(|(first, second)| if first == Self::Status(0) { second } else { first })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Process;

    fn part(host: &str, ending: Option<Ending>) -> Snapshot {
        let (processes, gaps) = (vec![Process::default()], vec![Gap::new("stacks", "of Yama")]);
        Snapshot { host: host.into(), processes, gaps, ending, ..Snapshot::default() }
    }

    #[test]
    fn processes_keep_their_hosts_and_gaps_are_told_once() {
        let whole = Snapshot::merge([part("a", None), part("a", None), part("b", None)]);
        let nodes: Vec<_> = whole.processes.iter().map(|process| process.node.as_deref()).collect();
        assert_eq!((whole.host.as_str(), nodes), ("a", vec![None, Some("a"), Some("b")]));
        assert_eq!(whole.gaps.len(), 1);
    }

    #[test]
    fn a_job_has_ended_when_every_part_has() {
        let ending = |parts: [Option<i32>; 3]| {
            Snapshot::merge(parts.map(|status| part("a", status.map(Ending::Status)))).ending
        };
        assert_eq!(ending([Some(0), None, Some(1)]), None);
        assert_eq!(ending([Some(0), Some(2), Some(1)]), Some(Ending::Status(2)));
    }
}
