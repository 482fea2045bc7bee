//! GPU memory: why it ran out, which lines hold it, and the notice of a leak.

use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_diagnose::deaths::Failed;
use gpuwhy_diagnose::job::Job;
use gpuwhy_diagnose::memory::{OutOfMemory, Reason, Threat, threat};
use gpuwhy_recording::snapshot::{
    self, FailedAllocation, Gap, Leak, MemorySource, MemoryUse, Process, Purpose, Site,
};

use crate::text::Text;
pub use crate::verdict::Holder;
use crate::verdict::{Memory, Role, Verdict};
use crate::words::{self, bytes, count, cut, number};

const EXPANDABLE: &str = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
const GRAPHS: &str = "Capture fewer CUDA graphs, or let them share one pool.";
const MOST_NAMED: usize = 3;

pub fn holders(held: &MemoryUse, source: MemorySource) -> Vec<Holder> {
    let holder = |it: &snapshot::Holder| Holder {
        at: it.site.as_ref().and_then(Site::place),
        bytes: it.bytes,
        growth_per_step: it.growth_per_step,
        count: it.count,
        purpose: it.purpose,
        from_driver: it.is_outside || source != MemorySource::Tensors,
        library: it.library.as_deref().map(Into::into),
        inner_at: it.site.as_ref().and_then(|site| words::place(site.inner_frame()?)),
        frames: it.site.iter().flat_map(Site::own_frames).cloned().collect(),
    };
    held.holders.iter().map(holder).collect()
}

impl Holder {
    /// "train.py:17", "train.py:40, in modeling_bert.py:99", "train.py:8, by NCCL"
    pub fn place(&self) -> String {
        let inner = self.inner_at.iter().map(|at| format!(", in {at}"));
        let library = self.library.iter().map(|name| format!(", by {name}"));
        [self.at.clone().unwrap_or_else(|| "unknown lines".into())]
            .into_iter()
            .chain(inner)
            .chain(library)
            .collect()
    }

    /// "416 tensors"
    pub fn pieces(&self) -> String {
        count(self.count, if self.from_driver { "allocation" } else { "tensor" })
    }
}

pub fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Parameters => "parameters",
        Purpose::Gradients => "gradients",
        Purpose::OptimizerState => "optimizer state",
        Purpose::Activations => "activations",
        Purpose::Checkpoint => "a loaded checkpoint",
    }
}

/// "2 GiB of activations, 1 GiB of parameters and 8 MiB of other tensors"
pub fn purposes(held: &MemoryUse) -> Option<String> {
    let known = held.purposes.iter().map(|(its, size)| (purpose(*its), *size));
    let rest = held.purposes.iter().fold(held.allocated, |rest, (_, size)| rest.saturating_sub(*size));
    let parts = known.chain([("other tensors", rest)]).filter(|(_, size)| *size > held.allocated / 200);
    (!held.purposes.is_empty()).then(|| list(parts.map(|(name, size)| format!("{} of {name}", bytes(size)))))
}

fn list(parts: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(parts)[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        all => all.concat(),
    }
}

fn place(site: Option<&Site>) -> Option<String> {
    site.and_then(Site::place)
}

/// The line that made the last request is innocent, unless nothing more is known.
pub(crate) fn add(found: &OutOfMemory, verdict: &mut Verdict) {
    let held = &found.failure.held;
    let is_pool =
        found.source == MemorySource::Driver && found.failure.site.is_none() && found.reason != Reason::Leak;
    if found.reason == Reason::OtherProcess || !(held.holders.is_empty() || is_pool) {
        verdict.at = place(found.site()).or(verdict.at.take().filter(|_| found.reason == Reason::Request));
        verdict
            .host_groups
            .iter_mut()
            .filter(|it| it.role == Role::Culprit)
            .for_each(|it| it.role = Role::Bystander);
    }
    verdict.memory = Some(Memory {
        cause: found.reason,
        device: found.device,
        source: found.source,
        requested: found.failure.requested,
        limit: found.limit,
        allocated: held.allocated,
        reserved: held.reserved,
        outside: found.outside(),
        other_processes: found.siblings.1.saturating_add(found.strangers.1),
        holders: holders(held, found.source),
    });
}

/// One row for each line. One screen leaves out those that hold next to nothing.
pub(crate) fn table(memory: &Memory, most_rows: usize, width: usize) -> Vec<String> {
    let least =
        memory.holders.first().filter(|_| most_rows != usize::MAX).map_or(0, |first| first.bytes / 1000);
    let is_shown = |it: &&Holder| {
        let is_aside =
            it.from_driver && memory.source == MemorySource::Tensors && memory.cause != Reason::Outside;
        it.bytes >= if is_aside { least * 100 } else { least }
    };
    let row = |holder: &Holder| {
        let source = holder
            .frames
            .first()
            .and_then(|frame| frame.source.clone())
            .filter(|_| holder.inner_at.is_none());
        let about = source.or(holder.purpose.map(|it| purpose(it).into()));
        [bytes(holder.bytes), holder.pieces(), holder.place(), about.unwrap_or_default()]
    };
    let rows: Vec<_> = memory.holders.iter().filter(is_shown).take(most_rows).map(row).collect();
    let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |[size, pieces, place, about]: &[String; 4]| {
        cut(&format!("  {size:>a$}  {pieces:>b$}  {place:c$}  {about}"), width)
    };
    rows.iter().map(line).collect()
}

/// "train.py:17 leaks 28 MiB in each step"
pub fn leaks(leak: &Leak) -> String {
    let line = place(leak.site.as_ref()).unwrap_or_else(|| "an unknown line".into());
    let from = place(leak.caller.as_ref()).map_or_else(String::new, |line| format!(", called at {line},"));
    format!("{line}{from} leaks {} in each step", bytes(leak.bytes_per_step))
}

/// "since step 1, for 104 steps and 12 s"
pub fn since(leak: &Leak) -> String {
    let time = if leak.lasted_ms < 1000 {
        String::new()
    } else {
        format!(" and {}", words::duration(leak.lasted_ms))
    };
    format!("since step {}, for {}{time}", number(leak.first_step), count(leak.steps, "step"))
}

fn mend(leak: &Leak, source: MemorySource) -> &'static str {
    match source {
        _ if leak.keeps_graphs => {
            "Something keeps each step's graph, usually through a stored loss. Store .item() or .detach(), or \
             evaluate under torch.no_grad()."
        }
        MemorySource::Tensors => {
            "Look for the list, dict or sum that keeps these tensors. Drop them, or keep .item() or .detach().cpu()."
        }
        _ => "Free what each step allocates, or allocate it once before the loop.",
    }
}

/// Of a leak that has lasted `patience_ms`, and will end the job.
pub fn notice(process: &Process, patience_ms: u64) -> Option<String> {
    let mut all = process.activity.iter().flat_map(|activity| &activity.memory);
    let (memory, Threat { leak, left_ms, left_steps }) =
        all.find_map(|it| Some((it, threat(it, patience_ms)?)))?;
    Some(format!(
        "{}. It has grown {}, to {} on GPU {} of process {}. At this rate the GPU is full in {}, after {}. {}",
        leaks(leak),
        since(leak),
        bytes(leak.bytes),
        memory.device,
        process.host.pid,
        words::duration(left_ms),
        count(left_steps, "more step"),
        mend(leak, memory.source)
    ))
}

/// `died_at` is where its stack says that it died.
pub(crate) fn text<'a>(
    job: &Job<'a>,
    one: &Failed<'a>,
    name: &str,
    died_at: String,
    found: &OutOfMemory<'a>,
) -> Text {
    let FailedAllocation { held, requested, .. } = &found.failure;
    let gpu = format!("GPU {}", found.device);
    let is_limit_told = !found.is_capped || found.failure.allowed.is_some();
    let of_limit = match found.limit.filter(|_| is_limit_told) {
        Some(limit) if found.is_capped => format!(" of the {} that it may use", bytes(limit)),
        Some(limit) => format!(" of the {} of {gpu}", bytes(limit)),
        None if found.is_capped => String::new(),
        None => format!(" of {gpu}"),
    };
    let at = place(found.failure.site.as_ref()).map_or(died_at, |line| format!(" at {line}"));
    let request = requested.map_or_else(|| "memory".into(), bytes);
    let head = |why: String| Text::new(format!("{name} ran out of GPU memory: {why}"));
    if let Some((processes, free)) = found.crowd.zip(found.failure.free) {
        let users = count(processes as u64, "process");
        return Text::new(format!("{name} could not start on {gpu}{at}: the driver said that it was out of memory"))
            .saying(format!("But about {} were free, with {users} on that GPU.", bytes(free)))
            .advising(
                "The driver also says that when it lacks something else. Run fewer processes on that GPU, since it \
                 takes only some dozens, and check that `ulimit -v` is unlimited.",
            );
    }
    let mut text = match (found.reason, held.leaks.first()) {
        (Reason::Leak, Some(leak)) => {
            let mut text = head(leaks(leak)).advising(mend(leak, found.source));
            text.say(format!("It has grown {}, to {}{of_limit}.", since(leak), bytes(leak.bytes)));
            let lesser = held.leaks[1..].iter().filter(|other| other.bytes >= leak.bytes / 10).map(leaks);
            let lesser = Some(list(lesser)).filter(|all| !all.is_empty());
            text.evidence.extend(lesser.map(|all| format!("Besides, {all}.")));
            text
        }
        (Reason::Peak | Reason::Leak, _) => peak(found, &of_limit, &request, &at, head),
        (Reason::Request, _) => {
            let mut text = head(format!("it asked for {request} at once{at}"));
            text.say(format!("Until then it held {}{of_limit}.", bytes(held.allocated)));
            text.advising("Check the shapes on that line for a broadcast that was not meant, or work in smaller pieces.")
        }
        (Reason::Fragmentation, _) => fragmentation(found, &request, head),
        // Nothing else counts against the allocator's own limit.
        (Reason::Outside, _) if found.is_capped => {
            head(format!("{}{of_limit} lie free in the pools of CUDA graphs", bytes(found.in_graphs()))).advising(GRAPHS)
        }
        (Reason::Outside, _) => {
            head(format!("{}{of_limit} lie outside its tensors", bytes(found.outside())))
                .saying(format!("That is {}.", outside(found)))
                .advising(match found.in_graphs() > found.outside() / 2 {
                    true => GRAPHS,
                    false => "Create fewer communicators and handles, or let the other library free its pool. Only what \
                              they leave is there for tensors.",
                })
        }
        (Reason::OtherProcess, _) => {
            let mut text = head(strangers(found, &of_limit).unwrap_or_else(|| format!("{gpu} was full before it began")));
            text.evidence.extend((held.taken() > 0).then(|| format!("It held {} itself.", bytes(held.taken()))));
            text.advising("See with nvidia-smi what else uses that GPU. End it, or choose another with CUDA_VISIBLE_DEVICES.")
        }
        (Reason::SharedGpu, _) => {
            let mut text = head(sharing(job, one, found));
            let (others, own) = (bytes(found.siblings.1), bytes(held.taken()));
            text.say(format!("The others held about {others}{of_limit}, and it held {own} itself."));
            text.advising(match (found.has_idle_gpus || found.has_strays) && job.has_many_ranks {
                true => "Call torch.cuda.set_device(LOCAL_RANK) first in each rank, and give torch.load a map_location.",
                false => "Start one process for each GPU, or give each a smaller share of it.",
            })
        }
    };
    if !matches!(found.reason, Reason::Peak | Reason::Request) {
        let by = found.failure.library.as_ref().map_or_else(String::new, |library| format!(" by {library}"));
        text.say(match (requested, &found.failure.call) {
            (None, Some(call)) => format!("The call that failed was {call}{by}{at}."),
            _ => format!("The request that failed, for {request}{by}{at}, was only the last one."),
        });
    }
    besides(job, one, found, &mut text);
    text
}

fn peak(found: &OutOfMemory, of_limit: &str, request: &str, at: &str, head: impl Fn(String) -> Text) -> Text {
    let held = &found.failure.held;
    let mut text = head(match (found.source, held.allocated) {
        (_, 0) => format!("a request for {request}{at} did not fit"),
        (MemorySource::Driver, _) => {
            format!("it held {}{of_limit}, and asked for {request} more{at}", bytes(held.allocated))
        }
        _ => format!(
            "its tensors took {}{of_limit}, and it asked for {request} more{at}",
            bytes(held.allocated)
        ),
    });
    text.evidence.extend(purposes(held).map(|parts| format!("Alive at that peak were {parts}.")));
    if found.source == MemorySource::Tensors && held.leaks.is_empty() {
        text.say("Nothing grew from step to step, so this is no leak.");
    }
    if found.spare_checkpoint().is_some() {
        return text.advising(
            "What torch.load has read is still on the GPU, beside the model. Give it map_location=\"cpu\", or delete \
             its result after load_state_dict.",
        );
    }
    let largest = held.purposes.first().filter(|(_, size)| *size > held.allocated / 4);
    text.advising(match largest.map(|(purpose, _)| purpose) {
        Some(Purpose::Activations) => {
            "Use a smaller batch and accumulate gradients, or activation checkpointing, or bfloat16. Without \
             backward(), use torch.no_grad()."
        }
        Some(Purpose::OptimizerState) => {
            "Shard the optimizer's state (FSDP, ZeRO), or use an optimizer that keeps less."
        }
        Some(Purpose::Parameters | Purpose::Gradients | Purpose::Checkpoint) => {
            "The model itself takes most. Use bfloat16, train fewer parameters, or shard it over GPUs (FSDP)."
        }
        None => "Use a smaller batch, or free what the largest lines hold once it is no longer needed.",
    })
}

fn fragmentation(found: &OutOfMemory, request: &str, head: impl Fn(String) -> Text) -> Text {
    let fragments = found.failure.fragments.clone().unwrap_or_default();
    let cached = bytes(found.cached());
    let mut text =
        head(format!("its memory is fragmented, with {cached} reserved and free but no block for {request}"));
    let pin = |(holder, free): &(snapshot::Holder, u64)| {
        let line = place(holder.site.as_ref()).unwrap_or_else(|| "unknown lines".into());
        let verb = if holder.count == 1 { "keeps" } else { "keep" };
        format!(
            "{} of {line} ({}) {verb} {} of it from being released",
            count(holder.count, "tensor"),
            bytes(holder.bytes),
            bytes(*free)
        )
    };
    let pins = fragments.pins.iter().filter(|(_, free)| *free >= found.cached() / 10);
    text.evidence
        .extend(Some(list(pins.map(pin))).filter(|all| !all.is_empty()).map(|all| format!("{all}.")));
    match fragments.largest {
        0 => {}
        largest if Some(largest) < found.failure.requested => {
            text.say(format!("The largest free block has {}.", bytes(largest)))
        }
        largest => {
            text.say(format!("A free block of {} was kept for another stream or pool.", bytes(largest)))
        }
    }
    const EARLY: &str =
        "Allocate what lives long before what does not, and keep sizes the same from step to step.";
    text.advising(match found.would_expandable_segments_help() {
        Some(true) => format!("Set {EXPANDABLE}, which would have given back enough."),
        Some(false) if fragments.is_expandable => format!("{EARLY} Its segments are expandable already."),
        Some(false) => format!("{EARLY} The free blocks are too small for expandable segments to give back."),
        None => format!("Set {EXPANDABLE}, if it is not set yet."),
    })
}

fn outside(found: &OutOfMemory) -> String {
    let held = &found.failure.held;
    let holders = holders(held, found.source).into_iter().filter(|it| it.from_driver && held.outside > 0);
    let seen = holders.take(MOST_NAMED).map(|it| (it.bytes, format!("allocated at {}", it.place())));
    let unseen = "that the driver took for the context, kernels and graphs, or gave to a process that gpuwhy cannot see";
    let mut parts: Vec<_> = seen
        .chain([(found.in_graphs(), "in the pools of CUDA graphs".into()), (found.unseen, unseen.into())])
        .collect();
    parts.retain(|(size, _)| *size > found.outside() / 20);
    parts.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    list(parts.into_iter().map(|(size, what)| format!("{} {what}", bytes(size))))
}

/// "another process, pid 4127, holds 70 GiB of the 80 GiB of GPU 0"
fn strangers(found: &OutOfMemory, of_limit: &str) -> Option<String> {
    let (listed, size) = found.strangers;
    let pids = list(listed.iter().take(MOST_NAMED).map(|(pid, _)| pid.to_string()));
    let who = match listed.len() {
        0 => "other processes hold".into(),
        1 => format!("another process, pid {pids}, holds"),
        _ => format!("other processes, such as pids {pids}, hold"),
    };
    (size > 0).then(|| format!("{who} {}{of_limit}", bytes(size)))
}

/// "ranks 0-7 are all on GPU 0, while other GPUs of the node are idle"
fn sharing<'a>(job: &Job<'a>, one: &Failed<'a>, found: &OutOfMemory<'a>) -> String {
    let siblings = &found.siblings.0;
    let ranks = distinct(siblings.iter().filter_map(|it| it.rank).chain(one.death.rank));
    let who = match ranks.len() {
        2.. if job.has_many_ranks => words::ranks(&ranks),
        _ => format!("{} of the job", count(siblings.len() as u64 + 1, "process")),
    };
    let idle = match (found.has_strays, found.has_idle_gpus) {
        (true, _) => ", although each has a GPU of its own",
        (_, true) => ", while the job leaves other GPUs of the node unused",
        _ => "",
    };
    format!("{who} are {} on GPU {}{idle}", if siblings.len() == 1 { "both" } else { "all" }, found.device)
}

/// What else took a notable part, and what could not be seen.
fn besides<'a>(job: &Job<'a>, one: &Failed<'a>, found: &OutOfMemory<'a>, text: &mut Text) {
    let is_notable =
        |size: u64, reason| found.reason != reason && found.limit.is_some_and(|limit| size > limit / 20);
    if !found.is_capped && is_notable(found.strangers.1, Reason::OtherProcess) {
        strangers(found, "").into_iter().for_each(|clause| text.say(format!("Besides, {clause}.")));
    }
    if found.reason != Reason::SharedGpu
        && !found.siblings.0.is_empty()
        && (found.has_idle_gpus || !found.is_capped)
    {
        text.say(format!("Besides, {}.", sharing(job, one, found)));
    }
    if !found.is_capped && is_notable(found.unusual_outside(), Reason::Outside) {
        text.say(format!("Besides, there are {}.", outside(found)));
    }
    if is_notable(found.cached(), Reason::Fragmentation) {
        text.say(format!(
            "Another {} were reserved and free, in blocks that did not fit.",
            bytes(found.cached())
        ));
    }
    if let Some(free) = found.failure.free.filter(|_| found.is_capped) {
        let why = match job.snapshot.log.is_some() && found.failure.allowed.is_none() {
            true => "the request was refused all the same, and the message does not say why",
            false => "the process is limited to a fraction of it, as by set_per_process_memory_fraction",
        };
        text.say(format!("The GPU had {} free, but {why}.", bytes(free)));
    }
    let why = match found.source {
        MemorySource::Tensors if found.lost_records == 0 => return,
        MemorySource::Tensors => {
            let records = count(found.lost_records, "allocation");
            return text.gaps.push(Gap::new(
                "the lines of some tensors",
                format!("{records} and frees came too fast to be read"),
            ));
        }
        MemorySource::Driver if found.failure.held.holders.is_empty() => return,
        MemorySource::Driver => {
            "CuPy, JAX and other pools take large blocks from the driver, and only those are visible"
        }
        MemorySource::Message => "only the figures in the error's message are known",
    };
    let what =
        if found.source == MemorySource::Driver { "single arrays" } else { "the lines that hold the memory" };
    text.gaps.push(Gap::new(what, why));
}
