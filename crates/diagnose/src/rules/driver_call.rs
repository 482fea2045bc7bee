//! `gpu-wait`, `driver-wait` and `unknown`: a call of the driver or NCCL does not return, or a poll keeps failing.

use gpuwhy_cubin::readable_name;
use gpuwhy_recording::snapshot::{Process, Site, Wait, WaitKind};

use super::Finding;
use crate::coalesce::distinct;
use crate::scene::{Scene, actor_of, main_actor, waits_of};
use crate::suspects::Suspects;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

/// A stream holds about 1,000 launches, and fewer if their parameters are large.
const FULL_QUEUE: u64 = 200;

pub fn find(scene: Scene) -> Option<Finding> {
    let waits = scene.stalled_waits();
    let (process, wait) = *waits.first()?;
    let suspects = Suspects::new(process, &wait.behind, scene.hints);
    let mut finding = match suspects.headline() {
        _ if matches!(wait.kind, WaitKind::Collective | WaitKind::Creating) => in_nccl(scene, process, wait),
        None if wait.kind == WaitKind::Destroying => in_nccl(scene, process, wait),
        Some(culprit) => behind_work(scene, process, wait, &culprit, &suspects),
        None => behind_nothing(scene, process, wait),
    };
    finding.lasted(wait.lasted_ms);
    for (process, wait) in &waits {
        finding.cast(actor_of(process, wait.tid), Role::Victim);
    }
    // Ranks get stuck one after another, so those that are nearly there count as waiting too.
    let is_waiting = |process: &&Process| {
        waits_of(process).iter().any(|wait| wait.lasted_ms >= scene.snapshot.stall_ms / 4)
    };
    let waiting = distinct(scene.processes().filter(is_waiting).filter_map(|process| process.rank));
    if waiting.len() > 1 {
        finding.evidence(format!("{} wait for their GPUs.", words::ranks(&waiting)));
    }
    let is_elsewhere = |other: &&Process| {
        other.activity.is_some()
            && other.silent_ms >= wait.lasted_ms / 2
            && other.rank.is_some_and(|rank| waiting.binary_search(&rank).is_err())
    };
    match scene.processes().find(is_elsewhere).filter(|_| finding.verdict.kind == Kind::GpuWait) {
        Some(other) => elsewhere(scene, other, suspects.hint().is_some(), &mut finding),
        None => finding.verdict.culprits = waiting,
    }
    Some(finding)
}

fn behind_work(scene: Scene, process: &Process, wait: &Wait, culprit: &str, suspects: &Suspects) -> Finding {
    let (name, call) = (scene.name(process), &wait.call);
    let actor = actor_of(process, wait.tid);
    let thread = actor.map_or_else(|| format!("thread {}", wait.tid), |actor| actor.name());
    let place = actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
    let lasted = words::duration(wait.lasted_ms);
    let stuck = format!("{culprit} has not finished in {name}");
    let blocked =
        |what: &str| format!("{what} is blocked behind {culprit} in {name}").replace(", in ", " in ");
    let queue_is_full =
        wait.behind.length >= if wait.kind == WaitKind::FirstLaunch { 5 * FULL_QUEUE } else { FULL_QUEUE };
    let look = "If it waits for a flag, a lock or a peer, find who should have answered. If it is only slow, raise --stall.";

    let (kind, summary, why, advice) = match wait.kind {
        WaitKind::Gpu | WaitKind::Callback if wait.polls > 0 => {
            let polls = words::count(wait.polls, "time");
            (
                Kind::GpuWait,
                stuck,
                format!("{thread} has polled it with {call} for {lasted}{place}: {polls}, in vain."),
                look,
            )
        }
        WaitKind::Gpu | WaitKind::Callback => {
            (Kind::GpuWait, stuck, format!("{thread} has waited for it in {call} for {lasted}{place}."), look)
        }
        WaitKind::Enqueue | WaitKind::FirstLaunch if queue_is_full => {
            let why = format!(
                "The launch queue is full behind it, so {call} has blocked for {lasted}{place}. What that call enqueues is innocent."
            );
            (Kind::GpuWait, stuck, why, look)
        }
        WaitKind::FirstLaunch | WaitKind::Module => {
            let what = match (&wait.kernel, wait.kind) {
                (Some(kernel), _) => format!("the first launch of {}", readable_name(kernel)),
                (None, WaitKind::FirstLaunch) => "a kernel's first launch".into(),
                (None, _) => format!("loading a kernel ({call})"),
            };
            let why = format!(
                "{thread} has been in {call} for {lasted}{place}. The driver loads a kernel at its first use, and waits for running kernels to do so."
            );
            (Kind::DriverWait, blocked(&what), why, super::lazy_load::ADVICE)
        }
        WaitKind::Memory => {
            let why = format!(
                "{thread} has been in it for {lasted}{place}. That call waits for running kernels, in every stream."
            );
            (
                Kind::DriverWait,
                blocked(call),
                why,
                "Allocate and free before the kernel starts or after it ends, or use cudaMallocAsync and cudaFreeAsync.",
            )
        }
        WaitKind::Collective | WaitKind::Creating | WaitKind::Destroying => {
            let why = format!("{thread} has waited for it in {call} for {lasted}{place}.");
            (Kind::GpuWait, stuck, why, look)
        }
        WaitKind::Enqueue | WaitKind::Other => {
            let why = format!(
                "{thread} has been in it for {lasted}{place}, although that call is not meant to wait."
            );
            (
                Kind::DriverWait,
                blocked(call),
                why,
                "Move the call to before the kernel starts or after it ends.",
            )
        }
    };
    let mut finding = Finding::new(kind, suspects.confidence(), String::new());
    // A driver function's name keeps its small first letter.
    finding.verdict.summary =
        if summary.starts_with(&**call) { summary } else { words::capitalised(&summary) };
    finding.evidence(why);
    let known = if suspects.is_exact { "Running, and then queued behind it" } else { "Not seen to finish" };
    finding.evidence(format!("{known}: {}.", suspects.list()));
    if let Some(hint) = suspects.hint() {
        finding.evidence(format!(
            "{}'s kernels wait for {}.",
            hint.library,
            hint.waits_for.as_deref().unwrap_or("something")
        ));
    }
    finding.advise(
        suspects
            .hint()
            .and_then(|hint| hint.advice.as_deref())
            .filter(|_| kind == Kind::GpuWait)
            .unwrap_or(advice),
    );
    finding
}

/// What is left to say when no other rank is in sight.
fn in_nccl(scene: Scene, process: &Process, wait: &Wait) -> Finding {
    let place =
        wait.site.as_ref().and_then(Site::place).map_or_else(String::new, |place| format!(" at {place}"));
    let summary = format!(
        "{} has been in {} for {}{place}",
        scene.name(process),
        wait.call,
        words::duration(wait.lasted_ms)
    );
    let mut finding = Finding::new(Kind::HostWait, Confidence::Likely, summary);
    finding.evidence(match wait.kind {
        WaitKind::Creating => "Creating a communicator takes all of its ranks.".into(),
        WaitKind::Destroying => {
            "Ending a communicator waits for its work, and can wait for its other ranks.".into()
        }
        _ => "NCCL connects to a peer at its first use, and waits for the peer to do the same.".into(),
    });
    finding.advise("Check that every rank makes this call, and with NCCL_DEBUG=INFO that the ranks can reach each other.");
    finding
}

fn behind_nothing(scene: Scene, process: &Process, wait: &Wait) -> Finding {
    let actor = actor_of(process, wait.tid);
    let place = actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
    let summary = format!(
        "{} has been in {} for {}{place}",
        scene.name(process),
        wait.call,
        words::duration(wait.lasted_ms)
    );
    let kind = if wait.kind == WaitKind::Gpu { Kind::GpuWait } else { Kind::Unknown };
    let mut finding = Finding::new(kind, Confidence::Guess, summary);
    finding.evidence(
        "No recorded launch is outstanding, so the evidence does not say what it waits for.".into(),
    );
    if wait.kind == WaitKind::Module && actor.is_some_and(|actor| actor.thread.cpu > 0.5) {
        finding.is_busy("the driver is probably compiling PTX");
        finding.advise("Build for this GPU's architecture, or keep the driver's cache (CUDA_CACHE_PATH).");
    } else {
        finding.advise("Check with `nvidia-smi` that the GPU answers and who else uses it, and the kernel log for Xid errors.");
    }
    finding
}

/// A rank that neither waits nor launches may be the one that the others' kernels wait for.
fn elsewhere(scene: Scene, other: &Process, kernel_waits_for_peers: bool, finding: &mut Finding) {
    let work = scene.work_in_progress(other);
    let actor = work.as_ref().and_then(|(actor, _)| *actor).or_else(|| main_actor(other));
    let doing = match &work {
        Some((_, doing)) => doing.clone(),
        None if other.host.threads.is_empty() => "it has ended".into(),
        None => format!("it sits{}", actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread))),
    };
    let silent = words::duration(other.silent_ms);
    let sentence = format!(
        "{} has not called the driver for {silent}, and may be the one awaited: {doing}.",
        scene.name(other)
    );
    finding.verdict.evidence.insert(0, words::capitalised(&sentence));
    finding.verdict.busy = work.is_some() && kernel_waits_for_peers;
    finding.blame(other);
    finding.cast(actor, Role::Culprit);
}
