//! Groups the warps of a GPU and says which group holds up the others. `docs/warps.md` is the manual.

mod barriers;
mod faults;
mod group;
mod grouping;
mod phrases;
mod render;
mod residency;
mod samples;
mod waits;

use gpuwhy_recording::snapshot::{Gap, GpuLook};
pub use group::{GpuGroup, LibraryCall, Spread, Unit, WaitKind};
pub(crate) use phrases::location;
pub use render::render;

use crate::hints::Hints;
use crate::verdict::Verdict;

/// The verdict that the warps alone support, from one look for each rank. `None` if there are no warps.
pub fn analyse(looks: &[(u32, &GpuLook)], hints: &Hints) -> Option<Verdict> {
    let groups = Some(grouping::groups(looks, hints)).filter(|groups| !groups.is_empty());
    let groups = groups.unwrap_or_else(|| samples::groups(looks, hints));
    let first = groups.first()?;
    let mut verdict = match first.shown.wait {
        WaitKind::Fault => faults::verdict(&groups),
        _ if first.shown.share.is_some() => samples::verdict(&groups),
        _ => waits::verdict(&groups),
    };
    let mut gaps: Vec<Gap> = looks.iter().flat_map(|(_, look)| look.gaps.iter().cloned()).collect();
    // Nobody can act on the lines of a library that they did not build.
    if first.shown.library_call.as_ref().is_none_or(|call| call.caller.is_some())
        && first.shown.frames.iter().all(|frame| frame.line.is_none())
        && first.shown.frames.iter().any(|frame| frame.function.is_some())
    {
        let gap = Gap::new("GPU source lines", "the kernel was built without line information");
        gaps.push(gap.fix(match first.shown.unit {
            Unit::Warp => "compile with nvcc -lineinfo, which does not change the code",
            Unit::Wave => "compile with hipcc -g, and rocSHMEM with -DCMAKE_BUILD_TYPE=RelWithDebInfo",
        }));
    }
    for gap in gaps {
        if !verdict.gaps.contains(&gap) {
            verdict.gaps.push(gap);
        }
    }
    verdict.gpu_groups = groups.into_iter().map(|group| group.shown).collect();
    Some(verdict)
}
