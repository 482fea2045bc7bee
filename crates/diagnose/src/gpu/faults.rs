//! The verdict on warps that have faulted.

use gpuwhy_recording::snapshot::{FaultClass, GpuWait};

use super::grouping::Group;
use super::phrases::{kernel, location};
use crate::coalesce::distinct;
use crate::verdict::{Confidence, Kind, Verdict};
use crate::words::{capitalised, count, place};

const MOST_FAULTS: usize = 3;

/// The first group is a fault.
pub fn verdict(groups: &[Group<'_>]) -> Verdict {
    let faults = || {
        groups.iter().filter_map(|group| match &group.wait {
            GpuWait::Fault(fault) => Some((&group.shown, fault)),
            _ => None,
        })
    };
    let mut verdict = Verdict::new(Kind::GpuFault, Confidence::Certain, "");
    verdict.culprits = distinct(faults().flat_map(|(group, _)| group.ranks.iter().copied()));
    let Some((first, fault)) = faults().next() else { return verdict };
    let what = capitalised(&fault.what);
    let function = first.frames.get(first.focus()).and_then(|frame| frame.function.as_ref());
    verdict.summary = match first.frames.get(first.focus()).and_then(place) {
        Some(place) if function == first.kernel.as_ref() => format!("{what} in {} at {place}", kernel(first)),
        _ if first.kernel.is_none() || function == first.kernel.as_ref() => {
            format!("{what} {}", location(first))
        }
        _ => format!("{what} {}, in {}", location(first), kernel(first)),
    };
    verdict.evidence.push(match first.threads {
        0 => "The warps that faulted had ended when the GPU stopped.".to_owned(),
        threads => format!("{} faulted: {}.", count(threads, "thread"), first.members),
    });
    if !fault.exact {
        verdict.confidence = Confidence::Likely;
        verdict
            .evidence
            .push("The GPU did not record the instruction, so the cause may be a little earlier.".into());
    }
    for (group, fault) in faults().skip(1).take(MOST_FAULTS - 1) {
        verdict.evidence.push(format!("Also: {} {}.", fault.what, location(group)));
    }
    let advice = match fault.class {
        FaultClass::Address => {
            "Check the index and the pointer there: a missing bounds check, an offset that overflows 32 bits, \
             or memory that was freed."
        }
        FaultClass::Alignment => {
            "Check that the pointer is aligned to the size of the access, vectors included."
        }
        FaultClass::Assert => {
            "Read the assertion's message on the job's stderr, and check the kernel's inputs."
        }
        FaultClass::Trap => "Look at the condition that leads to the trap; it is often a timeout or a check.",
        FaultClass::Stack => "Look for deep recursion or large local arrays, or raise cudaLimitStackSize.",
        FaultClass::Other => "Run the job under compute-sanitizer, which explains this kind of fault.",
    };
    verdict.next_steps.push(advice.to_owned());
    verdict
}
