//! `gpu-fault`: a driver call reported an error that only a kernel can cause.

use super::Finding;
use crate::errors;
use crate::scene::Scene;
use crate::suspects::Suspects;
use crate::verdict::{Confidence, Kind};

pub fn find(scene: Scene) -> Option<Finding> {
    let faults = || {
        scene.processes().filter_map(|process| Some((process, process.activity.as_ref()?.fault.as_ref()?)))
    };
    let (process, fault) = faults().min_by_key(|(_, fault)| fault.unix_ms)?;
    let suspects = Suspects::new(&fault.after, scene.hints);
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
