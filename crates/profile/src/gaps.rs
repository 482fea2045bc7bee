//! Says what a summary or an export lacks, by holding what is kept against what the job counted.

use gpuwhy_diagnose::coalesce::coalesce;
use gpuwhy_present::render::not_seen;
use gpuwhy_present::words::{count, number};
use gpuwhy_recording::snapshot::{Gap, Process, RunState};
use gpuwhy_recording::{Manifest, Recording};

use crate::totals::Totals;

const KEEP: &str = "the oldest records were deleted to stay within --keep";
const MORE_KEEP: &str = "run with a larger --keep";
/// A call is counted as it begins and recorded as it returns, so each thread may owe one. A segment has far more.
const UNRETURNED: u64 = 64;

pub fn of_process(
    process: &Process,
    who: &str,
    kept: &Totals,
    manifest: &Manifest,
    is_damaged: bool,
) -> Vec<Gap> {
    let trace = process.activity.as_ref().and_then(|activity| activity.trace.as_ref());
    let counted = process.activity.as_ref().map(|activity| activity.totals).unwrap_or_default();
    let records = |kind: &str| {
        trace.and_then(|trace| trace.kinds.iter().find(|row| row.kind == kind)).map_or(0, |row| row.records)
    };
    // The tracer has gaps of its own for what it counts.
    let counter = |name: &str| trace.and_then(|trace| trace.counters.get(name)).copied().unwrap_or(0);
    let lost = counter("untimed").saturating_add(counter("dropped"));
    // The counters of a running process are a little ahead of its records.
    let has_ended = process.host.state == RunState::Ended;
    let lacks = |kept: u64, all: u64, excused: u64| {
        all.saturating_sub(kept).saturating_sub(excused) > if has_ended { 0 } else { all / 100 }
    };
    let calls = counted.calls.saturating_sub(counted.polls);
    let lacks_calls = lacks(kept.calls, calls, counted.dropped.saturating_add(UNRETURNED));
    let gone = |kept: u64, all: u64, noun: &str| {
        let what = format!("{} of the {} of {who}", number(all - kept), count(all, noun));
        match () {
            _ if is_damaged => Gap::new(what, "a part of the recording is damaged"),
            _ if lacks_calls && manifest.totals.dropped > 0 => {
                Gap::new(what, "their records were dropped, or deleted to stay within --keep")
            }
            _ if lacks_calls => Gap::new(what, KEEP).fix(MORE_KEEP),
            _ => Gap::new(what, "their records are not in the recording"),
        }
    };

    let mut gaps = trace.map_or_else(Vec::new, |trace| trace.gaps.clone());
    gaps.extend(lacks_calls.then(|| gone(kept.calls, calls, "driver call")));
    let kernels = records("KERNEL").max(records("CONCURRENT_KERNEL"));
    for (kept, all, noun) in [
        (kept.kernels, kernels, "kernel"),
        (kept.copies, records("MEMCPY"), "copy record"),
        (kept.sets, records("MEMSET"), "set"),
    ] {
        gaps.extend(lacks(kept, all, lost).then(|| gone(kept, all, noun)));
    }
    gaps.extend((kept.untied > 0 && counter("untied") == 0).then(|| {
        Gap::new(
            format!("the launches and phases of {} of GPU work in {who}", count(kept.untied, "piece")),
            "no recorded call could be tied to that work",
        )
    }));
    gaps
}

/// Adds the gaps of the whole job to those of its processes, which made `calls` in all. Each is given once.
pub fn of_job(recording: &Recording, calls: u64, of_processes: Vec<Gap>) -> Vec<Gap> {
    let manifests = || recording.watchers.iter().map(|watcher| &watcher.manifest);
    let all = manifests().map(|manifest| manifest.totals.calls).fold(0, u64::saturating_add);
    let has_ended = manifests().all(|manifest| manifest.ending.is_some());
    let gone = (has_ended && all > calls && recording.selection().ranks.is_none()).then(|| {
        let what = format!(
            "{} at the end of a process, or in processes of which nothing is kept",
            count(all - calls, "driver call")
        );
        Gap::new(what, "their records were deleted to stay within --keep, or are damaged")
    });
    let gaps = recording.gaps.iter().chain(manifests().flat_map(|manifest| &manifest.gaps)).cloned();
    let groups = coalesce(gaps.chain(of_processes).chain(gone), |gap| (gap.what.clone(), gap.why.clone()));
    groups.into_iter().filter_map(|(_, same)| same.into_iter().next()).collect()
}

/// A sentence for each gap. Where many have one reason, as a thousand ranks' can, the first stands for the rest.
pub fn gap_sentences(gaps: &[Gap]) -> Vec<String> {
    const MOST_ALIKE: usize = 4;
    let sentences = |(_, alike): (_, Vec<&Gap>)| match alike[..] {
        [first, ..] if alike.len() > MOST_ALIKE => {
            let what = format!("{}, and {} more like it", first.what, number(alike.len() as u64 - 1));
            vec![not_seen(&Gap { what, ..first.clone() })]
        }
        _ => alike.into_iter().map(not_seen).collect(),
    };
    coalesce(gaps, |gap| gap.why.clone()).into_iter().flat_map(sentences).collect()
}
