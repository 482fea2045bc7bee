//! The verdict on warps that have faulted.

use gpuwhy_diagnose::warps::Warps;
use gpuwhy_recording::snapshot::{FaultClass, GpuWait};

use super::group::GpuGroup;
use super::phrases::{kernel, location};
use crate::text::Text;
use crate::words::{capitalised, count, place};

const MOST_FAULTS: usize = 3;

/// The first group is a fault.
pub fn text(warps: &Warps, shown: &[GpuGroup]) -> Text {
    let faults = || {
        warps.groups.iter().zip(shown).filter_map(|(group, shown)| match &group.wait {
            GpuWait::Fault(fault) => Some((shown, fault)),
            _ => None,
        })
    };
    let mut text = Text::default();
    let Some((first, fault)) = faults().next() else { return text };
    let what = capitalised(&fault.what);
    let function = first.frames.get(first.focus).and_then(|frame| frame.function.as_ref());
    text.summary = match first.frames.get(first.focus).and_then(place) {
        Some(place) if function == first.kernel.as_ref() => format!("{what} in {} at {place}", kernel(first)),
        _ if first.kernel.is_none() || function == first.kernel.as_ref() => {
            format!("{what} {}", location(first))
        }
        _ => format!("{what} {}, in {}", location(first), kernel(first)),
    };
    text.evidence.push(match first.threads {
        0 => "The warps that faulted had ended when the GPU stopped.".to_owned(),
        threads => format!("{} faulted: {}.", count(threads, "thread"), first.members),
    });
    if !fault.exact {
        text.evidence
            .push("The GPU did not record the instruction, so the cause may be a little earlier.".into());
    }
    for (group, fault) in faults().skip(1).take(MOST_FAULTS - 1) {
        text.evidence.push(format!("Also: {} {}.", fault.what, location(group)));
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
    text.advice.push(advice.to_owned());
    text
}
