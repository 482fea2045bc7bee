//! Decides between the waits that the instructions around a lane allow.

use gpuwhy_recording::snapshot::{BarrierCount, GpuWait};

use crate::images::Position;
use crate::raw::{BlockState, RawLanes};
use crate::sass::{Candidates, Found, Lane, Wait};

/// Lanes, and what the instructions around them allow.
pub struct Reading<'a, 'b> {
    pub raw: &'b RawLanes,
    pub position: Option<Position<'a>>,
    pub candidates: Candidates,
}

impl Reading<'_, '_> {
    pub fn choose(&self, block: &[Reading], state: &mut dyn BlockState) -> Option<Found> {
        let Candidates { barrier, poll, warp_sync } = self.candidates;
        let raw = self.raw;
        let here = |wait| self.position.map(|position| Found::new(position.at, wait));
        if raw.waits_for_lanes == Some(true) {
            return warp_sync.or(here(Wait::WarpSync));
        }
        let barrier = barrier.filter(|found| raw.at_barrier != Some(false) || found.wait != Wait::Barrier);
        let diverged = || block.iter().any(|other| other.raw.warp == raw.warp && other.raw.pc != raw.pc);
        match (barrier, poll) {
            (Some(barrier), Some(_))
                if raw.at_barrier.is_none() && self.has_passed(barrier, block, state) =>
            {
                poll
            }
            (None, None) => {
                // Lanes that are ready to run have passed a sync behind them, but not one that they are at.
                let ahead = |sync: &Found| self.position.is_some_and(|position| position.at == sync.at);
                warp_sync.filter(|sync| (raw.waits_for_lanes.is_none() || ahead(sync)) && diverged())
            }
            _ => barrier.or(poll),
        }
    }

    /// A loop that starts right after a barrier shares its first addresses with the warps blocked there.
    /// The barrier has opened if a warp is further into the loop, or if all that it expects have come.
    fn has_passed(&self, barrier: Found, block: &[Reading], state: &mut dyn BlockState) -> bool {
        let address = |lanes: &Reading, found: Option<Found>| Some(lanes.position?.address(found?.at));
        let polling = block
            .iter()
            .filter(|other| address(other, other.candidates.poll) == address(self, self.candidates.poll));
        if polling.clone().any(|other| other.candidates.barrier.is_none()) {
            return true;
        }
        let mut warps: Vec<u8> = polling.clone().map(|other| other.raw.warp).collect();
        warps.sort_unstable();
        warps.dedup();
        match self.describe(barrier, state) {
            GpuWait::Barrier(barrier) if barrier.expects != BarrierCount::Block => {
                matches!(barrier.expects, BarrierCount::Threads(threads) if warps.len() * 32 >= threads as usize)
            }
            GpuWait::Barrier(barrier) => {
                // Had the others not passed this barrier, their arrival at the same id would have opened it.
                let same = |other: &Reading| {
                    let found =
                        other.candidates.barrier.map(|found| other.describe(found, &mut crate::NoState));
                    other.raw.waits_for_lanes == Some(true) || found == Some(GpuWait::Barrier(barrier))
                };
                block.iter().all(same)
            }
            _ => false,
        }
    }

    pub fn describe(&self, found: Found, state: &mut dyn BlockState) -> GpuWait {
        let Some(Position { code, at, .. }) = self.position else { return GpuWait::Unknown };
        let mut lane = Lane { code, at, warp: self.raw.warp, lane: self.raw.mask.trailing_zeros(), state };
        match found.wait {
            Wait::Spin(spin) => GpuWait::Spin(spin),
            Wait::Mbarrier => GpuWait::Mbarrier(lane.mbarrier(found.at)),
            Wait::Barrier => GpuWait::Barrier(lane.barrier(found.at)),
            Wait::ClusterBarrier => GpuWait::ClusterBarrier,
            Wait::EarlierKernel => GpuWait::EarlierKernel,
            Wait::WarpSync => GpuWait::WarpSync,
        }
    }
}
