//! Orders the groups of warps and waves by how few ranks have them, and leaves out the culled ones.

use foldhash::HashSet;
use gpuwhy_recording::snapshot::Frame;

use super::{Finding, Job};
use crate::coalesce::distinct;
use crate::gpu::Spread;
use crate::words::count;

pub fn show(Job { ranks, groups, .. }: Job, finding: &mut Finding) {
    let mut culled = HashSet::<Vec<&Frame>>::default();
    for (look, attached) in ranks.iter().filter_map(|rank| Some((rank.process.gpu.as_ref()?, rank.attached)))
    {
        culled
            .extend(attached.culled.iter().filter_map(|&site| Some(look.stack(look.site(site)?).collect())));
    }
    let groups = groups.into_iter().map(|(group, _)| group);
    let (gone, mut kept): (Vec<_>, Vec<_>) =
        groups.partition(|group| culled.contains(&group.frames.iter().collect::<Vec<_>>()));
    if let Some(first) = gone.first() {
        let waves = count(gone.iter().map(|group| group.warps).sum(), first.unit.word());
        finding.evidence(format!("Culled: {waves} in {}.", count(gone.len() as u64, "group")));
    }
    let seen = distinct(ranks.iter().filter(|rank| rank.process.gpu.is_some()).map(|rank| rank.number)).len();
    if ranks.len() > 1 {
        for group in &mut kept {
            group.spread = Some(match group.ranks.len() {
                all if all >= seen => Spread::Common,
                1 => Spread::Unique,
                _ => Spread::Uncommon,
            });
        }
        kept.sort_by_key(|group| group.ranks.len());
    }
    finding.verdict.gpu_groups = kept;
}
