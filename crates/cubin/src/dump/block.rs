//! Reads the warps and lanes of one block of a core dump.

use super::field;
use super::sections::{Kind, Row, Sections};
use crate::faults;
use crate::raw::{BlockState, RawFault, RawLanes};

const LANES: u32 = 32;
const MOST_WARPS: usize = 32;
const DEEPEST_CALLS: usize = 64;

/// Where a block's registers and shared memory are.
pub struct State<'a, 'b> {
    sections: &'b Sections<'a>,
    block: Row<'a>,
    /// For each `RawLanes`: its warp's number and row, and its first lane's number and row.
    rows: Vec<(u8, Row<'a>, u32, Row<'a>)>,
}

pub fn read<'a, 'b>(
    sections: &'b Sections<'a>,
    block: Row<'a>,
    size: [u32; 3],
    sm_fault: Option<RawFault>,
) -> (Vec<RawLanes>, State<'a, 'b>) {
    let mut all = Vec::new();
    let mut state = State { sections, block, rows: Vec::new() };
    let mut warps = sections.rows(block, Kind::Warps);
    let read = |warp| state.read_warp(warp, size, sm_fault, &mut all);
    let unreadable = warps.by_ref().take(MOST_WARPS).map(read).filter(Option::is_none).count();
    if unreadable > 0 || warps.next().is_some() {
        sections.damaged::<()>();
    }
    (all, state)
}

impl<'a> State<'a, '_> {
    /// Returns `None` if a lane is missing or makes no sense.
    fn read_warp(
        &mut self,
        warp: Row<'a>,
        size: [u32; 3],
        sm_fault: Option<RawFault>,
        all: &mut Vec<RawLanes>,
    ) -> Option<()> {
        let mut unread = warp.u32(field::WARP_VALID_LANES)?;
        let active = warp.u32(field::WARP_ACTIVE_LANES)?;
        let error_pc =
            warp.u64(field::WARP_ERROR_PC).filter(|_| warp.u32(field::WARP_ERROR_PC_VALID) != Some(0));
        // What the active lanes stopped for, if they have no exception of their own.
        let warp_fault = match sm_fault {
            Some(fault) if error_pc.is_some() => Some(RawFault { pc: error_pc, ..fault }),
            _ => {
                (warp.u32(field::WARP_BROKEN)? != 0).then_some(RawFault { code: faults::TRAP, pc: error_pc })
            }
        };
        let at_barrier = match warp.u32(field::WARP_BARRIER_SCOPE) {
            Some(0) => Some(false),
            Some(2..=4) => Some(true),
            _ => None,
        };
        let first = all.len();
        for row in self.sections.rows(warp, Kind::Lanes) {
            let lane = row.u32(field::LANE_NUMBER).filter(|&lane| lane < LANES)?;
            if unread & 1 << lane == 0 {
                continue;
            }
            unread &= !(1 << lane);
            let (pc, mask) = (row.u64(field::LANE_PC)?, 1 << lane);
            let fault = match row.u32(field::LANE_EXCEPTION)? {
                0 => warp_fault.filter(|_| active & mask != 0),
                code => Some(RawFault { code, pc: error_pc }),
            };
            let waits_for_lanes = match row.u32(field::LANE_STATE) {
                Some(1..=5) => Some(false),
                Some(6..=24) => Some(true),
                _ => None,
            };
            let returns = if row.u32(field::LANE_CALL_DEPTH)? == 0 { Vec::new() } else { self.returns(row) };
            let same = |other: &&mut RawLanes| {
                (other.pc, other.fault, other.waits_for_lanes) == (pc, fault, waits_for_lanes)
                    && other.returns.iter().eq(&returns)
            };
            if let Some(others) = all[first..].iter_mut().find(same) {
                others.mask |= mask;
                continue;
            }
            let number = warp_number(row.xyz(field::LANE_THREAD)?, size)?;
            self.rows.push((number, warp, lane, row));
            let fallback = Vec::new();
            all.push(RawLanes {
                warp: number,
                mask,
                pc,
                returns,
                fault,
                waits_for_lanes,
                at_barrier,
                fallback,
            });
        }
        (unread == 0).then_some(())
    }

    fn returns(&self, lane: Row<'a>) -> Vec<u64> {
        let frames = self.sections.rows(lane, Kind::Backtrace).take(DEEPEST_CALLS);
        let mut frames: Vec<_> =
            frames.filter_map(|row| row.u32(field::FRAME_LEVEL).zip(row.u64(field::FRAME_RETURN))).collect();
        frames.sort_by_key(|&(level, _)| level);
        frames.into_iter().map(|(_, address)| address).filter(|&address| address != 0).collect()
    }
}

/// A row's own warp id is a slot in the multiprocessor, which means nothing to the kernel's author.
fn warp_number([x, y, z]: [u32; 3], [width, height, _]: [u32; 3]) -> Option<u8> {
    let thread = z.checked_mul(height)?.checked_add(y)?.checked_mul(width)?.checked_add(x)?;
    u8::try_from(thread / LANES).ok().filter(|&warp| usize::from(warp) < MOST_WARPS)
}

impl BlockState for State<'_, '_> {
    fn register(&mut self, warp: u8, lane: u32, number: u8) -> Option<u32> {
        let &(.., row) = self.rows.iter().find(|row| (row.0, row.2) == (warp, lane))?;
        self.sections.memory(row, Kind::Registers)?.u32(usize::from(number) * 4)
    }

    fn uniform_register(&mut self, warp: u8, number: u8) -> Option<u32> {
        let &(_, row, ..) = self.rows.iter().find(|row| row.0 == warp)?;
        self.sections.memory(row, Kind::UniformRegisters)?.u32(usize::from(number) * 4)
    }

    fn shared(&mut self, offset: u32) -> Option<u64> {
        self.sections.memory(self.block, Kind::SharedMemory)?.u64(offset as usize)
    }
}
