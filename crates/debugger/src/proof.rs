//! The proof that a debugger will not harm a process.

use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::{Cupti, Gap, Process, RunState, WaitKind};

use crate::{DUMP_INSTEAD, freeze, mps, no_warps};

/// Allows one look at one process. Attaching kills a process in which CUPTI has ever started, so only
/// [`SafeToAttach::prove`] makes this value:
///
/// ```
/// use gpuwhy_debugger::SafeToAttach;
/// assert!(SafeToAttach::prove(&Default::default()).is_err());
/// ```
///
/// It cannot be written out,
///
/// ```compile_fail,E0451
/// let proof = gpuwhy_debugger::SafeToAttach { pid: 1, started_ticks: None };
/// ```
///
/// or kept for a later look, by which time a profiler may have started:
///
/// ```compile_fail,E0599
/// fn keep(proof: gpuwhy_debugger::SafeToAttach) {
///     let _later = proof.clone();
/// }
/// ```
#[derive(Debug)]
pub struct SafeToAttach {
    pid: u32,
    started_ticks: Option<u64>,
}

impl SafeToAttach {
    /// The snapshot must be fresh: nothing outside a process can tell that CUPTI has started since.
    pub fn prove(process: &Process) -> Result<Self, Gap> {
        let refusal = |why| Err(no_warps(why).fix(DUMP_INSTEAD));
        let Some(activity) = process.activity.as_ref().filter(|activity| activity.cupti != Cupti::Unknown)
        else {
            return refusal(
                "a debugger kills a process in which CUPTI has started, and that cannot be ruled out",
            );
        };
        if activity.cupti != Cupti::NeverStarted {
            return refusal(
                "a profiler has started CUPTI in the process, after which a debugger would kill it",
            );
        }
        if activity.fault.is_some() {
            return Err(no_warps("the GPU has faulted, and its warps are gone")
                .fix("run again with --dump-on-fault to see the faulting line"));
        }
        if activity.waits.iter().any(|wait| wait.kind == WaitKind::Enqueue) {
            return refusal("the driver lets no debugger in while a launch waits for room in its queue");
        }
        let threads =
            process.host.threads.iter().map(|thread| thread.state).filter(|&state| state != RunState::Ended);
        threads.chain([process.host.state]).try_for_each(runs_freely)?;
        let pid = process.host.pid;
        Ok(Self { pid, started_ticks: pulse(pid).map(|pulse| pulse.started_ticks) })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Checks what can have changed since the snapshot, or is not in it.
    pub(crate) fn confirm(&self) -> Result<(), Gap> {
        let same = pulse(self.pid).filter(|pulse| Some(pulse.started_ticks) == self.started_ticks);
        runs_freely(same.map_or(RunState::Ended, |pulse| pulse.state))?;
        // A traced process that is not at a stop looks like any other in its state.
        if freeze::tracer(self.pid).is_some() {
            runs_freely(RunState::Traced)?;
        }
        if mps::serves(self.pid) {
            return Err(no_warps("cuda-gdb cannot attach to a client of MPS").fix(mps::WITHOUT));
        }
        Ok(())
    }
}

fn runs_freely(state: RunState) -> Result<(), Gap> {
    match state {
        RunState::Stopped => Err(no_warps("the process is stopped, and a debugger would wake it")),
        RunState::Traced => Err(no_warps("another debugger or tracer is attached to the process")),
        RunState::Ended => Err(no_warps("the process has ended")),
        RunState::Running | RunState::Sleeping | RunState::Uninterruptible => Ok(()),
    }
}
