//! What the tracker can say of NCCL.

use gpuwhy_recording::Call;
use gpuwhy_recording::snapshot::{Backlog, Communicator, Gap, Wait, WaitKind};

use crate::Tracker;

impl Tracker {
    /// Those whose id has been told.
    pub fn communicators(&self, now_ns: u64) -> Vec<Communicator> {
        self.nccl.books.values().filter(|book| book.facts.id != 0).map(|book| book.describe(now_ns)).collect()
    }

    /// Its rank in its largest communicator, or in the first of several.
    pub fn nccl_rank(&self) -> Option<(u32, Option<u32>)> {
        let facts = self
            .nccl
            .books
            .values()
            .map(|book| &book.facts)
            .filter(|facts| facts.id != 0 && facts.size != Some(1));
        let largest = facts.clone().min_by_key(|facts| std::cmp::Reverse(facts.size))?;
        Some((facts.filter(|facts| facts.id == largest.id).map(|facts| facts.rank).min()?, largest.size))
    }

    /// When the oldest collective that is not known to have finished was begun.
    pub fn unfinished_since_ns(&self) -> Option<u64> {
        self.nccl.books.values().filter_map(|book| Some(book.oldest_unfinished()?.begun_ns)).min()
    }

    /// Why its collectives are not known, if NCCL is at work.
    pub fn nccl_gap(&self) -> Option<Gap> {
        if self.nccl.has_kernels && self.nccl.books.is_empty() {
            let fix = "use NCCL 2.23 or later, and unset NCCL_PROFILER_PLUGIN unless it names a library";
            return Some(Gap::new("NCCL's collectives", "NCCL has loaded no profiler plugin").fix(fix));
        }
        let is_nameless = self.nccl.books.values().any(|book| book.facts.id == 0 && book.is_used());
        let why = "NCCL does not tell their ids to a profiler plugin as old as the job's";
        is_nameless.then(|| {
            Gap::new("some of NCCL's communicators", why).fix("update or unset NCCL_PROFILER_PLUGIN")
        })
    }

    /// Describes a call of NCCL's that has not returned.
    pub fn nccl_wait(&self, call: &Call, kind: WaitKind, lasted_ms: u64, now_ns: u64) -> Wait {
        let is_own = |number, serial| {
            let mut groups = self.nccl.unlaunched.iter();
            groups.any(|group| {
                group.tid == call.tid && group.communicator == number && group.serials.contains(&serial)
            })
        };
        let behind = match kind {
            WaitKind::Collective => {
                Backlog { collectives: self.nccl.awaited(now_ns, is_own), ..Backlog::default() }
            }
            _ => self.context_backlog(call, now_ns),
        };
        let (tid, site, call) = (call.tid, call.site.clone(), call.function.clone());
        Wait {
            tid,
            call,
            kind,
            lasted_ms,
            kernel: None,
            polls: 0,
            awaits: None,
            behind,
            deferred_load: None,
            site,
        }
    }
}
