//! Joins what the warps show to what the host shows.

use super::Finding;
use crate::gpu;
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
    let verdict = match host.kind {
        _ if warps.kind == Kind::GpuFault || !host.kind.is_trouble() => warps,
        Kind::GpuWait | Kind::Unknown if !host_has_culprit => Verdict {
            // The host's first sentence says who waits. Its others guess at what the warps now show.
            evidence: warps.evidence.iter().chain(host.evidence.first()).cloned().collect(),
            stall_seconds: host.stall_seconds,
            ..warps
        },
        // A blocked `cudaFree` or an absent rank is the news, and the kernel is evidence for it.
        _ => {
            let mut evidence = host.evidence;
            evidence.insert(evidence.len().min(1 + usize::from(host.busy)), format!("{}.", warps.summary));
            let next_steps = if host.kind == Kind::GpuWait {
                warps.next_steps
            } else {
                [host.next_steps, warps.next_steps].concat()
            };
            Verdict { evidence, next_steps, gpu_groups: warps.gpu_groups, gaps: warps.gaps, ..host }
        }
    };
    Finding { verdict, cast }
}
