//! The verdict on kernels that have not finished.

use gpuwhy_recording::snapshot::{Gap, GpuProgress, GpuWait, SpinOn};

use super::barriers::{self, Unfillable};
use super::group::Unit;
use super::grouping::{Group, Standing};
use super::phrases::{clause, kernel, location};
use super::residency::{self, Absent, Residency};
use crate::coalesce::distinct;
use crate::hints::HintRole;
use crate::verdict::{Confidence, Kind, Role, Verdict};
use crate::words::{capitalised, count, number};

const MOST_BARRIERS: usize = 2;
const COUNT_ADVICE: &str =
    "Make the barrier's count equal the threads that reach it, and check the branches around it.";

/// There is at least one group, and none is a fault.
pub fn verdict(groups: &[Group<'_>]) -> Verdict {
    let first = &groups[0];
    let seen = |progress| first.members.iter().any(|member| member.launch.kernel.progress == progress);
    let all = [GpuProgress::Stuck, GpuProgress::Running, GpuProgress::Advancing];
    let progress = all.into_iter().find(|&progress| seen(progress)).unwrap_or_default();
    let (behind_spin, unfillable): (Vec<_>, Vec<_>) =
        barriers::unfillable(groups).into_iter().partition(|barrier| barrier.behind_spin);
    let circle =
        behind_spin.first().filter(|_| matches!(progress, GpuProgress::Stuck | GpuProgress::Unknown));
    let residency = residency::of_first(groups).filter(|_| progress != GpuProgress::Advancing);
    let mut verdict = match &residency {
        _ if !unfillable.is_empty() => never_fills(&unfillable, progress),
        Some(residency) if residency.absent == Absent::Awaited => not_resident(first, residency, progress),
        _ => held_up(groups, residency.as_ref(), circle, progress),
    };
    let second_look = match progress {
        GpuProgress::Stuck => Some("A second look found the same blocks at the same waits."),
        GpuProgress::Running => Some("A second look found the same blocks, with warps still running."),
        GpuProgress::Advancing => Some("Between two looks, blocks ended or started."),
        GpuProgress::Unknown => None,
    };
    verdict.evidence.extend(second_look.map(String::from));
    let stateless = |group: &Group<'_>| {
        group.members.iter().all(|m| matches!(m.site.wait, GpuWait::Mbarrier(state) if state.phase.is_none()))
    };
    if groups.iter().any(stateless) {
        verdict.gaps.push(Gap::new("the state of mbarriers", "shared memory or registers could not be read"));
    }
    verdict
}

fn sure_if_stuck(progress: GpuProgress) -> Confidence {
    if progress == GpuProgress::Stuck { Confidence::Certain } else { Confidence::Likely }
}

fn never_fills(barriers: &[Unfillable], progress: GpuProgress) -> Verdict {
    let first = &barriers[0];
    let confidence = if first.by_count { Confidence::Certain } else { sure_if_stuck(progress) };
    let summary = format!("{} is stuck: {} can never fill", capitalised(&first.kernel), first.name);
    let mut verdict = Verdict::new(Kind::GpuWait, confidence, summary);
    verdict.culprits = distinct(barriers.iter().flat_map(|barrier| barrier.ranks.iter().copied()));
    verdict.evidence.push(format!("It {}.", first.why));
    let others = barriers.iter().filter(|other| other.name != first.name).take(MOST_BARRIERS - 1);
    verdict.evidence.extend(others.map(|other| format!("{} {}.", capitalised(&other.name), other.why)));
    verdict.next_steps.push(COUNT_ADVICE.to_owned());
    verdict
}

fn not_resident(first: &Group<'_>, residency: &Residency, progress: GpuProgress) -> Verdict {
    let Residency { resident, launched, .. } = *residency;
    let summary = format!(
        "{} waits for blocks that cannot start: only {} of its {} fit on the GPU",
        capitalised(&kernel(&first.shown)),
        number(resident),
        count(launched, "block"),
    );
    // That the loop is a grid barrier is an inference, however often it is seen.
    let confidence = if progress == GpuProgress::Running { Confidence::Guess } else { Confidence::Likely };
    let mut verdict = Verdict::new(Kind::GridNotResident, confidence, summary);
    verdict.culprits.clone_from(&first.shown.ranks);
    verdict.evidence = vec![
        format!(
            "Every resident block signals and then spins {}, as at a grid barrier.",
            location(&first.shown)
        ),
        format!("None of them ends, so the other {} never get room.", number(launched - resident)),
    ];
    verdict.next_steps = vec![
        format!("Launch at most {}, and loop over the work in each.", count(resident, "block")),
        "Use cudaLaunchCooperativeKernel, which refuses a grid that does not fit.".to_owned(),
    ];
    verdict
}

/// `circle` is a barrier that lacks warps which may in turn wait for those at it.
fn held_up(
    groups: &[Group<'_>],
    residency: Option<&Residency>,
    circle: Option<&Unfillable>,
    progress: GpuProgress,
) -> Verdict {
    let first = &groups[0];
    let same_kernel = || groups.iter().filter(|group| group.shown.kernel == first.shown.kernel);
    let unread = first.wait == GpuWait::Unknown && first.hint.is_none();
    let polls = matches!(first.wait, GpuWait::Spin(spin) if spin.on != SpinOn::Clock)
        || matches!(first.wait, GpuWait::Mbarrier(_) | GpuWait::Unknown);
    let (state, confidence) = match progress {
        GpuProgress::Advancing => ("is making progress", Confidence::Likely),
        _ if unread => ("has not finished", Confidence::Guess),
        GpuProgress::Running => ("is still running", Confidence::Likely),
        _ if first.standing == Standing::Running => ("is still running", Confidence::Guess),
        GpuProgress::Unknown if !polls => ("has not finished", Confidence::Guess),
        _ => ("is stuck", Confidence::Likely),
    };
    let holders = same_kernel().filter(|group| group.shown.role == Role::Culprit);
    let named = if first.standing == Standing::Running { 1 } else { 2 };
    let clauses: Vec<_> = holders.take(named).map(clause).collect();
    let clauses = if clauses.is_empty() { clause(first) } else { clauses.join(", and ") };
    let subject = match first.hint {
        Some(hint) if first.shown.library_call.as_ref().is_some_and(|call| call.caller.is_none()) => {
            format!("{}'s kernel", hint.library)
        }
        _ => capitalised(&kernel(&first.shown)),
    };
    let mut verdict = Verdict::new(Kind::GpuWait, confidence, format!("{subject} {state}: {clauses}"));
    verdict.busy = progress == GpuProgress::Advancing || (progress == GpuProgress::Running && !unread);
    // A rank that waits for a peer is a victim, and its warps do not say of whom.
    if first.hint.is_none_or(|hint| hint.role != HintRole::Wait) {
        verdict.culprits.clone_from(&first.shown.ranks);
    }
    if let Some((hint, waits_for)) = first.hint.zip(first.shown.hint.as_ref()) {
        verdict.evidence.push(format!("There, {} waits for {waits_for}.", hint.library));
    }
    if let Some(odd) = same_kernel().find(|group| group.shown.odd) {
        let (members, location) = (&odd.shown.members, location(&odd.shown));
        let share =
            format!("{} in {}", count(odd.shown.warps, odd.shown.unit.word()), number(odd.kernel_warps));
        let verb = if odd.shown.warps == 1 { "is" } else { "are" };
        verdict.evidence.push(format!("The odd one is {members}: only {share} {verb} {location}."));
    }
    let behind = same_kernel().filter(|group| group.shown.role != Role::Culprit);
    if let Some(barrier) = circle {
        verdict.evidence.push(format!("{} {}.", capitalised(&barrier.name), barrier.why));
        verdict.next_steps.push(COUNT_ADVICE.to_owned());
    }
    match behind.collect::<Vec<_>>()[..] {
        [] => {}
        [_] if circle.is_some() => {}
        [only] => verdict.evidence.push(format!("Behind that, {}.", clause(only))),
        ref several => {
            let others = match first.shown.unit {
                Unit::Wave => count(several.iter().map(|group| group.shown.warps).sum(), "other wave"),
                Unit::Warp => count(several.iter().map(|group| group.shown.threads).sum(), "other thread"),
            };
            let places = count(several.len() as u64, "place");
            verdict.evidence.push(format!("Behind that, {others} wait in {places}."));
        }
    }
    let polls_global = matches!(first.wait, GpuWait::Spin(spin) if spin.on == SpinOn::GlobalFlag);
    verdict.evidence.extend(residency.filter(|_| polls_global).map(absent_blocks));
    let own = || advice(first, progress).to_owned();
    verdict.next_steps.push(first.hint.and_then(|hint| hint.advice.clone()).unwrap_or_else(own));
    verdict
}

fn absent_blocks(residency: &Residency) -> String {
    let share =
        format!("Only {} of {} are resident", number(residency.resident), count(residency.launched, "block"));
    match residency.absent {
        Absent::Ended => format!("{share}; blocks that have ended can set no flag."),
        Absent::Queued | Absent::Awaited => {
            format!("{share}; if these wait for the rest, they wait for ever.")
        }
    }
}

pub fn advice(first: &Group<'_>, progress: GpuProgress) -> &'static str {
    match &first.wait {
        _ if progress == GpuProgress::Advancing => {
            "Give it longer, or check the size of the grid and of its input."
        }
        GpuWait::Spin(spin) => match spin.on {
            SpinOn::GlobalFlag => {
                "Find what should write the polled flag: another block, kernel or rank, or the host."
            }
            SpinOn::SharedFlag => "Find the warp of the same block that should write the polled flag.",
            SpinOn::Lock => "Look for a path that keeps the lock, and check that the lock starts out free.",
            SpinOn::Clock => "Check how long the loop is meant to sleep.",
            SpinOn::Nothing => {
                "If the loop was to poll a flag, read it as volatile or atomic: the load was optimised out."
            }
        },
        GpuWait::Mbarrier(_) => {
            "Check the mbarrier's arrival count, byte count and parity, and that its producer ran."
        }
        GpuWait::WarpSync => "Check that every lane in the mask reaches the same sync or shuffle.",
        GpuWait::ClusterBarrier => {
            "Check that every warp of every block in the cluster arrives at the barrier."
        }
        GpuWait::EarlierKernel => "Look at the kernel before this one in its stream.",
        GpuWait::Barrier(_) => "Check that every warp that the barrier counts can reach it.",
        _ => "If it should have finished by now, check the exit condition of the loop there.",
    }
}
