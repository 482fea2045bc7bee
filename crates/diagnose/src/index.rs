//! What is worked out once for a snapshot, so that a verdict takes time in proportion to the job's size.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{Frame, Process, Snapshot, Thread};

use crate::hints::{Hint, Hints, Side};

/// A pid means something only together with its host.
type Pid<'a> = (&'a str, u32);

#[derive(Default)]
pub struct Index<'a> {
    host: &'a str,
    processes: HashMap<Pid<'a>, Vec<&'a Process>>,
    children: HashMap<Pid<'a>, Vec<&'a Process>>,
    /// Thousands of ranks share a few stacks, and matching patterns is slow.
    hints: HashMap<&'a [Frame], HashMap<&'a [Frame], Option<&'a Hint>>>,
    pub is_library: HashMap<&'a Frame, bool>,
    pub has_many_ranks: bool,
    /// The ranks that the job has and the snapshot lacks.
    pub unseen: Vec<u32>,
}

impl<'a> Index<'a> {
    pub fn new(snapshot: &'a Snapshot, hints: &'a Hints) -> Self {
        let mut index = Self { host: &snapshot.host, ..Self::default() };
        for process in &snapshot.processes {
            let (host, pid, parent) = (index.host_of(process), process.host.pid, process.host.parent);
            index.has_many_ranks |= process.rank.is_some_and(|rank| rank > 0);
            index.processes.entry((host, pid)).or_default().push(process);
            if parent != pid && parent != 0 {
                index.children.entry((host, parent)).or_default().push(process);
            }
            process.host.threads.iter().for_each(|thread| index.learn(thread, hints));
        }
        index.unseen =
            crate::whole::unseen(snapshot.world_size, snapshot.processes.iter().filter_map(|p| p.rank));
        index.has_many_ranks |= !index.unseen.is_empty();
        index
    }

    fn learn(&mut self, thread: &'a Thread, hints: &'a Hints) {
        let frames = || thread.native.iter().chain(&thread.python);
        self.hints.entry(&thread.native).or_default().entry(&thread.python).or_insert_with(|| {
            for frame in frames() {
                self.is_library.entry(frame).or_insert_with(|| hints.library(Side::Host, frame).is_some());
            }
            hints.explain(Side::Host, frames())
        });
    }

    /// `None` for a thread that is not the snapshot's.
    pub fn hint(&self, thread: &Thread) -> Option<Option<&'a Hint>> {
        self.hints.get(&thread.native[..])?.get(&thread.python[..]).copied()
    }

    pub fn host_of(&self, process: &'a Process) -> &'a str {
        process.node.as_deref().unwrap_or(self.host)
    }

    pub fn children(&self, of: &'a Process) -> impl Iterator<Item = &'a Process> {
        let found = self.children.get(&(self.host_of(of), of.host.pid));
        found.into_iter().flatten().copied().filter(move |child| self.are_kin(of, child))
    }

    pub fn parent(&self, of: &'a Process) -> Option<&'a Process> {
        let found = self.processes.get(&(self.host_of(of), of.host.parent))?;
        found.iter().copied().find(|parent| parent.host.pid != of.host.pid && self.are_kin(parent, of))
    }

    /// Containers that share a host name give out the same pids. Then only the rank tells whose child it is.
    fn are_kin(&self, parent: &'a Process, child: &Process) -> bool {
        let namesakes = self.processes.get(&(self.host_of(parent), parent.host.pid));
        parent.rank == child.rank || namesakes.is_none_or(|namesakes| namesakes.len() < 2)
    }
}
