//! The ids that a process knows itself by. In a PID namespace of its own, they are not those in our `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gpuwhy_inspect::proc::{has_inner_pid, own_id, threads};

/// Ids are reused, so what is known of them is checked this often.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// Translates the thread ids in one process's records into ours.
#[derive(Default)]
pub struct ThreadIds {
    /// The process, if it is in another namespace.
    nested: Option<u32>,
    ours: HashMap<u32, u32>,
    read_at: Option<Instant>,
    has_read_in_this_drain: bool,
}

impl ThreadIds {
    pub fn of(pid: u32) -> Self {
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/pid")).ok();
        // The link is refused in a process that is not dumpable, and the ids can be equal by chance.
        let is_nested = has_inner_pid(pid)
            || namespace(&pid.to_string()).is_some_and(|its| Some(its) != namespace("self"));
        Self { nested: is_nested.then_some(pid), ..Self::default() }
    }

    pub fn begin_drain(&mut self) {
        self.has_read_in_this_drain = false;
    }

    /// A thread that ended before it was seen keeps its own id.
    pub fn ours(&mut self, own: u32) -> u32 {
        let Some(pid) = self.nested.filter(|_| own != 0) else { return own };
        let is_stale = || self.read_at.is_none_or(|at| at.elapsed() > TRUSTED_FOR);
        if !self.has_read_in_this_drain && (!self.ours.contains_key(&own) || is_stale()) {
            self.read(pid);
        }
        self.ours.get(&own).copied().unwrap_or(own)
    }

    fn read(&mut self, pid: u32) {
        /// Threads that have ended are remembered up to about this many, for the records that they left.
        const MOST_ENDED: usize = 4096;
        let (live, known): (HashSet<u32>, HashSet<u32>) =
            (threads(pid).into_iter().collect(), self.ours.values().copied().collect());
        if self.ours.len() > live.len() + MOST_ENDED {
            self.ours.retain(|_, tid| live.contains(tid));
        }
        self.ours.extend(live.difference(&known).filter_map(|tid| Some((own_id(pid, *tid)?, *tid))));
        (self.read_at, self.has_read_in_this_drain) = (Some(Instant::now()), true);
    }
}
