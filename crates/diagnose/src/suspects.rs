//! Says which of the unfinished work is likely to be at fault.

use gpuwhy_cubin::readable_name;
use gpuwhy_recording::snapshot::{Activity, Backlog, Frame, Process, Site, Work, WorkKind};

use crate::hints::{Hint, Hints, Side};
use crate::verdict::Confidence;
use crate::words;

const LISTED: usize = 4;

/// A backlog's work, the likeliest first.
pub struct Suspects<'a> {
    work: Vec<&'a Work>,
    /// How many share first place.
    leaders: usize,
    length: u64,
    /// The tracer has shown that all of it is unfinished, so the oldest is running.
    pub is_exact: bool,
    hints: &'a Hints,
}

fn frame(work: &Work) -> Frame {
    Frame { function: work.kernel.as_deref().map(readable_name), ..Frame::default() }
}

pub fn is_own_kernel(work: &Work, hints: &Hints) -> bool {
    work.kernel.is_some() && hints.library(Side::Kernel, &frame(work)).is_none()
}

/// Whether the tracer has shown which work is unfinished.
pub fn is_exact(activity: &Activity) -> bool {
    activity.fault.is_none() && activity.trace.as_ref().is_some_and(|trace| trace.is_exact)
}

/// Kernels that are known to wait and the user's own come first; kernels that always end, and copies, last.
pub fn innocence(work: &Work, is_exact: bool, hints: &Hints) -> u8 {
    match work.kind {
        WorkKind::Copy => 2,
        _ if is_exact => 0,
        _ if hints.explain(Side::Kernel, [&frame(work)]).is_some() => 0,
        _ => u8::from(hints.library(Side::Kernel, &frame(work)).is_some()),
    }
}

/// "kernel gather", "kernel gather in a graph", "a copy"
pub fn describe(work: &Work) -> String {
    match (work.kind, work.kernel.as_deref().map(readable_name)) {
        (WorkKind::Kernel, Some(name)) => format!("kernel {name}"),
        (WorkKind::Kernel, None) => "a kernel".into(),
        (WorkKind::Graph, Some(name)) => format!("kernel {name} in a graph"),
        (WorkKind::Graph, None) => "a graph".into(),
        (WorkKind::Copy, _) => "a copy".into(),
        (WorkKind::Callback, _) => "a host callback".into(),
        (WorkKind::ValueWait, _) => "a cuStreamWaitValue".into(),
    }
}

/// "kernel gather<<<264, 1024>>>"
pub fn describe_launch(work: &Work) -> String {
    let size = |[x, y, z]: [u32; 3]| if (y, z) == (1, 1) { x.to_string() } else { format!("({x},{y},{z})") };
    match work.grid.zip(work.block) {
        Some((grid, block)) => format!("{} <<<{}, {}>>>", describe(work), size(grid), size(block)),
        None => describe(work),
    }
}

impl<'a> Suspects<'a> {
    pub fn new(process: &Process, backlog: &'a Backlog, hints: &'a Hints) -> Self {
        let is_exact = process.activity.as_ref().is_some_and(is_exact);
        let mut work: Vec<(u8, &Work)> =
            backlog.work.iter().map(|work| (innocence(work, is_exact, hints), work)).collect();
        work.sort_by_key(|(innocence, _)| *innocence);
        let is_leader = |(innocence, one): &&(u8, &Work)| {
            *innocence == work[0].0 && (!is_exact || one.kind == WorkKind::Graph)
        };
        let leaders = work.iter().take_while(is_leader).count().max(1);
        Self {
            work: work.into_iter().map(|(_, work)| work).collect(),
            leaders,
            length: backlog.length,
            is_exact,
            hints,
        }
    }

    /// Those that share first place.
    pub fn leaders(&self) -> &[&'a Work] {
        &self.work[..self.leaders.min(self.work.len())]
    }

    pub fn hint(&self) -> Option<&'a Hint> {
        self.hints.explain(Side::Kernel, [&frame(self.work.first()?)])
    }

    /// "kernel gather", or "kernel gather or one of 3 others" where the black box cannot tell.
    pub fn headline(&self) -> Option<String> {
        let first = describe(self.work.first()?);
        Some(match self.leaders {
            1 => first,
            2 => format!("{first}, or {},", describe(self.work[1])),
            leaders => format!("{first}, or one of {} enqueued after it,", leaders - 1),
        })
    }

    /// Whether the likeliest is a kernel of the user's own, about which nothing is known.
    pub fn is_own_kernel(&self) -> bool {
        self.work.first().is_some_and(|work| is_own_kernel(work, self.hints))
    }

    pub fn is_only_one(&self) -> bool {
        self.length == 1 && self.work.len() == 1
    }

    pub fn confidence(&self) -> Confidence {
        match self.leaders {
            1 if self.is_exact => Confidence::Certain,
            1 => Confidence::Likely,
            _ => Confidence::Guess,
        }
    }

    /// "kernel gather <<<264, 1024>>>, kernel add <<<1, 32>>> (1,023 times) and 3 more"
    pub fn list(&self) -> String {
        let describe = |work: &&Work| {
            let times = (work.count > 1).then(|| format!("{} times", words::number(work.count)));
            // One suspect has a sentence of its own for that.
            let place = work.site.as_ref().and_then(Site::phrase).filter(|_| self.leaders > 1);
            match times.into_iter().chain(place).collect::<Vec<_>>().join(", ") {
                notes if notes.is_empty() => describe_launch(work),
                notes => format!("{} ({notes})", describe_launch(work)),
            }
        };
        let listed = self.work.iter().take(LISTED).map(describe).collect::<Vec<_>>().join(", ");
        match self.work.len().saturating_sub(LISTED) {
            0 => listed,
            more => format!("{listed} and {more} more"),
        }
    }
}
