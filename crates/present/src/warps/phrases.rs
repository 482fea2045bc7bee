//! Groups of warps as they are written in a verdict.

use gpuwhy_diagnose::warps::{Group, Member, Unit, volume};
use gpuwhy_recording::snapshot::{GpuWait, SpinOn};

use super::group::GpuGroup;
use super::lanes::{block_word, unit_word, within};
use crate::words::{count, place};

/// "in wait_until (spin.cu:12)", "in nvshmem_quiet, called from step (ring.cu:40)"
pub fn location(group: &GpuGroup) -> String {
    let Some(frame) = group.frames.get(group.focus) else { return "at an unknown place".to_owned() };
    let offset = group.offset.filter(|_| group.focus == 0);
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
pub fn clause(group: &Group<'_>, shown: &GpuGroup) -> String {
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
                count(shown.blocks, block_word(shown.unit))
            ),
            true,
        ),
        (1, None) => (shown.members.clone(), shown.warps == 1),
        (1, Some(_)) => (shown.members.clone(), shown.threads == 1),
        (_, None) => (count(shown.warps, unit_word(shown.unit)), shown.warps == 1),
        (_, Some(_)) => (count(shown.threads, "thread"), shown.threads == 1),
    };
    format!("{subject} {}{rest} {}", if singular { one } else { many }, location(shown))
}

/// "<<<264, (32,4,1)>>>"
pub fn launch_size(group: &GpuGroup) -> String {
    let side = |size @ [x, y, z]: [u32; 3]| {
        if volume(size) == u64::from(x) { x.to_string() } else { format!("({x},{y},{z})") }
    };
    group.grid.zip(group.block).map_or_else(String::new, |(g, b)| format!("<<<{}, {}>>>", side(g), side(b)))
}
