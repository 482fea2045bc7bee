//! Lanes, places and waits as they are written in a verdict.

use gpuwhy_recording::snapshot::{BarrierCount, GpuBarrier, GpuMbarrier, GpuWait, SpinOn};

use super::group::{GpuGroup, Unit};
use super::grouping::{Group, Member, volume, warps};
use crate::coalesce::{distinct, ranges};
use crate::words::{count, number, place};

const MOST_RANGES: usize = 3;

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
        let rest = count(warps(&unplaced), unit.word());
        return if placed.is_empty() {
            rest
        } else {
            format!("{}, and {rest} not listed", self::members(&placed))
        };
    }
    let linear = distinct(members.iter().map(|member| member.launch.linear(member.block)));
    let blocks = match first.block.index {
        [x, y, z] if linear.len() == 1 && first.launch.extent[1..].iter().any(|&side| side > 1) => {
            format!("{} ({x},{y},{z})", unit.block_word())
        }
        _ => set(unit.block_word(), linear.iter().copied()),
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
fn within(members: &[Member<'_>]) -> (String, u64) {
    let mut masks = [0u64; 2 * 256];
    for member in members {
        member.lanes.warp_numbers().for_each(|warp| masks[warp as usize] |= member.lanes.mask);
    }
    let warps = || (0u64..).zip(masks).filter(|&(_, mask)| mask != 0);
    let within = if lanes(members).is_none() {
        set(members[0].launch.unit().word(), warps().map(|(warp, _)| warp))
    } else {
        let width = members[0].launch.lanes_per_warp();
        let threads = |(warp, mask): (u64, u64)| {
            (0..width).filter(move |l| mask >> l & 1 == 1).map(move |l| warp * width + l)
        };
        set("thread", warps().flat_map(threads))
    };
    (within, warps().map(|(_, mask)| u64::from(mask.count_ones())).sum())
}

/// "in wait_until (spin.cu:12)", "in nvshmem_quiet, called from step (ring.cu:40)"
pub fn location(group: &GpuGroup) -> String {
    let Some(frame) = group.frames.get(group.focus()) else { return "at an unknown place".to_owned() };
    let offset = group.offset.filter(|_| group.focus() == 0);
    let named = match (&frame.function, place(frame), offset) {
        (Some(function), Some(place), _) => format!("{function} ({place})"),
        (Some(function), None, Some(offset)) if group.hint.is_none() => format!("{function}+{offset:#x}"),
        (Some(function), ..) => function.clone(),
        (None, Some(place), _) => return format!("at {place}"),
        (None, None, Some(address)) => return format!("at {address:#x}"),
        (None, None, None) => return "at an unknown place".to_owned(),
    };
    let call = group.library_call.as_ref().filter(|call| call.caller.is_some() && group.hint.is_some());
    match call.and_then(|call| group.frames.get(call.frame)?.function.as_ref()) {
        Some(called) => format!("in {called}, called from {named}"),
        None => format!("in {named}"),
    }
}

/// "8,448 threads"; or for samples "97%" and "0.012%"
pub fn amount<'a>(groups: impl IntoIterator<Item = &'a GpuGroup> + Clone) -> String {
    match groups.clone().into_iter().map(|group| group.share).sum::<Option<f64>>() {
        Some(share) => {
            // Two digits tell a share from 0, and one digit tells it from 100.
            let (percent, digits) = (100.0 * share, |of: f64| (-of.log10().floor()).clamp(-1.0, 4.0));
            let rest = if percent < 100.0 - 1e-6 { digits(100.0 - percent) } else { 0.0 };
            format!("{percent:.0$}%", (digits(percent) + 1.0).max(rest) as usize)
        }
        None if groups.clone().into_iter().all(|group| group.unit == Unit::Wave) => {
            count(groups.into_iter().map(|group| group.warps).sum(), "wave")
        }
        None => count(groups.into_iter().map(|group| group.threads).sum(), "thread"),
    }
}

/// "kernel exchange"
pub fn kernel(group: &GpuGroup) -> String {
    group.kernel.as_ref().map_or_else(|| "a kernel".to_owned(), |name| format!("kernel {name}"))
}

/// "warp 3 of block 7 spins in acquire_lock (spin.cu:20)"
pub fn clause(group: &Group<'_>) -> String {
    let shown = &group.shown;
    let (one, many, rest) = match &group.wait {
        GpuWait::Spin(spin) if spin.on == SpinOn::Lock => ("waits", "wait", " for a lock"),
        GpuWait::Spin(spin) if spin.on == SpinOn::Nothing => ("loops", "loop", " for ever"),
        GpuWait::Spin(spin) if spin.on == SpinOn::Clock => ("sleeps", "sleep", ""),
        GpuWait::Spin(_) => ("spins", "spin", ""),
        GpuWait::Barrier(_) => ("waits", "wait", " at a barrier"),
        GpuWait::ClusterBarrier => ("waits", "wait", " at a cluster barrier"),
        GpuWait::EarlierKernel => ("waits", "wait", " for the kernel before"),
        GpuWait::WarpSync => ("waits", "wait", " for the rest of the warp"),
        GpuWait::Mbarrier(_) => ("waits", "wait", " on an mbarrier"),
        GpuWait::Running => ("runs", "run", ""),
        GpuWait::Fault(_) => ("faults", "fault", ""),
        GpuWait::Unknown => ("is", "are", ""),
    };
    let alike = |member: &Member<'_>| {
        let first = group.members[0].lanes;
        (member.lanes.first_warp, member.lanes.warps, member.lanes.mask) == (first.first_warp, 1, first.mask)
    };
    let one_each = shown.blocks > 1
        && shown.ranks.len() == 1
        && (shown.lane_ranges.is_none() || shown.threads == shown.blocks)
        && group.members.iter().all(alike);
    let (subject, singular) = match (shown.blocks, &shown.lane_ranges) {
        _ if shown.share.is_some() => (format!("{} of the sampled warps", amount([shown])), false),
        _ if one_each => (
            format!(
                "{} of each of {}",
                within(&group.members).0,
                count(shown.blocks, shown.unit.block_word())
            ),
            true,
        ),
        (1, None) => (shown.members.clone(), shown.warps == 1),
        (1, Some(_)) => (shown.members.clone(), shown.threads == 1),
        (_, None) => (count(shown.warps, shown.unit.word()), shown.warps == 1),
        (_, Some(_)) => (count(shown.threads, "thread"), shown.threads == 1),
    };
    format!("{subject} {}{rest} {}", if singular { one } else { many }, location(shown))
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

/// "<<<264, (32,4,1)>>>"
pub fn launch_size(group: &GpuGroup) -> String {
    let side = |size @ [x, y, z]: [u32; 3]| {
        if volume(size) == u64::from(x) { x.to_string() } else { format!("({x},{y},{z})") }
    };
    group.grid.zip(group.block).map_or_else(String::new, |(g, b)| format!("<<<{}, {}>>>", side(g), side(b)))
}
