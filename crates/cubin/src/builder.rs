//! Turns cubins and raw lanes into a `GpuLook`, whether they come from a core dump or from a debugger.

use std::collections::{BTreeMap, HashMap};

use gpuwhy_recording::snapshot::{
    BarrierCount, FaultClass, Gap, GpuBlock, GpuDevice, GpuKernel, GpuLanes, GpuLook, GpuWait,
};

use crate::cubin::Cubin;
use crate::images::{Images, Position, Unreadable};
use crate::names::readable_name;
use crate::raw::{BlockState, Launch, RawFault, RawLanes, Sources};
use crate::sass::{Candidates, Found, Lane, SIZE, Wait};
use crate::sites::Sites;
use crate::{Error, faults};

const MOST_GAPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(usize, DeviceId);

/// Add each device, then its images, then its kernels, then their blocks. Ids are valid only with the
/// builder that gave them.
#[derive(Default)]
pub struct LookBuilder<'a> {
    look: GpuLook,
    images: Images<'a>,
    sites: Sites,
    candidates: HashMap<(DeviceId, u64, bool), Candidates>,
}

/// Lanes, and what the instructions around them allow.
struct Reading<'a, 'b> {
    raw: &'b RawLanes,
    position: Option<Position<'a>>,
    candidates: Candidates,
}

impl<'a> LookBuilder<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add_device(&mut self, device: GpuDevice) -> DeviceId {
        self.look.devices.push(device);
        DeviceId(self.look.devices.len() as u32 - 1)
    }

    /// Adds a cubin as the driver loaded it, with its addresses filled in.
    pub fn add_image(&mut self, device: DeviceId, image: &'a [u8]) -> Result<(), Error> {
        self.images.add(device, Cubin::relocated(image)?);
        Ok(())
    }

    /// Adds a cubin as the compiler wrote it. `address_of` is asked for each function's mangled symbol.
    pub fn add_unrelocated_image(
        &mut self,
        device: DeviceId,
        image: &'a [u8],
        address_of: &dyn Fn(&str) -> Option<u64>,
    ) -> Result<(), Error> {
        self.images.add(device, Cubin::placed(image, address_of)?);
        Ok(())
    }

    pub fn add_kernel(&mut self, device: DeviceId, launch: Launch) -> KernelId {
        let name = launch.entry.and_then(|entry| self.images.cubin(device, entry)?.function_name(entry));
        self.look.kernels.push(GpuKernel {
            device: device.0,
            launch: launch.id,
            name: name.or_else(|| launch.name.as_deref().map(readable_name)),
            grid: launch.grid,
            block: launch.block,
            cluster: launch.cluster,
            ..GpuKernel::default()
        });
        KernelId(self.look.kernels.len() - 1, device)
    }

    /// Adds a resident block with all its live lanes, in any order. They come together because where the
    /// others are can decide what a lane waits for.
    pub fn add_block(
        &mut self,
        kernel: KernelId,
        index: [u32; 3],
        lanes: &[RawLanes],
        state: &mut dyn BlockState,
    ) {
        let KernelId(kernel, device) = kernel;
        let block: Vec<_> =
            lanes.iter().filter(|raw| raw.mask != 0).map(|raw| self.read(device, raw)).collect();
        let mut masks: BTreeMap<(u8, u32), u64> = BTreeMap::new();
        for reading in &block {
            let site = self.site(device, reading, &block, state);
            *masks.entry((reading.raw.warp, site)).or_default() |= u64::from(reading.raw.mask);
        }
        let mut lanes: Vec<GpuLanes> = Vec::new();
        for ((warp, site), mask) in masks {
            match lanes.last_mut() {
                Some(run) if (run.site, run.mask, run.warp_numbers().end) == (site, mask, warp.into()) => {
                    run.warps = run.warps.saturating_add(1);
                }
                _ => lanes.push(GpuLanes { first_warp: warp, warps: 1, mask, site }),
            }
        }
        self.look.kernels[kernel].blocks.push(GpuBlock { index, lanes });
    }

    /// Adds a fault whose warp had ended by the time the GPU stopped.
    pub fn add_stray_fault(&mut self, device: DeviceId, fault: RawFault) {
        let wait = GpuWait::Fault(faults::describe(fault.code, fault.pc.is_some()));
        let site = self.sites.at(fault.pc.map(|pc| self.images.address(device, pc)).into_iter(), None, wait);
        self.look.stray_faults.push(site);
    }

    pub fn add_gap(&mut self, gap: Gap) {
        if self.look.gaps.len() < MOST_GAPS && !self.look.gaps.contains(&gap) {
            self.look.gaps.push(gap);
        }
    }

    /// Says that some warps or blocks could not be read. `why` completes "because".
    pub fn mark_partial(&mut self, why: impl Into<String>) {
        self.look.partial = true;
        self.add_gap(Gap::new("some GPU warps", why));
    }

    pub fn finish(mut self, sources: Sources<'_>) -> GpuLook {
        if self.sites.is_full() {
            self.add_gap(Gap::new("the callers of some GPU warps", "there are too many different stacks"));
        }
        let mut look = self.look;
        (look.sites, look.frames) = self.sites.finish(sources);
        look.kernels.retain(|kernel| !kernel.blocks.is_empty());
        for kernel in &mut look.kernels {
            kernel.blocks.sort_by_key(|block| [block.index[2], block.index[1], block.index[0]]);
        }
        look.stray_faults.sort_unstable();
        look.stray_faults.dedup();
        look
    }

    fn read<'b>(&mut self, device: DeviceId, raw: &'b RawLanes) -> Reading<'a, 'b> {
        let position = self.images.position(device, raw.pc);
        if let Err(unreadable) = position
            && raw.fault.is_none()
        {
            let why = match unreadable {
                Unreadable::NoImage => "their code is in no cubin that could be read".to_owned(),
                Unreadable::Architecture(sm) => format!("the instructions of sm_{sm} are not known"),
            };
            self.add_gap(Gap::new("what some GPU warps wait for", why));
        }
        let blocked = raw.at_barrier == Some(true);
        let candidates = position.map_or_else(
            |_| Candidates::default(),
            |p| {
                *self
                    .candidates
                    .entry((device, raw.pc, blocked))
                    .or_insert_with(|| p.code.candidates(p.at, blocked))
            },
        );
        Reading { raw, position: position.ok(), candidates }
    }

    fn site(
        &mut self,
        device: DeviceId,
        lanes: &Reading,
        block: &[Reading],
        state: &mut dyn BlockState,
    ) -> u32 {
        let raw = lanes.raw;
        let mut returns = raw.returns.as_slice();
        let mut loop_branch = None;
        let (pc, wait) = match (raw.fault, lanes.position) {
            (Some(fault), _) => {
                let (pc, wait) = self.fault(device, lanes, fault);
                returns = self.callers_of(device, pc, raw);
                (pc, wait)
            }
            (None, None) => (raw.pc, GpuWait::Unknown),
            (None, Some(position)) => match lanes.choose(block, state) {
                Some(found) => {
                    loop_branch = found.repeats.map(|repeats| position.address(repeats.branch));
                    let at = found.repeats.map_or(found.at, |repeats| repeats.poll);
                    (position.address(at), lanes.describe(found, state))
                }
                None => (raw.pc, GpuWait::Running),
            },
        };
        if !raw.fallback.is_empty() && self.images.cubin(device, pc).is_none() {
            return self.sites.of_frames(&raw.fallback, wait);
        }
        // A return address is that of the instruction after the call, which may be on another line.
        let addresses = std::iter::once(pc).chain(returns.iter().map(|address| address.wrapping_sub(SIZE)));
        let address = |pc| self.images.address(device, pc);
        // An assertion stops in the driver's handler, whose code need not be at hand.
        let asserts = matches!(&wait, GpuWait::Fault(fault) if fault.class == FaultClass::Assert);
        let known = addresses.clone().position(|pc| address(pc).1.is_some()).filter(|_| asserts);
        self.sites.at(addresses.skip(known.unwrap_or(0)).map(address), loop_branch.map(address), wait)
    }

    fn fault(&self, device: DeviceId, lanes: &Reading, fault: RawFault) -> (u64, GpuWait) {
        let raw = lanes.raw;
        let name = |&pc: &u64| self.images.cubin(device, pc)?.function_name(pc);
        let mut names = std::iter::once(&raw.pc).chain(&raw.returns).filter_map(name);
        // The driver's assertion handler ends in a trap, which it may report under another code.
        if fault.code == faults::ASSERT
            || names.any(|name| matches!(&*name, "__assertfail" | "__assert_fail"))
        {
            return (raw.pc, GpuWait::Fault(faults::describe(faults::ASSERT, true)));
        }
        let stopped = self.images.position(device, fault.pc.unwrap_or(raw.pc)).ok();
        let trap = stopped.and_then(|position| Some(position.address(position.code.trap(position.at)?)));
        // A trap may also be reported as an illegal instruction.
        let may_be_trap = matches!(fault.code, faults::TRAP | faults::ILLEGAL_INSTRUCTION);
        match trap.filter(|&trap| may_be_trap || Some(trap) == fault.pc) {
            Some(trap) => (trap, GpuWait::Fault(faults::describe(faults::TRAP, true))),
            None => {
                (fault.pc.unwrap_or(raw.pc), GpuWait::Fault(faults::describe(fault.code, fault.pc.is_some())))
            }
        }
    }

    /// The return addresses that lead to `pc`. Lanes run on after a fault, and may have called or returned.
    fn callers_of<'b>(&self, device: DeviceId, pc: u64, raw: &'b RawLanes) -> &'b [u64] {
        let function = |pc| Some(self.images.cubin(device, pc)?.function(pc)?.address);
        let depth = std::iter::once(&raw.pc).chain(&raw.returns).position(|&at| function(at) == function(pc));
        depth.map_or(&[], |depth| &raw.returns[depth..])
    }
}

impl Reading<'_, '_> {
    fn choose(&self, block: &[Reading], state: &mut dyn BlockState) -> Option<Found> {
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

    fn describe(&self, found: Found, state: &mut dyn BlockState) -> GpuWait {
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
