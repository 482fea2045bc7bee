//! Turns snapshots into a verdict. Pure: it reads no file, clock or process.
#![forbid(unsafe_code)]

mod brief;
pub mod coalesce;
pub mod errors;
pub mod gpu;
mod groups;
pub mod hints;
mod index;
mod launches;
pub mod ledger;
mod phases;
pub mod render;
mod rules;
mod scene;
mod suspects;
pub mod verdict;
pub mod waves;
mod whole;
pub mod words;

use gpuwhy_recording::snapshot::{Process, Snapshot};

pub use brief::{MOST_WHOLE_RANKS, brief};
use hints::Hints;
pub use rules::node::{describe_event, device_name};
use scene::Scene;
use verdict::{LastLaunch, Verdict};

pub fn diagnose(snapshot: &Snapshot, hints: &Hints) -> Verdict {
    let scene = Scene { snapshot, hints, index: &index::Index::new(snapshot, hints) };
    let finding = rules::find(scene);
    let mut verdict = finding.verdict;
    verdict.culprits = coalesce::distinct(verdict.culprits);
    launches::name(scene, &mut verdict);
    phases::name(scene, &finding.cast, &mut verdict);
    verdict.host_groups = groups::host_groups(scene, &finding.cast);
    verdict.last_launches = snapshot.processes.iter().filter_map(last_launch).collect();
    let cores = snapshot.processes.iter().filter_map(|process| Some((process, process.core.as_ref()?)));
    verdict.evidence.extend(cores.map(|(process, core)| {
        format!("{} left the core dump {}", words::capitalised(&scene.name(process)), core.path)
    }));
    verdict.odd_builds = whole::odd_builds(scene);
    verdict.gaps.extend(whole::unseen_gap(scene).filter(|_| verdict.kind.is_trouble()));
    let traces = snapshot.processes.iter().filter_map(|process| process.activity.as_ref()?.trace.as_ref());
    verdict.gaps.extend(snapshot.gaps.iter().chain(traces.flat_map(|trace| &trace.gaps)).cloned());
    let mut told = std::collections::HashSet::new();
    verdict.gaps.retain(|gap| told.insert(gap.clone()));
    verdict
}

fn last_launch(process: &Process) -> Option<LastLaunch> {
    let work = process.activity.as_ref()?.last_launch.as_ref()?;
    Some(LastLaunch {
        rank: process.rank.unwrap_or(0),
        kernel: work.kernel.as_deref().map(gpuwhy_cubin::readable_name),
        pid: process.host.pid,
        grid: work.grid,
        block: work.block,
        stream: work.stream,
    })
}
