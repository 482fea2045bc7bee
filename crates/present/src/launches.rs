//! The work that a verdict is about, and where it was launched.

use gpuwhy_cubin::readable_name;
use gpuwhy_diagnose::causes::Diagnosis;
use gpuwhy_diagnose::diagnosis::{Cause, Doing, Kind};
use gpuwhy_diagnose::job::Job;
use gpuwhy_diagnose::suspects::Suspects;
use gpuwhy_recording::snapshot::{Counting, Frame, Gap, Process, Site, Work, WorkKind};

use crate::text::Text;
use crate::verdict::{LastLaunch, Launch};
use crate::warps::GpuGroup;
use crate::words;

const LISTED: usize = 4;

#[derive(Default)]
pub struct Launches {
    pub all: Vec<Launch>,
    pub kernel: Option<String>,
    /// Where the only suspect was launched, unless the summary says all of that.
    pub sentence: Option<String>,
    /// The user's line that the suspects share, or else the one that replayed their graph.
    pub line: Option<Frame>,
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
        (WorkKind::ValueWait, _) => "a stream's wait for a value in memory".into(),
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

/// "launched at train.py:52", or under a framework "launched at train.py:52 through modeling_bert.py:99".
fn origin(site: &Site) -> Option<String> {
    let inner = site.inner_frame().and_then(words::place).map(|place| format!(" through {place}"));
    Some(site.phrase()? + &inner.unwrap_or_default())
}

/// The site of the one launch that the counters have shown.
fn shown_site<'a>(suspects: &Suspects<'a>) -> Option<&'a Site> {
    let [only] = suspects.candidates() else { return None };
    only.running_ms.and(only.site.as_ref())
}

/// "kernel gather, launched at train.py:52", or "one of 3 kernels" where the evidence does not say which.
pub fn headline(suspects: &Suspects) -> String {
    let all = suspects.candidates();
    let many = words::number(all.len() as u64);
    let origin = shown_site(suspects).and_then(origin).map(|origin| format!(", {origin}"));
    match (all, suspects.kernel()) {
        ([], _) => "a kernel".into(),
        ([only], _) => describe(only) + &origin.unwrap_or_default(),
        (_, Some(kernel)) => describe(kernel),
        _ if all.iter().all(|work| work.kind == WorkKind::Graph) => {
            format!("one of {many} kernels in a graph")
        }
        _ if all.iter().all(|work| work.kernel.is_some()) => format!("one of {many} kernels"),
        _ => format!("one of {many} operations on the GPU"),
    }
}

/// The same before a verb.
pub fn subject(suspects: &Suspects) -> String {
    headline(suspects) + if shown_site(suspects).and_then(origin).is_some() { "," } else { "" }
}

/// "kernel gather <<<264, 1024>>>, kernel add <<<1, 32>>> (1,023 times) and 3 more"
pub fn list(work: &[&Work], with_places: bool) -> String {
    let describe = |work: &&Work| {
        let times = (work.count > 1).then(|| format!("{} times", words::number(work.count)));
        let place = work.site.as_ref().and_then(origin).filter(|_| with_places);
        match times.into_iter().chain(place).collect::<Vec<_>>().join(", ") {
            notes if notes.is_empty() => describe_launch(work),
            notes => format!("{} ({notes})", describe_launch(work)),
        }
    };
    let listed = work.iter().take(LISTED).map(describe).collect::<Vec<_>>().join(", ");
    match work.len().saturating_sub(LISTED) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Says which graph it is, which kernels could be the one, and why that is not known.
pub fn add_doubts(suspects: &Suspects, text: &mut Text) {
    let (all, pending) = (suspects.candidates(), suspects.pending);
    let is_in_graph = all.iter().any(|work| work.kind == WorkKind::Graph);
    if let Some(graph) = pending.graph.as_ref().filter(|_| is_in_graph) {
        let at = |verb, site: &Option<Site>| {
            let place = site.as_ref()?.place()?;
            Some(format!(
                "{verb} {} {place}",
                if site.as_ref()?.frame()?.line.is_some() { "at" } else { "in" }
            ))
        };
        let places: Vec<_> =
            at("replayed", &graph.site).into_iter().chain(at("captured", &graph.capture)).collect();
        text.evidence
            .extend((!places.is_empty()).then(|| format!("The graph was {}.", places.join(" and "))));
    }
    if suspects.may_be_later {
        text.say(format!(
            "It was the oldest that had not finished. {} had been let start early (programmatic dependent launch), \
             and could be at fault instead.",
            words::count(pending.overlapping, "later kernel")
        ));
    }
    if suspects.may_be_earlier && all.len() < 2 {
        text.say(
            "Now and then the GPU reports such a fault late, and the kernel before it is at fault instead.",
        );
    }
    if all.len() < 2 {
        return;
    }
    if let Some(work) = suspects.likeliest() {
        text.say(format!("The likeliest is {}, since libraries' kernels seldom hang.", describe(work)));
    }
    text.say(format!("It could be: {}.", list(all, true)));
    let (why, fix) = match pending.counters {
        Some(Counting::Read) if is_in_graph => ("the GPU shows no progress inside a graph", None),
        Some(Counting::Read) => ("they were running at the same time", None),
        Some(Counting::Ambiguous) => ("the GPU's progress counters fit several launches", None),
        Some(Counting::Gone) => {
            ("the process let go of its GPU before the progress counters were read", None)
        }
        Some(Counting::Disproved) => ("this driver's progress counters have contradicted its calls", None),
        Some(Counting::NotFound) => ("no progress counters were found in this driver", None),
        Some(Counting::Forbidden) => ("the process's memory may not be read", Some("gpuwhy check")),
        None => return,
    };
    text.gaps.push(Gap { fix: fix.map(Into::into), ..Gap::new("which of them it is", why) });
}

pub fn of(job: &Job, diagnosis: &Diagnosis, warps: &[GpuGroup]) -> Launches {
    let finding = &diagnosis.finding;
    let is_about_work = matches!(
        finding.kind,
        Kind::GpuWait | Kind::GridNotResident | Kind::GpuFault | Kind::DriverWait | Kind::NodeFault
    );
    let (process, suspects) = match (&finding.cause, warps.first()) {
        (Cause::Absent { culprits, .. }, _) => match &culprits[0].doing {
            Doing::InKernel(suspects) => (culprits[0].rank.process, suspects),
            _ => return Launches::default(),
        },
        // Ranks that wait for another have their lines with their collectives.
        _ if !is_about_work || finding.has_collectives() => return Launches::default(),
        (_, Some(group)) => {
            let seen = running(job, group).map(|(process, work)| of_work(process, &[work]));
            return Launches { kernel: group.kernel.clone(), ..seen.unwrap_or_default() };
        }
        (
            Cause::Fault { process, failure: Some((_, suspects)), .. }
            | Cause::Driver { process, suspects, .. }
            | Cause::LazyLoad { process, suspects, .. },
            None,
        ) => (*process, suspects),
        _ => return Launches::default(),
    };
    let launches = of_work(process, suspects.candidates());
    let is_in_graph = suspects.candidates().iter().all(|work| work.kind == WorkKind::Graph);
    let replayed =
        suspects.pending.graph.as_ref().filter(|_| is_in_graph).and_then(|graph| graph.site.as_ref());
    let is_told = shown_site(suspects).is_some_and(|site| site.own_frames().nth(1).is_none());
    Launches {
        kernel: suspects.kernel().and_then(|work| work.kernel.as_deref()).map(readable_name),
        sentence: launches.sentence.filter(|_| !is_told),
        line: launches.line.or_else(|| replayed?.frame().cloned()).filter(|_| !suspects.may_be_foreign),
        all: launches.all,
    }
}

fn of_work(process: &Process, work: &[&Work]) -> Launches {
    let mut lines = work.iter().map(|work| work.site.as_ref().and_then(Site::frame));
    let first = lines.next().flatten();
    Launches {
        all: work.iter().filter_map(|work| launch(process, work)).collect(),
        kernel: None,
        sentence: if let [only] = work { sentence(only) } else { None },
        line: first.filter(|_| lines.all(|line| line == first)).cloned(),
    }
}

/// The launch of the kernel whose warps were seen. A process that a core dump has ended is in no wait.
fn running<'a>(job: &Job<'a>, group: &GpuGroup) -> Option<(&'a Process, &'a Work)> {
    // Warps that had ended have only their frames.
    let kernel = group.kernel.as_ref().or_else(|| group.frames.last()?.function.as_ref())?;
    job.processes().filter(|process| process.gpu.is_some()).find_map(|process| {
        let activity = process.activity.as_ref()?;
        let waits = activity.waits.iter().flat_map(|wait| {
            wait.deferred_load.iter().map(|load| &load.blocked_on).chain([&wait.blocked_on])
        });
        let queued =
            activity.fault.iter().map(|fault| &fault.after).chain(waits).flat_map(|pending| &pending.work);
        let mut all = queued.chain(&activity.unfinished).chain(&activity.last_launch);
        Some((
            process,
            all.find(|work| work.kernel.as_deref().is_some_and(|name| readable_name(name) == *kernel))?,
        ))
    })
}

pub fn last(process: &Process) -> Option<LastLaunch> {
    let work = process.activity.as_ref()?.last_launch.as_ref()?;
    Some(LastLaunch {
        rank: process.rank.unwrap_or(0),
        kernel: work.kernel.as_deref().map(readable_name),
        pid: process.host.pid,
        grid: work.grid,
        block: work.block,
        stream: work.stream,
    })
}

fn launch(process: &Process, work: &Work) -> Option<Launch> {
    let site = work.site.as_ref()?;
    let own: Vec<&Frame> = site.own_frames().collect();
    let others = site.frames.iter().map(|frame| &**frame).filter(|frame| !own.contains(frame));
    Some(Launch {
        rank: process.rank.unwrap_or(0),
        pid: process.host.pid,
        kernel: work.kernel.as_deref().map(readable_name),
        launched: site.phrase()?,
        kind: site.kind,
        frames: own.iter().copied().chain(others).cloned().collect(),
    })
}

/// "Kernel gather was launched at model.py:131, from train.py:52."
fn sentence(work: &Work) -> Option<String> {
    let site: &Site = work.site.as_ref()?;
    let callers: Vec<String> =
        site.own_frames().skip(1).filter(|frame| frame.line.is_some()).filter_map(words::place).collect();
    let callers: String = callers.iter().map(|place| format!(", from {place}")).collect();
    let which = if work.count > 1 { "first " } else { "" };
    Some(words::capitalised(&format!("{} was {which}{}{callers}.", describe(work), origin(site)?)))
}
