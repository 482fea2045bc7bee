//! The proof that a debugger will not harm a process.

use gpuwhy_inspect::proc::{has_inner_pid, pulse};
use gpuwhy_recording::snapshot::{Cupti, Gap, Process, RunState, Thread, WaitKind};

use crate::{DUMP_INSTEAD, Signs, check_environment, cupti_signs, freeze, mps, no_warps};

/// Allows one debugger attach to one process. Attaching kills a process in which CUPTI has ever started, so only
/// [`SafeToAttach::prove`] and [`SafeToAttach::prove_from_outside`] make this value:
///
/// ```
/// use gpuwhy_debugger::SafeToAttach;
/// assert!(SafeToAttach::prove(&Default::default()).is_err());
/// ```
///
/// It cannot be written out,
///
/// ```compile_fail,E0451
/// let proof = gpuwhy_debugger::SafeToAttach { pid: 1, started_ticks: None, outside: None };
/// ```
///
/// or kept for later, by which time a profiler may have started:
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
    /// The proof rests on the process's memory, which is read again before each attach.
    outside: Option<Doubt>,
}

/// What to do when the signs of CUPTI are unclear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Doubt {
    Refuse,
    Attach,
}

/// The flag of `attach` that settles a doubt.
const OVERRIDE: &str = "--assume-no-cupti";
const STARTED: &str = "a profiler has started CUPTI in the process, after which a debugger would kill it";
const FULL_QUEUE: &str = "the driver lets no debugger in while a launch waits for room in its queue";

impl SafeToAttach {
    /// From the black box's word. The snapshot must be fresh: CUPTI may have started since.
    pub fn prove(process: &Process) -> Result<Self, Gap> {
        let refusal = |why| Err(no_warps(why).fix(DUMP_INSTEAD));
        let Some(activity) = process.activity.as_ref().filter(|activity| activity.cupti != Cupti::Unknown)
        else {
            return refusal(
                "a debugger kills a process in which CUPTI has started, and that cannot be ruled out",
            );
        };
        if activity.cupti != Cupti::NeverStarted {
            return refusal(STARTED);
        }
        Self::unless_occupied(process, None)
    }

    /// From the process's memory, for one that need not have the black box. `assume` settles a doubt, but does not
    /// overrule signs that CUPTI has started.
    pub fn prove_from_outside(process: &Process, assume: bool) -> Result<Self, Gap> {
        if process.activity.as_ref().is_some_and(|activity| activity.cupti == Cupti::Started) {
            return Err(no_warps(STARTED));
        }
        let doubt = if assume { Doubt::Attach } else { Doubt::Refuse };
        has_no_cupti(process.host.pid, doubt)?;
        if process.activity.is_none() && process.host.threads.iter().any(is_held_in_launch) {
            return Err(no_warps(FULL_QUEUE));
        }
        Self::unless_occupied(process, Some(doubt))
    }

    fn unless_occupied(process: &Process, outside: Option<Doubt>) -> Result<Self, Gap> {
        let pid = process.host.pid;
        let proof = Self { pid, started_ticks: pulse(pid).map(|pulse| pulse.started_ticks), outside };
        let activity = || process.activity.iter();
        if activity().any(|activity| activity.fault.is_some()) {
            let gap = no_warps("the GPU has faulted, and its warps are gone");
            return Err(proof.advising(gap, "run again with --dump-on-fault to see the faulting line"));
        }
        if activity().flat_map(|activity| &activity.waits).any(|wait| wait.kind == WaitKind::Enqueue) {
            return Err(proof.advising(no_warps(FULL_QUEUE), DUMP_INSTEAD));
        }
        if has_inner_pid(pid) {
            return Err(no_warps("cuda-gdb hangs on a process in another PID namespace")
                .fix("run gpuwhy inside the job's container"));
        }
        let threads =
            process.host.threads.iter().map(|thread| thread.state).filter(|&state| state != RunState::Ended);
        threads.chain([process.host.state]).try_for_each(runs_freely)?;
        Ok(proof)
    }

    /// Adds advice that names options of `gpuwhy run`, unless it is `attach` that asks.
    pub(crate) fn advising(&self, gap: Gap, advice: &str) -> Gap {
        if self.outside.is_none() { gap.fix(advice) } else { gap }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Checks what can have changed since the snapshot, or is not in it.
    pub(crate) fn confirm(&self) -> Result<(), Gap> {
        is_free(self.pid, self.started_ticks)?;
        check_environment(self.pid).map_err(no_warps)?;
        if mps::serves(self.pid) {
            return Err(no_warps("cuda-gdb cannot attach to a client of MPS").fix(mps::WITHOUT));
        }
        self.outside.map_or(Ok(()), |doubt| has_no_cupti(self.pid, doubt))
    }
}

/// Whether it is still the same process, and nobody else has stopped or is tracing it.
pub(crate) fn is_free(pid: u32, started_ticks: Option<u64>) -> Result<(), Gap> {
    let same = pulse(pid).filter(|pulse| Some(pulse.started_ticks) == started_ticks);
    runs_freely(same.map_or(RunState::Ended, |pulse| pulse.state))?;
    // A traced process that is not at a stop looks like any other in its state.
    freeze::tracer(pid).map_or(Ok(()), |_| runs_freely(RunState::Traced))
}

fn has_no_cupti(pid: u32, doubt: Doubt) -> Result<(), Gap> {
    match cupti_signs(pid) {
        Signs::Started => Err(no_warps(STARTED)),
        Signs::Unclear(why) if doubt == Doubt::Refuse => {
            Err(no_warps(format!("a debugger kills a process in which CUPTI has started, and {why}"))
                .fix(format!("if no profiler has run in it, add {OVERRIDE}")))
        }
        Signs::Unclear(_) | Signs::None => Ok(()),
    }
}

fn is_held_in_launch(thread: &Thread) -> bool {
    let launches =
        |name: &str| name.starts_with("cu") && (name.contains("Launch") || name.contains("EventRecord"));
    !thread.moved && thread.native.iter().filter_map(|frame| frame.function.as_deref()).any(launches)
}

fn runs_freely(state: RunState) -> Result<(), Gap> {
    match state {
        RunState::Stopped => Err(no_warps("the process is stopped, and a debugger would wake it")),
        RunState::Traced => Err(no_warps("another debugger or tracer is attached to the process")),
        RunState::Ended => Err(no_warps("the process has ended")),
        RunState::Running | RunState::Sleeping | RunState::Uninterruptible => Ok(()),
    }
}
