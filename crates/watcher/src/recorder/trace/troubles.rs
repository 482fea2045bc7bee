//! Says why a process is not sampled, and what to do about it.

use std::path::Path;

use gpuwhy_recording::snapshot::Gap;
use gpuwhy_ring::trace::Trouble;

use crate::shell_word;

const USE_CONTINUOUS: &str = "use --pc continuous";

pub fn gap(trouble: Trouble, text: &str) -> Gap {
    let off = |why: String| Gap::new("PC samples", why);
    let stood_down = |why: String| {
        Gap::new("further PC samples", format!("--pc serialized has stood down: {why}")).fix(USE_CONTINUOUS)
    };
    match trouble {
        Trouble::Mismatched => {
            let (loaded, own) = text.split_once('\n').unwrap_or((text, text));
            off(format!("{loaded} is loaded, and libcupti would crash with any but its own, {own}"))
                .fix(format!("put its own first: LD_PRELOAD={}", shell_word(Path::new(own))))
        }
        Trouble::PinFailed => off(format!("libcupti's own libnvperf_host.so does not load ({text})"))
            .fix("reinstall that CUPTI, or put a working copy of the same release in LD_PRELOAD"),
        Trouble::NoSibling => Gap::new(
            "whether libnvperf_host.so fits libcupti",
            format!("there is none beside {text}, and one of another release can crash the job"),
        )
        .fix("if it does, put the one of that release in LD_PRELOAD"),
        Trouble::NoPermission => off("only root may read this GPU's counters (ERR_NVGPUCTRPERM)".into()).fix(
            "run as root or with CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0",
        ),
        Trouble::Taken => off("another process or context already samples this GPU, and only one can".into())
            .fix("give --pc to only one process on each GPU"),
        Trouble::Contended => Gap::new(
            "PC samples, and perhaps GPU times",
            format!("another program seems to be using this GPU's counters ({text})"),
        )
        .fix("end the other profiler, or pause DCGM (dcgmi profile --pause)"),
        Trouble::Reloaded => Gap::new(
            "the PCs of some launches",
            "their module has taken the place of an unloaded one, and under --pc serialized CUPTI mixes those up",
        )
        .fix(USE_CONTINUOUS),
        Trouble::Failed => off(text.into()),
        Trouble::Overflow => {
            Gap::new("further PC samples", "the GPU's buffer for them overflowed while CUPTI could not read it")
        }
        Trouble::Collectives => stood_down(format!(
            "the job launches collectives ({}), which serialising can deadlock",
            gpuwhy_cubin::readable_name(text)
        )),
        Trouble::Graphs => stood_down("the job uses CUDA graphs, whose kernels may wait for each other".into()),
        Trouble::SideBySide => stood_down("the job's kernels run side by side, and may wait for each other".into()),
    }
}

/// Whether its own gap says why there was no burst, and what to do.
pub fn prevents_bursts(trouble: Trouble) -> bool {
    !matches!(trouble, Trouble::NoSibling | Trouble::Reloaded | Trouble::Failed | Trouble::Overflow)
}

/// For a process that has ended without a burst.
pub fn no_burst() -> Gap {
    let why = "a launch is serialised only once its kernel, and all that are unfinished, have been seen to end \
               alone within 0.4 s";
    Gap::new("PC samples", why).fix(format!("let the job run for longer, or {USE_CONTINUOUS}"))
}

/// For a hang inside a sampled launch.
pub fn serializing() -> Gap {
    let why = "--pc serialized makes this launch wait for its kernel, which hangs if that waits for the host";
    Gap::new("whether the job would hang unsampled", why).fix(USE_CONTINUOUS)
}
