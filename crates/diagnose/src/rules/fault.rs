//! `gpu-fault`: a driver call reported an error that only a kernel can cause.

use gpuwhy_recording::snapshot::{DumpCause, Process};

use super::Finding;
use crate::errors;
use crate::scene::Scene;
use crate::suspects::Suspects;
use crate::verdict::{Confidence, Kind};

pub fn find(scene: Scene) -> Option<Finding> {
    let faults = || {
        scene.processes().filter_map(|process| Some((process, process.activity.as_ref()?.fault.as_ref()?)))
    };
    let Some((process, fault)) = faults().min_by_key(|(_, fault)| fault.unix_ms) else {
        return dumped(scene);
    };
    let suspects = Suspects::new(process, &fault.after, scene.hints);
    let culprit = suspects.headline().unwrap_or_else(|| "a kernel".into());
    let confidence = if suspects.is_only_one() { Confidence::Certain } else { suspects.confidence() };

    let summary = format!("{culprit} {} in {}", errors::deed(fault.result), scene.name(process));
    let mut finding = Finding::new(Kind::GpuFault, confidence, summary);
    finding.blame(process);
    finding.evidence(format!(
        "The first call to report it was {}, with {}. Faults are reported late, so that call may be innocent.",
        fault.call,
        errors::name(fault.result)
    ));
    if fault.after.length > 0 {
        finding.evidence(format!("Launched since the GPU was last seen to be well: {}.", suspects.list()));
    }
    if let others @ 1.. = faults().count() - 1 {
        finding.evidence(format!("{} faulted later.", crate::words::count(others as u64, "other process")));
    }
    finding.advise(errors::advice(fault.result));
    Some(finding)
}

/// The driver aborts the process once the dump is written, so no call reports the fault.
fn dumped(scene: Scene) -> Option<Finding> {
    let has_faulted =
        |process: &&Process| process.core.as_ref().is_some_and(|core| core.cause == DumpCause::Fault);
    let process = scene.processes().find(has_faulted)?;
    let mut finding = Finding::new(
        Kind::GpuFault,
        Confidence::Certain,
        format!("a kernel faulted in {}", scene.name(process)),
    );
    finding.blame(process);
    Some(finding)
}
