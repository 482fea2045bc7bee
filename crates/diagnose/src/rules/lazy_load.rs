//! `driver-wait`: a kernel's first launch has returned, but it cannot start while another kernel runs.
//!
//! The first kernel of a module blocks its launch call, which `driver_call` explains. Later ones do not.

use gpuwhy_cubin::readable_name;

use super::Finding;
use crate::scene::{Scene, actor_of};
use crate::suspects::Suspects;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

pub const ADVICE: &str =
    "Set CUDA_MODULE_LOADING=EAGER, or launch each kernel once before any that waits for another.";

pub fn find(scene: Scene) -> Option<Finding> {
    let waits = scene.stalled_waits();
    let (process, wait) = *waits.first()?;
    let load = wait.deferred_load.as_ref()?;
    let (kernel, suspects) = (readable_name(&load.kernel), Suspects::new(process, &load.behind, scene.hints));
    let has_started =
        process.gpu.as_ref().map(|look| look.kernels.iter().any(|seen| seen.name.as_ref() == Some(&kernel)));
    // The tracer would have seen the earlier kernel end.
    let has_started = has_started.or(suspects.is_exact.then_some(false));
    // A library's kernel either ends by itself or waits for a peer, never for the user's next kernel.
    if has_started == Some(true) || !suspects.is_own_kernel() {
        return None;
    }
    let culprit = suspects.headline()?;
    let (verb, confidence) =
        if has_started.is_some() { ("is", Confidence::Likely) } else { ("seems", Confidence::Guess) };
    let summary = format!(
        "the first launch of {kernel} {verb} blocked behind {} in {}",
        culprit.trim_end_matches(','),
        scene.name(process)
    );
    let mut finding = Finding::new(Kind::DriverWait, confidence, summary);
    finding.blame(process);
    finding.lasted(wait.lasted_ms);
    let actor = actor_of(process, wait.tid);
    finding.evidence(format!(
        "The launch returned, but the driver loads a kernel at its first use, and waits for running kernels to do \
         so. {} has waited for {}{}.",
        wait.call,
        words::duration(wait.lasted_ms),
        actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread)),
    ));
    if has_started.is_none() {
        finding
            .evidence(format!("If the earlier kernel has ended after all, then {kernel} itself is stuck."));
    }
    finding.advise(ADVICE);
    waits.iter().for_each(|(process, wait)| finding.cast(actor_of(process, wait.tid), Role::Victim));
    Some(finding)
}
