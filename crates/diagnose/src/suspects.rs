//! Says which of the unfinished work hangs or has faulted.

use gpuwhy_cubin::readable_name;
use gpuwhy_recording::FaultClass;
use gpuwhy_recording::snapshot::{Activity, Counting, Failure, Frame, PendingWork, Process, Work, WorkKind};

use crate::confidence::Confidence;
use crate::hints::{Hint, Hints, Side};

#[derive(Clone)]
pub struct Suspects<'a> {
    pub pending: &'a PendingWork,
    /// The likeliest first.
    pub work: Vec<&'a Work>,
    /// How many of them could be the one.
    candidates: usize,
    /// How many of those share first place, by their names.
    likeliest: usize,
    /// The progress counters or the tracer have shown that all of it is unfinished.
    pub is_exact: bool,
    /// The fault could also be that of a later kernel, which had been let start early.
    pub may_be_later: bool,
    /// The fault could also be that of a kernel which had just ended.
    pub may_be_earlier: bool,
    /// The fault could also be that of another process's kernel.
    pub may_be_foreign: bool,
    /// What the likeliest is known to wait for.
    pub hint: Option<&'a Hint>,
}

fn frame(work: &Work) -> Frame {
    Frame { function: work.kernel.as_deref().map(readable_name), ..Frame::default() }
}

pub(crate) fn is_own_kernel(work: &Work, hints: &Hints) -> bool {
    work.kernel.is_some() && hints.library(Side::Kernel, &frame(work)).is_none()
}

pub(crate) fn is_exact(activity: &Activity, pending: &PendingWork) -> bool {
    pending.counters == Some(Counting::Read)
        || activity.fault.is_none() && activity.trace.as_ref().is_some_and(|trace| trace.is_exact)
}

/// What runs comes first. Among equals, kernels that are known to wait and the user's own come before those that
/// always end, and copies last.
pub(crate) fn order(work: &Work, is_exact: bool, hints: &Hints) -> (bool, u8) {
    let by_name = match work.kind {
        WorkKind::Copy => 2,
        _ if is_exact && work.running_ms.is_none() => 0,
        _ if hints.explain(Side::Kernel, [&frame(work)]).is_some() => 0,
        _ => u8::from(hints.library(Side::Kernel, &frame(work)).is_some()),
    };
    (work.running_ms.is_none(), by_name)
}

impl<'a> Suspects<'a> {
    pub fn new(process: &Process, pending: &'a PendingWork, hints: &'a Hints) -> Self {
        let is_exact = process.activity.as_ref().is_some_and(|activity| is_exact(activity, pending));
        let mut work: Vec<_> = pending.work.iter().map(|work| (order(work, is_exact, hints), work)).collect();
        work.sort_by_key(|(order, _)| *order);
        let count = |is_so: &dyn Fn(&Work) -> bool| work.iter().take_while(|(_, one)| is_so(one)).count();
        let candidates = match count(&|one| one.running_ms.is_some()) {
            0 if is_exact => count(&|one| one.kind == WorkKind::Graph).max(1).min(work.len()),
            0 if work.iter().all(|(_, one)| one.kind == WorkKind::Copy) => work.len(),
            0 => count(&|one| one.kind != WorkKind::Copy),
            running => running,
        };
        Self {
            pending,
            candidates,
            likeliest: work[..candidates].iter().take_while(|(order, _)| *order == work[0].0).count(),
            hint: work.first().and_then(|(_, first)| hints.explain(Side::Kernel, [&frame(first)])),
            work: work.into_iter().map(|(_, work)| work).collect(),
            is_exact,
            may_be_later: false,
            may_be_earlier: false,
            may_be_foreign: false,
        }
    }

    /// A name says nothing of whether a kernel can fault. An assertion names the function that it is in.
    pub(crate) fn of_fault(process: &Process, fault: &'a Failure, hints: &'a Hints) -> Self {
        let mut suspects = Self::new(process, &fault.after, hints);
        let is_other = |work: &Work| {
            let asserted = fault.assertion.as_ref().zip(frame(work).function);
            !asserted.is_some_and(|(assertion, kernel)| assertion.is_in(&kernel))
        };
        let candidates = &mut suspects.work[..suspects.candidates];
        candidates.sort_by_cached_key(|work| (is_other(work), fault.after.work.element_offset(work)));
        suspects.may_be_later = fault.after.overlapping > 0;
        if let named @ 1.. = candidates.iter().take_while(|work| !is_other(work)).count() {
            (suspects.candidates, suspects.may_be_later) = (named, false);
        }
        if fault.can_come_late() && suspects.running_ms().is_some() {
            let (end, ended) = (suspects.candidates, &fault.after.just_ended);
            suspects.work.splice(end..end, ended);
            (suspects.candidates, suspects.may_be_earlier) = (end + ended.len(), true);
        }
        let is_own = matches!(
            fault.status().fault(),
            Some(FaultClass::Assertion | FaultClass::Terminated | FaultClass::ExternalDevice)
        );
        Self { likeliest: suspects.candidates, may_be_foreign: fault.is_shared && !is_own, ..suspects }
    }

    /// Those that could be the one.
    pub fn candidates(&self) -> &[&'a Work] {
        &self.work[..self.candidates]
    }

    /// Of several candidates, the only one whose name does not speak against it.
    pub fn likeliest(&self) -> Option<&'a Work> {
        (self.likeliest == 1 && self.candidates > 1).then(|| self.work[0])
    }

    /// The kernel, if the evidence leaves no other. It may have been launched from several lines.
    pub fn kernel(&self) -> Option<&'a Work> {
        let (first, rest) = self.candidates().split_first()?;
        let has_not_begun = self.pending.counters == Some(Counting::Read) && first.running_ms.is_none();
        let is_alone = rest.iter().all(|other| other.kernel == first.kernel);
        (first.kernel.is_some() && is_alone && !has_not_begun && !self.may_be_foreign).then_some(*first)
    }

    /// How long the counters have shown all of the candidates to be running.
    pub fn running_ms(&self) -> Option<u64> {
        self.candidates().iter().map(|work| work.running_ms).min()?
    }

    /// Whether what runs is in the way by itself, and is not known to wait for other ranks.
    pub(crate) fn is_own_delay(&self, hints: &Hints, at_least_ms: u64) -> bool {
        let awaits_peers =
            |work: &&Work| hints.explain(Side::Kernel, [&frame(work)]).is_some_and(|hint| hint.peers);
        self.running_ms().is_some_and(|ms| ms >= at_least_ms) && !self.candidates().iter().any(awaits_peers)
    }

    pub(crate) fn confidence(&self) -> Confidence {
        match (self.candidates, self.likeliest) {
            (0 | 1, _) if self.is_exact && !self.may_be_later && !self.may_be_earlier => Confidence::Certain,
            (_, 0 | 1) => Confidence::Likely,
            _ => Confidence::Guess,
        }
    }
}
