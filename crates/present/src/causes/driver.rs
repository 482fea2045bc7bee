//! Faults, and calls of the driver that do not return.

use gpuwhy_cubin::readable_name;
use gpuwhy_diagnose::diagnosis::DriverWait;
use gpuwhy_diagnose::job::{Job, Marks, ThreadRef, thread_of};
use gpuwhy_diagnose::ranks::Rank;
use gpuwhy_diagnose::suspects::Suspects;
use gpuwhy_recording::snapshot::{DeviceAssertion, Failure, Process, Site, Wait, WaitKind, WorkKind};

use crate::launches::{add_doubts, headline, list, subject};
use crate::names::{self, whereabouts};
use crate::text::{Text, busy};
use crate::{errors, words};

const EAGER: &str =
    "Set CUDA_MODULE_LOADING=EAGER, or launch each kernel once before any that waits for another.";
const NO_ANSWER: &str = "Find who should have answered it.";
const NO_VALUE: &str = "Find the kernel, stream or thread that should have written the value.";

/// For a kernel of which nothing is known but that it has not finished.
pub fn if_too_long(process: &Process) -> String {
    format!(
        "If it is meant to take this long, nothing is wrong. Otherwise `gpuwhy attach --gpu {}` shows the line that it is at.",
        process.host.pid
    )
}

/// "kernel gather, launched at train.py:52, has been running for 12 s"
pub fn lasting(suspects: &Suspects) -> String {
    match suspects.running_ms() {
        Some(ms) => format!("{} has been running for {}", subject(suspects), words::duration(ms)),
        None => format!("{} has not finished", subject(suspects)),
    }
}

pub fn fault<'a>(
    job: &Job<'a>,
    process: &'a Process,
    failure: Option<&(&Failure, Suspects)>,
    later: usize,
) -> Text {
    let name = names::process(job, process);
    let Some((fault, suspects)) = failure else { return Text::new(format!("a kernel faulted in {name}")) };
    let class = fault.status().fault();
    let mut text = if suspects.may_be_foreign {
        Text::new(errors::summary(
            class,
            "a kernel",
            &format!("{name}, or in another client of its MPS server"),
        ))
        .saying(format!(
            "MPS passes a fault on to all of its clients. If the fault is this one's own, it is in {}.",
            headline(suspects)
        ))
    } else {
        Text::new(errors::summary(class, &subject(suspects), &name))
    };
    if let Some(DeviceAssertion { file, line, condition, .. }) = &fault.assertion {
        text.summary += &format!(": `{condition}`");
        text.say(format!("The assertion is at {}:{line}.", file.rsplit('/').next().unwrap_or(file)));
    }
    add_doubts(suspects, &mut text);
    text.say(if fault.call.is_empty() {
        "If the job has shown an error, its line is only where that was raised.".into()
    } else {
        surfaced(fault, suspects)
    });
    if later > 0 {
        text.say(format!("{} faulted later.", words::count(later as u64, "other process")));
    }
    if suspects.may_be_foreign && errors::is_in_a_kernel(class) {
        return text.advising("Run the job without MPS, by setting CUDA_MPS_PIPE_DIRECTORY to an empty folder. If it faults again, the fault is its own.");
    }
    let known = fault.assertion.as_ref().and_then(|assertion| job.hints.advice_for(assertion));
    text.advice.extend(known.into_iter().chain(errors::advice(class)).map(Into::into));
    if known.is_none() && errors::is_in_a_kernel(class) && !fault.is_shared {
        text.advice.push(
            "Run again with --dump-on-fault to get the block, the warp and the line in the kernel.".into(),
        );
    }
    text
}

fn surfaced(fault: &Failure, suspects: &Suspects) -> String {
    let place = |site: &Option<Site>| site.as_ref().filter(|it| it.own_frames().next().is_some())?.place();
    let (call, error, all) = (&fault.call, fault.error_name(), suspects.candidates());
    let replayed = suspects.pending.graph.iter().map(|graph| &graph.site);
    let mut suspected = all.iter().map(|work| &work.site).chain(replayed);
    match place(&fault.site) {
        Some(here) if !all.is_empty() && suspected.all(|site| place(site).is_some_and(|it| it != here)) => {
            format!("The error was raised later, at {here}, as {error} from {call}. That line is innocent.")
        }
        Some(here) => format!("The error was raised at {here}, as {error} from {call}."),
        None => format!("The error was raised as {error} from {call}."),
    }
}

pub fn call<'a>(
    job: &Job<'a>,
    process: &'a Process,
    wait: &Wait,
    suspects: &Suspects,
    why: DriverWait,
    waiting: &[u32],
) -> Text {
    let mut text = match why {
        DriverWait::Peers | DriverWait::Compiling | DriverWait::Unexplained => {
            behind_nothing(job, process, wait, why)
        }
        _ => behind_work(job, process, wait, suspects, why),
    };
    if waiting.len() > 1 {
        text.say(format!("{} wait for their GPUs.", words::ranks(waiting)));
    }
    text
}

fn behind_work<'a>(
    job: &Job<'a>,
    process: &'a Process,
    wait: &Wait,
    suspects: &Suspects,
    why: DriverWait,
) -> Text {
    let (name, call, one) = (names::process(job, process), &wait.call, thread_of(process, wait.tid));
    let thread = one.map_or_else(|| format!("thread {}", wait.tid), names::thread);
    let since = format!("for {}{}", words::duration(wait.lasted_ms), whereabouts(job, one));
    let stuck = Text::new(format!("{} in {name}", lasting(suspects)));
    // A driver function's name keeps its small first letter.
    let blocked = |what: &str| Text {
        summary: format!("{what} is blocked behind {} in {name}", subject(suspects)),
        ..Text::default()
    };
    let is_kernel = suspects.candidates().iter().any(|work| work.kind.is_kernel());
    let known = suspects.hint.and_then(|hint| hint.advice.clone());
    let known = known.unwrap_or_else(|| match suspects.candidates() {
        _ if is_kernel => if_too_long(process),
        [only] if only.kind == WorkKind::ValueWait => NO_VALUE.into(),
        _ => NO_ANSWER.into(),
    });
    let mut text = match why {
        DriverWait::Work if wait.polls > 0 => stuck
            .saying(format!(
                "{thread} has polled it with {call} {since}: {}, in vain.",
                words::count(wait.polls, "time")
            ))
            .advising(known),
        DriverWait::Work => {
            stuck.saying(format!("{thread} has waited for it in {call} {since}.")).advising(known)
        }
        DriverWait::FullQueue => stuck
            .saying(format!(
                "The launch queue is full behind it, so {call} has blocked {since}. What that call enqueues \
                 is innocent."
            ))
            .advising(known),
        DriverWait::Load => blocked(&match (&wait.kernel, wait.kind) {
            (Some(kernel), _) => format!("The first launch of {}", readable_name(kernel)),
            (None, WaitKind::FirstLaunch) => "A kernel's first launch".into(),
            (None, _) => format!("Loading a kernel ({call})"),
        })
        .saying(format!(
            "{thread} has been in {call} {since}. The driver loads a kernel at its first use, and waits for \
             running kernels to do so."
        ))
        .advising(EAGER),
        DriverWait::Memory => blocked(call)
            .saying(format!(
                "{thread} has been in it {since}. That call waits for running kernels, in every stream."
            ))
            .advising(
                "Allocate and free before the kernel starts or after it ends, or use cudaMallocAsync and \
                 cudaFreeAsync.",
            ),
        _ => blocked(call)
            .saying(format!("{thread} has been in it {since}, although that call is not meant to wait."))
            .advising("Move the call to before the kernel starts or after it ends."),
    };
    add_doubts(suspects, &mut text);
    match suspects.work.split_at(suspects.candidates().len()) {
        ([_, _, ..], _) => {}
        ([only], rest @ [_, ..]) if only.running_ms.is_some() => {
            text.say(format!("Queued behind it: {}.", list(rest, false)));
        }
        ([only], _) if only.running_ms.is_some() => {}
        _ if suspects.is_exact => {
            text.say(format!("Running, and then queued behind it: {}.", list(&suspects.work, false)))
        }
        _ => text.say(format!("Possibly still running: {}.", list(&suspects.work, false))),
    }
    if let Some(hint) = suspects.hint {
        text.say(format!(
            "{}'s kernels wait for {}.",
            hint.library,
            hint.waits_for.as_deref().unwrap_or("something")
        ));
    }
    text
}

fn behind_nothing<'a>(job: &Job<'a>, process: &'a Process, wait: &Wait, why: DriverWait) -> Text {
    let site = wait.site.as_ref().and_then(Site::place).filter(|_| why == DriverWait::Peers);
    let place =
        site.map_or_else(|| whereabouts(job, thread_of(process, wait.tid)), |place| format!(" at {place}"));
    let text = Text::new(format!(
        "{} has been in {} for {}{place}",
        names::process(job, process),
        wait.call,
        words::duration(wait.lasted_ms)
    ));
    match why {
        DriverWait::Peers if wait.kind == WaitKind::Binding => text
            .saying("Binding memory to a multicast object waits until every GPU has been added to that object.")
            .advising(
                "Check that every rank gets this far, and that NVIDIA's Fabric Manager runs. NCCL does without \
                 multicast under NCCL_NVLS_ENABLE=0.",
            ),
        DriverWait::Peers => text
            .saying(match wait.kind {
                WaitKind::Creating => "Creating a communicator takes all of its ranks.",
                WaitKind::Destroying => {
                    "Ending a communicator waits for its work, and can wait for its other ranks."
                }
                _ => "NCCL connects to a peer at its first use, and waits for the peer to do the same.",
            })
            .advising(
                "Check that every rank makes this call, and with NCCL_DEBUG=INFO that the ranks can reach \
                 each other.",
            ),
        DriverWait::Compiling => text
            .saying(busy("the driver is probably compiling PTX"))
            .advising("Build for this GPU's architecture, or keep the driver's cache (CUDA_CACHE_PATH)."),
        _ => text
            .saying("No recorded launch is outstanding, so the evidence does not say what it waits for.")
            .advising(
                "Check with `nvidia-smi` that the GPU answers and who else uses it, and the kernel log for \
                 Xid errors.",
            ),
    }
}

pub fn lazy_load<'a>(
    job: &Job<'a>,
    process: &'a Process,
    wait: &Wait,
    kernel: &str,
    suspects: &Suspects,
) -> Text {
    let is_seen = process.gpu.is_some() || suspects.is_exact;
    let (verb, name) = (if is_seen { "is" } else { "seems" }, names::process(job, process));
    let mut text = Text::new(format!(
        "the first launch of {kernel} {verb} blocked behind {} in {name}",
        headline(suspects)
    ));
    text.say(format!(
        "The launch returned, but the driver loads a kernel at its first use, and waits for running kernels \
         to do so. {} has waited for {}{}.",
        wait.call,
        words::duration(wait.lasted_ms),
        whereabouts(job, thread_of(process, wait.tid)),
    ));
    if !is_seen {
        text.say(format!("If the earlier kernel has ended after all, then {kernel} itself is stuck."));
    }
    text.advising(EAGER)
}

pub fn synchronize<'a>(job: &Job<'a>, ranks: &[Rank<'a>], thread: ThreadRef<'a>, call: &str) -> Text {
    let Marks { own, synchronize, .. } = job.marks(thread);
    let from = own.and_then(|own| words::place(own).or(own.function.clone()));
    let from = from.map_or_else(String::new, |place| format!(", called from {place}"));
    let mut text = Text::new(format!(
        "{} in {call}{from}",
        names::ranks_do(job, ranks, "waits for its GPU", "wait for their GPUs")
    ));
    text.advice.extend(synchronize.and_then(|(_, hint)| hint.advice.clone()));
    text.saying("Host stacks cannot tell a stuck kernel from a long one.")
}
