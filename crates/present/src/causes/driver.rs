//! Faults, and calls of the driver that do not return.

use gpuwhy_cubin::readable_name;
use gpuwhy_diagnose::diagnosis::DriverWait;
use gpuwhy_diagnose::job::{Job, Marks, ThreadRef, thread_of};
use gpuwhy_diagnose::ranks::Rank;
use gpuwhy_diagnose::suspects::Suspects;
use gpuwhy_recording::snapshot::{Failure, Process, Site, Wait, WaitKind};

use crate::launches::{headline, list, subject};
use crate::names::{self, whereabouts};
use crate::text::{Text, busy};
use crate::{errors, words};

const EAGER: &str =
    "Set CUDA_MODULE_LOADING=EAGER, or launch each kernel once before any that waits for another.";
const WHO_ANSWERS: &str = "If it waits for a flag, a lock or a peer, find who should have answered. If it \
                           is only slow, raise --stall.";

pub fn fault<'a>(
    job: &Job<'a>,
    process: &'a Process,
    failure: Option<&(&Failure, Suspects)>,
    later: usize,
) -> Text {
    let name = names::process(job, process);
    let Some((fault, suspects)) = failure else { return Text::new(format!("a kernel faulted in {name}")) };
    let class = fault.status().fault();
    let mut text = Text::new(errors::summary(class, &subject(suspects), &name));
    text.say(format!(
        "The first call to report it was {}, with {}. Faults are reported late, so that call may be \
         innocent.",
        fault.call,
        fault.error_name()
    ));
    if fault.after.length > 0 {
        text.say(format!("Launched since the GPU was last seen to be well: {}.", list(suspects)));
    }
    if later > 0 {
        text.say(format!("{} faulted later.", words::count(later as u64, "other process")));
    }
    text.advising(errors::advice(class))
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
    let stuck = Text::new(format!("{} has not finished in {name}", subject(suspects)));
    // A driver function's name keeps its small first letter.
    let blocked = |what: &str| Text {
        summary: format!("{what} is blocked behind {} in {name}", headline(suspects)),
        ..Text::default()
    };
    let known = suspects.hint.and_then(|hint| hint.advice.as_deref()).unwrap_or(WHO_ANSWERS);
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
    let known = if suspects.is_exact { "Running, and then queued behind it" } else { "Not seen to finish" };
    text.say(format!("{known}: {}.", list(suspects)));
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
