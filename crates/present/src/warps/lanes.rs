//! Sets of lanes, and what they wait at, in words.

use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_diagnose::warps::{Member, Unit, warps};
use gpuwhy_recording::snapshot::{BarrierCount, GpuBarrier, GpuMbarrier, GpuWait, SpinOn};

use crate::words::{count, number, ranges};

const MOST_RANGES: usize = 3;

pub fn unit_word(unit: Unit) -> &'static str {
    if unit == Unit::Wave { "wave" } else { "warp" }
}

pub fn block_word(unit: Unit) -> &'static str {
    if unit == Unit::Wave { "workgroup" } else { "block" }
}

/// "warp 3", "warps 1-31"
pub fn set<T: Into<u64> + Ord>(noun: &str, values: impl IntoIterator<Item = T>) -> String {
    let values = distinct(values);
    format!("{noun}{} {}", if values.len() == 1 { "" } else { "s" }, ranges(values, MOST_RANGES))
}

/// The lanes in use, unless every warp is whole.
pub fn lanes(members: &[Member<'_>]) -> Option<Vec<u32>> {
    let whole =
        |member: &Member<'_>| u64::from(member.lanes.mask.count_ones()) == member.launch.lanes_per_warp();
    let mask = members.iter().fold(0, |mask, member| mask | member.lanes.mask);
    (!members.iter().all(whole)).then(|| (0..u64::BITS).filter(|lane| mask >> lane & 1 == 1).collect())
}

/// "warp 3 of block 7", "thread 0 of blocks 0-1", "some of warps 1-31 of blocks 0-263"
pub fn members(members: &[Member<'_>]) -> String {
    let Some(first) = members.first() else { return "warps that have ended".to_owned() };
    let unit = first.launch.unit();
    let (placed, unplaced): (Vec<Member<'_>>, Vec<Member<'_>>) =
        members.iter().partition(|member| member.block.is_placed());
    if !unplaced.is_empty() {
        let rest = count(warps(&unplaced), unit_word(unit));
        return if placed.is_empty() {
            rest
        } else {
            format!("{}, and {rest} not listed", self::members(&placed))
        };
    }
    let linear = distinct(members.iter().map(|member| member.launch.linear(member.block)));
    let blocks = match first.block.index {
        [x, y, z] if linear.len() == 1 && first.launch.extent[1..].iter().any(|&side| side > 1) => {
            format!("{} ({x},{y},{z})", block_word(unit))
        }
        _ => set(block_word(unit), linear.iter().copied()),
    };
    let (within, each) = within(members);
    // The sets are unions, which say too much unless every block has the same lanes here.
    let in_blocks =
        distinct(members.iter().map(|member| (member.launch.number, member.block.index))).len() as u64;
    let all: u64 =
        members.iter().map(|m| u64::from(m.lanes.warps) * u64::from(m.lanes.mask.count_ones())).sum();
    let share = match all {
        _ if all >= each * in_blocks => "",
        _ if 2 * all > each * in_blocks => "most of ",
        _ => "some of ",
    };
    format!("{share}{within} of {blocks}")
}

/// "warps 1-31" or "thread 0": the union over all blocks, and the number of threads in it.
pub fn within(members: &[Member<'_>]) -> (String, u64) {
    let mut masks = [0u64; 2 * 256];
    for member in members {
        member.lanes.warp_numbers().for_each(|warp| masks[warp as usize] |= member.lanes.mask);
    }
    let warps = || (0u64..).zip(masks).filter(|&(_, mask)| mask != 0);
    let within = if lanes(members).is_none() {
        set(unit_word(members[0].launch.unit()), warps().map(|(warp, _)| warp))
    } else {
        let width = members[0].launch.lanes_per_warp();
        let threads = |(warp, mask): (u64, u64)| {
            (0..width).filter(move |l| mask >> l & 1 == 1).map(move |l| warp * width + l)
        };
        set("thread", warps().flat_map(threads))
    };
    (within, warps().map(|(_, mask)| u64::from(mask.count_ones())).sum())
}

/// "barrier 3"
pub fn barrier(barrier: GpuBarrier) -> String {
    barrier.id.map_or_else(|| "a barrier".to_owned(), |id| format!("barrier {id}"))
}

pub fn notes(wait: &GpuWait, members: &[Member<'_>]) -> Vec<String> {
    let note = match wait {
        _ if members.first().is_some_and(|member| member.site.wait == GpuWait::Unknown) => return Vec::new(),
        GpuWait::Spin(spin) => match spin.on {
            SpinOn::GlobalFlag => "polls global memory",
            SpinOn::SharedFlag => "polls shared memory",
            SpinOn::Lock => "tries to take a lock",
            SpinOn::Clock => "sleeps in a loop",
            SpinOn::Nothing => "the loop has no exit",
        },
        GpuWait::Barrier(at) => {
            return vec![match at.expects {
                BarrierCount::Block => format!("{}, for the whole block", barrier(*at)),
                BarrierCount::Threads(n) => format!("{}, for {}", barrier(*at), count(n.into(), "thread")),
                BarrierCount::Unknown => barrier(*at),
            }];
        }
        GpuWait::ClusterBarrier => "for the whole cluster",
        GpuWait::EarlierKernel => "for the kernel before it",
        GpuWait::Fault(fault) => &fault.what,
        GpuWait::Mbarrier(_) => return mbarriers(members),
        GpuWait::WarpSync | GpuWait::Running | GpuWait::Unknown => return Vec::new(),
    };
    vec![note.to_owned()]
}

/// "mbarrier at 0x400: phase 0, 1 of 1 arrival pending", for the first few states.
fn mbarriers(members: &[Member<'_>]) -> Vec<String> {
    let states = distinct(members.iter().filter_map(|member| match member.site.wait {
        GpuWait::Mbarrier(state) => Some(state),
        _ => None,
    }));
    let describe = |state: &GpuMbarrier| {
        let (pending, expected) = (number(state.pending?.into()), count(state.expected?.into(), "arrival"));
        let bytes = state.bytes.filter(|&bytes| bytes != 0);
        let bytes = bytes.map_or_else(String::new, |n| format!(", byte count off by {}", number(n.into())));
        Some(format!(
            "mbarrier at {:#x}: phase {}, {pending} of {expected} pending{bytes}",
            state.address?, state.phase?
        ))
    };
    let mut notes: Vec<_> = states.iter().filter_map(describe).collect();
    if notes.len() > MOST_RANGES {
        let more = notes.split_off(MOST_RANGES - 1).len();
        notes.push(format!("and {more} more states"));
    }
    notes
}
