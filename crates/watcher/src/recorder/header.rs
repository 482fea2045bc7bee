//! What a region's header and counters say of its process.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use gpuwhy_recording::snapshot::{Cupti, Gap, Totals};
use gpuwhy_ring::{FUNCTIONS, Form, Op, RANK_VARIABLES, flag};

use super::memory::Memory;
use crate::ranks::{Membership, Variables};

#[rustfmt::skip]
const GAPS: [(u32, &str, &str); 5] = [
    (flag::NAMES_FULL, "some kernels' names", "a process has more than 8 MiB of them"),
    (flag::UNWRAPPED, "some driver calls or callbacks", "the job uses CUDA 14 or later, or over 128 callback functions"),
    (flag::SITES_FULL, "some call sites", "a process has more than 131,071 frames or 4 MiB of names in them"),
    (flag::UNKNOWN_PYTHON, "Python call sites", "only final releases of CPython 3.9 to 3.15 with the GIL are known"),
    (flag::COMMUNICATORS_FULL, "some of NCCL's communicators", "a process has more than 512 at one time"),
];

impl Memory {
    /// The ranks among its variables at its first driver call.
    pub fn variables(&self) -> Variables {
        Variables::read(|name| {
            let index = RANK_VARIABLES.iter().position(|known| known.to_bytes() == name.as_bytes())?;
            self.header().ranks[index].load(Relaxed).checked_sub(1)
        })
    }

    /// It changes whenever its communicators do.
    pub fn communicator_changes(&self) -> u32 {
        self.header().communicator_changes.load(Acquire)
    }

    /// The largest of the communicators that it shares with other processes, in the order of their making.
    pub fn memberships(&self) -> Vec<Membership> {
        const MOST: usize = 32;
        let mut all: Vec<_> = self.header().communicators.iter().filter_map(|entry| entry.get()).collect();
        all.retain(|facts| facts.id != 0 && facts.size != 1);
        // A process that drives several GPUs has several ranks in one, of which the lowest counts.
        all.sort_by_key(|facts| (facts.id, facts.rank));
        all.dedup_by_key(|facts| facts.id);
        all.sort_by_key(|facts| (std::cmp::Reverse(facts.size), facts.number));
        all.truncate(MOST);
        all.sort_by_key(|facts| facts.number);
        all.iter().map(|facts| Membership { id: facts.id, rank: facts.rank, size: facts.size }).collect()
    }

    pub fn cupti(&self) -> Cupti {
        let flags = self.header().flags.load(Relaxed);
        match flags {
            _ if flags & flag::CUPTI_STARTED != 0 => Cupti::Started,
            _ if flags & flag::CUPTI_UNSEEN != 0 => Cupti::Unknown,
            _ => Cupti::NeverStarted,
        }
    }

    fn unrecorded(&self) -> impl Iterator<Item = u64> {
        self.header().unrecorded_calls.iter().map(|calls| calls.load(Relaxed))
    }

    /// Those of the threads for which no ring could be made.
    pub fn unrecorded_calls(&self) -> u64 {
        self.unrecorded().fold(0, u64::saturating_add)
    }

    /// As far as the job has counted them.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals { dropped: self.unrecorded_calls(), ..Totals::default() };
        let recorded = self.rings().flat_map(|(_, ring)| FUNCTIONS.iter().zip(ring.calls()));
        for (function, calls) in recorded.chain(FUNCTIONS.iter().zip(self.unrecorded())) {
            let only_if = |counts| if counts { calls } else { 0 };
            let op = function.op;
            let (kernel_launches, graph_launches) =
                (only_if(op.is_kernel_launch()), only_if(op == Op::GraphLaunch));
            totals += Totals {
                calls,
                kernel_launches,
                graph_launches,
                polls: only_if(op.is_poll()),
                ..Totals::default()
            };
        }
        totals
    }

    /// The symbol of a function that the job called and the driver lacks.
    pub fn missing_function(&self) -> Option<String> {
        let form = Form::from_index(self.header().missing_function.load(Relaxed).checked_sub(1)? as usize);
        let function = FUNCTIONS.get(usize::from(form.row))?;
        Some(format!("{}{}", function.symbol, if form.per_thread { function.per_thread } else { "" }))
    }

    pub fn gaps(&self) -> impl Iterator<Item = Gap> + use<> {
        let flags = self.header().flags.load(Relaxed);
        GAPS.into_iter().filter(move |(bit, ..)| flags & bit != 0).map(|(_, what, why)| Gap::new(what, why))
    }
}
