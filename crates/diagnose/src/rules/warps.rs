//! Joins what the warps show to what the host shows.

use super::Finding;
use crate::gpu;
use crate::hints::Side;
use crate::scene::Scene;
use crate::verdict::{Kind, Role, Verdict};

pub fn refine(scene: Scene, Finding { verdict: host, cast }: Finding) -> Finding {
    let looks =
        scene.processes().filter_map(|process| Some((process.rank.unwrap_or(0), process.gpu.as_ref()?)));
    let looks: Vec<_> = looks.collect();
    let Some(warps) = gpu::analyse(&looks, scene.hints) else {
        let gaps = looks.iter().flat_map(|(_, look)| look.gaps.iter().cloned()).chain(host.gaps).collect();
        return Finding { verdict: Verdict { gaps, ..host }, cast };
    };
    let host_has_culprit = cast.iter().any(|(_, role)| *role == Role::Culprit);
    let is_explained = explains(scene, &host, &warps);
    let gaps = [&host.gaps[..], &warps.gaps].concat();
    let verdict = match host.kind {
        _ if warps.kind == Kind::GpuFault || !(host.kind.is_trouble() || is_explained) => warps,
        Kind::GpuWait | Kind::Unknown if !host_has_culprit && !is_explained => Verdict {
            // The host's first sentence says who waits. Its others guess at what the warps now show.
            evidence: warps.evidence.iter().chain(host.evidence.first()).cloned().collect(),
            stall_seconds: host.stall_seconds,
            gaps,
            ..warps
        },
        // A blocked `cudaFree` or an absent rank is the news, and the kernel is evidence for it.
        _ => {
            let mut evidence = host.evidence;
            evidence.insert(evidence.len().min(1 + usize::from(host.busy)), format!("{}.", warps.summary));
            let next_steps = match host.kind {
                _ if is_explained => host.next_steps,
                Kind::GpuWait => warps.next_steps,
                _ => [host.next_steps, warps.next_steps].concat(),
            };
            Verdict { evidence, next_steps, gpu_groups: warps.gpu_groups, gaps, ..host }
        }
    };
    Finding { verdict, cast }
}

/// Whether the warps only wait for other ranks, and the host knows more of those: that one is paused, or which
/// collective they are in.
fn explains(scene: Scene, host: &Verdict, warps: &Verdict) -> bool {
    let first = warps.gpu_groups.first().filter(|group| group.hint.is_some());
    let hint = first.and_then(|group| scene.hints.explain(Side::Gpu, &group.frames));
    hint.filter(|hint| hint.is_for_peers()).is_some_and(|hint| match host.kind {
        Kind::Paused => true,
        Kind::GpuWait => hint.library == "NCCL" && !host.collectives.is_empty(),
        _ => false,
    })
}
