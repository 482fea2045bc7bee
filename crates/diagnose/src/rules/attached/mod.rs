//! Compares the ranks that `attach` or saved backtraces show, and says what could not be seen of them.

mod absent;
mod gaps;
mod host;
mod misused;
mod odd;
mod patterns;

use std::collections::BTreeSet;

use gpuwhy_recording::snapshot::{Attached, GpuProgress, Process};

use super::Finding;
use crate::gpu::GpuGroup;
use crate::hints::{Hint, Side};
use crate::scene::{Scene, main_actor};
use crate::verdict::{Confidence, Kind, Role};

/// The process that stands for a rank.
#[derive(Clone, Copy)]
struct Rank<'a> {
    number: u32,
    process: &'a Process,
    attached: &'a Attached,
}

/// The ranks, and the groups of their warps or waves with what each waits for.
struct Job<'a> {
    scene: Scene<'a>,
    ranks: Vec<Rank<'a>>,
    groups: Vec<(GpuGroup, Option<&'a Hint>)>,
    /// The ranks whose GPUs wait for other ranks.
    waiting: BTreeSet<u32>,
}

pub fn refine(scene: Scene, mut finding: Finding) -> Finding {
    let mut ranks: Vec<Rank> = scene.processes().filter_map(Rank::of).collect();
    if ranks.is_empty() {
        return finding;
    }
    ranks.sort_by_key(|rank| rank.number);
    let job = Job::new(scene, ranks, std::mem::take(&mut finding.verdict.gpu_groups));
    let has_black_box = scene.processes().any(|process| process.activity.is_some());
    let is_settled = match finding.verdict.kind {
        Kind::GpuFault | Kind::Paused => true,
        Kind::RankAbsent | Kind::RankExited | Kind::CollectiveMismatch | Kind::DriverWait => has_black_box,
        _ => false,
    };
    let unseen = std::mem::take(&mut finding.verdict.gaps);
    if !is_settled {
        finding = job.judge(finding, has_black_box);
    }
    if !has_black_box {
        finding.verdict.stall_seconds = None;
    }
    job.ranks
        .iter()
        .for_each(|rank| finding.cast(main_actor(rank.process).filter(|_| !has_black_box), Role::Victim));
    finding.verdict.gaps = [gaps::find(&job, finding.verdict.kind), unseen].concat();
    patterns::show(job, &mut finding);
    finding
}

impl<'a> Job<'a> {
    fn new(scene: Scene<'a>, ranks: Vec<Rank<'a>>, groups: Vec<GpuGroup>) -> Self {
        let hint = |group: &GpuGroup| {
            group.hint.as_ref().and_then(|_| scene.hints.explain(Side::Gpu, &group.frames))
        };
        let groups: Vec<_> = groups
            .into_iter()
            .map(|group| (hint(&group), group))
            .map(|(hint, group)| (group, hint))
            .collect();
        let mut job = Self { scene, ranks, groups, waiting: BTreeSet::new() };
        job.waiting = job.peer_waits().flat_map(|(group, _)| group.ranks.iter().copied()).collect();
        job.ranks
            .iter()
            .filter(|rank| rank.is_advancing())
            .for_each(|rank| _ = job.waiting.remove(&rank.number));
        job
    }

    fn peer_waits(&self) -> impl Iterator<Item = (&GpuGroup, &'a Hint)> {
        self.groups.iter().filter_map(|(group, hint)| Some((group, hint.filter(|hint| hint.is_for_peers())?)))
    }

    /// The first finding leads, and the others are its evidence.
    fn judge(&self, so_far: Finding, has_black_box: bool) -> Finding {
        let at_work = || self.ranks.iter().filter(|rank| rank.has_kernels());
        if at_work().next().is_some()
            && at_work().all(|rank| rank.is_advancing())
            && so_far.verdict.kind == Kind::GpuWait
        {
            let summary = "the job is making progress: between two looks, blocks ended or started";
            return Finding::new(Kind::Healthy, Confidence::Likely, summary.into());
        }
        let (misuse, explains) = misused::find(self).unzip();
        let (leading, trailing) = if explains == Some(true) { (misuse, None) } else { (None, misuse) };
        let mut found =
            [leading, absent::find(self), odd::by_count(self), odd::by_place(self)].into_iter().flatten();
        let mut finding = match found.next() {
            Some(mut first) => {
                // A lock cycle in the absent rank is why it is absent.
                if so_far.verdict.kind == Kind::HostWait && so_far.verdict.confidence == Confidence::Certain {
                    first.verdict.evidence.insert(0, format!("{}.", so_far.verdict.summary));
                }
                first
            }
            None if self.groups.is_empty() && !has_black_box => host::refine(self, so_far),
            None => self.blame_network(so_far),
        };
        found.chain(trailing).for_each(|other| finding.evidence(format!("{}.", other.verdict.summary)));
        finding
    }

    /// A rank that waits for its own NIC waits for no other rank.
    fn blame_network(&self, mut finding: Finding) -> Finding {
        let local = self.groups.iter().filter(|(group, hint)| {
            group.role == Role::Culprit && hint.is_some_and(|hint| !hint.is_for_peers())
        });
        if finding.verdict.culprits.is_empty() {
            finding.verdict.culprits = local.flat_map(|(group, _)| group.ranks.iter().copied()).collect();
        }
        finding
    }
}

impl<'a> Rank<'a> {
    fn of(process: &'a Process) -> Option<Self> {
        Some(Self { number: process.rank.unwrap_or(0), process, attached: process.attached.as_ref()? })
    }

    fn has_kernels(&self) -> bool {
        self.process.gpu.as_ref().is_some_and(|look| !look.kernels.is_empty())
    }

    fn is_advancing(&self) -> bool {
        let mut kernels = self.process.gpu.iter().flat_map(|look| &look.kernels);
        self.has_kernels() && kernels.all(|kernel| kernel.progress == GpuProgress::Advancing)
    }

    /// Every warp or wave of it was seen.
    fn is_whole(&self) -> bool {
        self.process.gpu.as_ref().is_some_and(|look| !look.partial)
    }
}

/// "rank 2 (node17, pid 7) is", "ranks 2-3 are"
fn subject(scene: Scene, ranks: &[Rank], one: &str, many: &str) -> String {
    match ranks {
        [only] => format!("{} {one}", scene.name(only.process)),
        _ => numbers(ranks.iter().map(|rank| rank.number), one, many),
    }
}

/// "rank 2 waits", "ranks 2-3 wait"
fn numbers(ranks: impl IntoIterator<Item = u32>, one: &str, many: &str) -> String {
    let ranks = crate::coalesce::distinct(ranks);
    format!("{} {}", crate::words::ranks(&ranks), if ranks.len() == 1 { one } else { many })
}

fn blame(finding: &mut Finding, ranks: &[Rank]) {
    for rank in ranks {
        finding.blame(rank.process);
        finding.cast(main_actor(rank.process), Role::Culprit);
    }
}
