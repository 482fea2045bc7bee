//! Says where the work that a verdict is about was launched.

use gpuwhy_cubin::readable_name;
use gpuwhy_recording::snapshot::{Backlog, Frame, Process, Site, Tie, Wait, Work};
use serde::Serialize;

use crate::scene::Scene;
use crate::suspects::{Suspects, describe};
use crate::verdict::{Kind, Verdict};
use crate::words;

const MOST: usize = 8;

/// Work that is suspected, with its call site.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Launch {
    pub rank: u32,
    pub pid: u32,
    pub kernel: Option<String>,
    /// "launched at train.py:52"
    pub launched: String,
    pub tie: Tie,
    /// The user's own first, from the innermost; then the framework's innermost.
    pub frames: Vec<Frame>,
}

/// The backlogs of the faults, the first first; or else of the stalled waits.
fn backlogs<'a>(scene: Scene<'a>, kind: Kind) -> Vec<(&'a Process, &'a Backlog)> {
    if kind == Kind::GpuFault {
        let faults = scene
            .processes()
            .filter_map(|process| Some((process, process.activity.as_ref()?.fault.as_ref()?)));
        let mut faults: Vec<_> = faults.collect();
        faults.sort_by_key(|(_, fault)| fault.unix_ms);
        return faults.into_iter().map(|(process, fault)| (process, &fault.after)).collect();
    }
    let blamed = |wait: &'a Wait| match &wait.deferred_load {
        Some(load) if kind == Kind::DriverWait => &load.behind,
        _ => &wait.behind,
    };
    scene.stalled_waits().into_iter().map(|(process, wait)| (process, blamed(wait))).collect()
}

/// Ranks that wait for another have their lines with their collectives.
pub fn name(scene: Scene, verdict: &mut Verdict) {
    let is_about_work = matches!(
        verdict.kind,
        Kind::GpuWait | Kind::GridNotResident | Kind::GpuFault | Kind::DriverWait | Kind::NodeFault
    );
    if !is_about_work || !verdict.collectives.is_empty() {
        return;
    }
    let backlogs = backlogs(scene, verdict.kind);
    // Where warps were seen, their kernel is known. A process that a core dump has ended has no backlog.
    let seen = verdict.gpu_groups.first().and_then(|group| {
        let unfinished = backlogs
            .iter()
            .flat_map(|(process, backlog)| backlog.work.iter().map(move |work| (*process, work)));
        let last = scene.processes().flat_map(|process| {
            process
                .activity
                .iter()
                .flat_map(|activity| activity.unfinished.iter().chain(&activity.last_launch))
                .map(move |work| (process, work))
        });
        let mut own = unfinished.chain(last).filter(|(process, _)| process.gpu.is_some());
        // Warps that had ended have only their frames.
        let kernel = group.kernel.as_ref().or_else(|| group.frames.last()?.function.as_ref())?;
        own.find(|(_, work)| work.kernel.as_deref().is_some_and(|name| readable_name(name) == *kernel))
    });
    let (process, suspects) = match (seen, backlogs.first()) {
        (Some((process, work)), _) => (process, vec![work]),
        (None, Some((process, backlog))) if verdict.gpu_groups.is_empty() => {
            (*process, Suspects::new(process, backlog, scene.hints).leaders().to_vec())
        }
        _ => return,
    };
    verdict.launches = suspects.iter().take(MOST).filter_map(|work| launch(process, work)).collect();
    // Several suspects have their places in the list of them.
    if let [work] = suspects[..]
        && let Some(sentence) = sentence(work)
    {
        verdict.evidence.insert(verdict.evidence.len().min(1), sentence);
    }
}

fn launch(process: &Process, work: &Work) -> Option<Launch> {
    let site = work.site.as_ref()?;
    let own: Vec<&Frame> = site.own_frames().collect();
    let others = site.frames.iter().map(|frame| &**frame).filter(|frame| !own.contains(frame));
    Some(Launch {
        rank: process.rank.unwrap_or(0),
        pid: process.host.pid,
        kernel: work.kernel.as_deref().map(readable_name),
        launched: site.phrase()?,
        tie: site.tie,
        frames: own.iter().copied().chain(others).cloned().collect(),
    })
}

/// "Kernel gather was launched at model.py:131, from train.py:52."
fn sentence(work: &Work) -> Option<String> {
    let site: &Site = work.site.as_ref()?;
    let callers: Vec<String> =
        site.own_frames().skip(1).filter(|frame| frame.line.is_some()).filter_map(words::place).collect();
    let callers: String = callers.iter().map(|place| format!(", from {place}")).collect();
    let which = if work.count > 1 { "first " } else { "" };
    Some(words::capitalised(&format!("{} was {which}{}{callers}.", describe(work), site.phrase()?)))
}
