//! Why a process ran out of GPU memory, and whether one is about to.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{
    FailedAllocation, GpuMemory, Holder, Leak, MemorySource, MemoryUse, NodeGpu, Process, Purpose, RunState,
    Site, Usage,
};

use crate::coalesce::distinct;
use crate::failed::Failed;
use crate::hints::Meaning;
use crate::job::Job;

/// More than a context takes, with the kernels that it has loaded.
const CONTEXT: u64 = 1 << 30;
/// With this much free, it was not memory that a context lacked.
const ROOMY: u64 = 4 * CONTEXT;
/// An allocator rounds a request up by as much.
const ROUNDING: u64 = 22 << 20;
/// A cause holds at least one part in this many of the limit. Less is the usual overhead.
const NOTABLE: u64 = 10;
/// A leak counts sooner, since the same step did fit before.
const NOTABLE_LEAK: u64 = 100;
/// A process that has failed to allocate may take this long to end of it.
pub const DYING_MS: u64 = 60_000;

const NOTICE_AFTER_STEPS: u64 = 20;
const NOTICE_OF_GRAPHS: u64 = 256 << 20;
/// Until it has taken one part in this many of its room, a leak may as well be a cache.
const NOTICE_OF_OTHERS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Leak,
    /// What was alive together never fitted.
    Peak,
    /// The one request is larger than all else.
    Request,
    Fragmentation,
    /// Within the process, but not in tensors.
    Outside,
    OtherProcess,
    /// Other processes of the job use the same GPU.
    SharedGpu,
}

#[derive(Clone)]
pub struct OutOfMemory<'a> {
    pub reason: Reason,
    pub device: u32,
    pub source: MemorySource,
    pub lost_records: u64,
    /// With what the error's message adds.
    pub failure: FailedAllocation,
    pub limit: Option<u64>,
    /// The GPU had room, but the allocator was not allowed more.
    pub is_capped: bool,
    /// The job's other processes on that GPU, and what they held together.
    pub siblings: (Vec<&'a Process>, u64),
    /// The pids and bytes of those outside the job, as far as the driver lists them, and what they held together.
    pub strangers: (&'a [(u32, u64)], u64),
    /// The rest, for which no allocation was seen: the context, and what the driver takes for kernels and graphs.
    pub unseen: u64,
    /// The node has GPUs that the job could have used and did not.
    pub has_idle_gpus: bool,
    /// The siblings are other ranks, which hold more on GPUs of their own.
    pub has_strays: bool,
    /// It could not make its context although there was room: how many processes the GPU had.
    pub crowd: Option<usize>,
}

fn memory_of(process: &Process) -> &[GpuMemory] {
    process.activity.as_ref().map_or(&[], |activity| &activity.memory)
}

pub fn last_failure(process: &Process) -> Option<(&GpuMemory, &FailedAllocation)> {
    let failures = memory_of(process).iter().filter_map(|memory| Some((memory, memory.failure.as_ref()?)));
    failures.max_by_key(|(_, failure)| failure.held.unix_ms)
}

/// The processes that have done nothing on their GPUs since an allocation failed.
fn starved<'a>(job: &Job<'a>) -> impl Iterator<Item = (&'a Process, &'a FailedAllocation)> + use<'a> {
    let failures = job.processes().filter_map(|process| Some((process, last_failure(process)?.1)));
    failures.filter(|(_, failure)| !failure.is_survived)
}

/// Finds the deaths that came of a failed allocation, and do not say so themselves.
pub(crate) fn explain<'a>(job: &Job<'a>, deaths: &mut [Failed<'a>]) {
    let by_pid: HashMap<_, _> = starved(job).map(|it| ((job.host_of(it.0), it.0.host.pid), it)).collect();
    // Where only the job's status is known, it is that of the first process that did not outlive a failure.
    let ended = by_pid.values().filter(|(process, _)| process.host.state == RunState::Ended);
    let unseen = ended.min_by_key(|(process, failure)| (failure.held.unix_ms, process.rank));
    let unseen = unseen.filter(|(process, _)| deaths.iter().all(|it| it.death.pid != Some(process.host.pid)));
    for one in deaths {
        let found = match one.death.pid {
            Some(pid) => by_pid.get(&(one.host(job), pid)),
            None => unseen.filter(|(process, _)| one.death.rank.is_none_or(|it| process.rank == Some(it))),
        };
        let Some(&(process, failure)) = found else { continue };
        // An allocator's own error cannot be mistaken, and one that is not the GPU's has a cause of its own.
        let could_be = match one.meaning {
            None => one.death.exception.is_none(),
            Some(meaning) => meaning == Meaning::Platform && failure.call.is_some(),
        };
        if could_be && one.death.unix_ms.is_none_or(|at| at.saturating_sub(failure.held.unix_ms) < DYING_MS) {
            (one.meaning, one.hint) = (Some(Meaning::GpuMemory), None);
            if one.death.pid.is_none() {
                let death = one.death.to_mut();
                (death.pid, death.rank, death.node) =
                    (Some(process.host.pid), process.rank, process.node.clone());
                death.program.clone_from(&process.host.program);
            }
        }
    }
}

/// `None` if neither the recording nor the message has any figures.
pub(crate) fn of<'a>(job: &Job<'a>, one: &Failed<'a>) -> Option<OutOfMemory<'a>> {
    one.meaning.filter(|meaning| *meaning == Meaning::GpuMemory)?;
    let process = one.process(job);
    let (mut memory, mut failure) =
        evidence(process, one.death.exception.as_ref().and_then(|it| it.memory_figures()))?;
    let node = job.snapshot.nodes.iter().find(|node| node.host == one.host(job));
    let gpus = node.map_or(&[][..], |node| &node.gpus);
    let gpu = gpus.iter().find(|gpu| gpu.uuid.is_some() && gpu.uuid == memory.uuid);
    // Without a context, the process could not ask how full the GPU was.
    let sampled =
        gpu.and_then(|gpu| gpu.memory_total.zip(gpu.memory_used)).filter(|_| lacks_context(&failure));
    if let Some((total, used)) = sampled {
        (memory.capacity, failure.free) = (Some(total as u64), Some((total - used) as u64));
    }
    let (held, requested) = (&failure.held, failure.requested.unwrap_or(0));
    let wanted = requested.saturating_add(ROUNDING);
    let is_capped = failure.call.is_none()
        && match failure.allowed {
            Some(allowed) => {
                held.reserved.saturating_add(wanted) > allowed
                    && failure.free.is_none_or(|it| it >= requested)
            }
            None => failure.free.is_some_and(|free| free >= wanted),
        };

    // Unless the driver has listed one of the job's, its pids may be of another namespace.
    let is_told_apart = |gpu: &&NodeGpu| !gpu.pids.is_empty() || held.taken() == 0;
    let listed = gpu.filter(is_told_apart).map_or(&[][..], |gpu| &gpu.other_processes);
    let sharing = |other: &'a Process| {
        let its = memory_of(other).iter().find(|its| its.uuid.is_some() && its.uuid == memory.uuid)?;
        let failed = its.failure.iter().filter(|it| !it.is_survived).map(|it| it.held.taken());
        let is_other = process.is_some_and(|process| !std::ptr::eq(process, other))
            && job.host_of(other) == one.host(job);
        is_other.then(|| (other, failed.fold(its.now.taken(), u64::max).saturating_add(CONTEXT)))
    };
    let (siblings, of_siblings): (Vec<_>, Vec<_>) = job.processes().filter_map(sharing).unzip();
    let (of_siblings, of_listed) = (sum(of_siblings), sum(listed.iter().map(|(_, bytes)| *bytes)));

    let not_own = memory
        .capacity
        .zip(failure.free)
        .map(|(all, free)| all.saturating_sub(free).saturating_sub(held.taken()));
    let foreign = match (not_own, failure.process_bytes) {
        (Some(not_own), _) if sampled.is_some() => not_own,
        (Some(not_own), Some(own)) => not_own.saturating_sub(own.saturating_sub(held.taken())),
        _ => {
            let from_the_start = memory.taken_at_start.unwrap_or(0).saturating_sub(CONTEXT);
            from_the_start.max(of_siblings.saturating_add(of_listed)).min(not_own.unwrap_or(u64::MAX))
        }
    };
    let of_siblings = of_siblings.min(foreign.saturating_sub(of_listed));
    let used = distinct(
        job.processes().filter(|it| job.host_of(it) == one.host(job)).flat_map(memory_of).map(|it| &it.uuid),
    );
    let is_stray = |other: &&Process| {
        let home = memory_of(other).iter().max_by_key(|its| its.now.taken());
        other.rank != one.death.rank
            && home.is_some_and(|home| home.now.taken() > 0 && home.uuid != memory.uuid)
    };
    let mut found = OutOfMemory {
        has_strays: !siblings.is_empty() && siblings.iter().all(is_stray),
        crowd: gpu.filter(|_| sampled.is_some() && failure.free >= Some(ROOMY)).map(|gpu| gpu.processes),
        reason: Reason::Peak,
        device: memory.device,
        source: memory.source,
        lost_records: memory.lost_records,
        limit: if is_capped { failure.allowed.or(Some(held.reserved)) } else { memory.capacity },
        is_capped,
        siblings: (siblings, of_siblings),
        strangers: (listed, foreign - of_siblings),
        unseen: not_own.unwrap_or(0).saturating_sub(foreign),
        has_idle_gpus: memory.visible_gpus.is_some_and(|visible| visible as usize > used.len())
            || gpus.iter().any(|gpu| gpu.usage == Usage::Unused),
        failure,
    };
    found.reason = found.weigh();
    Some(found)
}

fn lacks_context(failure: &FailedAllocation) -> bool {
    failure.requested.is_none() && failure.held.taken() == 0
}

fn sum(all: impl IntoIterator<Item = u64>) -> u64 {
    all.into_iter().fold(0, u64::saturating_add)
}

/// The failure as it was recorded, with the figures that only the message has. Where an allocator cannot be seen, the
/// message stands for the failure, and the recording says what that allocator had taken.
fn evidence(process: Option<&Process>, mut told: Option<GpuMemory>) -> Option<(GpuMemory, FailedAllocation)> {
    let said = told.as_mut().and_then(|told| told.failure.take());
    let is_the_one =
        |failure: &FailedAllocation| said.is_none() || failure.call.is_none() || !failure.is_survived;
    if let Some((memory, failure)) = process.and_then(last_failure).filter(|(_, failure)| is_the_one(failure))
    {
        let FailedAllocation { allowed, process_bytes, free, held, .. } = said.unwrap_or_default();
        let mut failure =
            FailedAllocation { allowed, process_bytes, free: failure.free.or(free), ..failure.clone() };
        if memory.source == MemorySource::Driver && held.allocated > 0 {
            failure.held.allocated = held.allocated.min(failure.held.reserved);
        }
        let capacity = memory.capacity.or(told.and_then(|told| told.capacity));
        return Some((GpuMemory { capacity, ..memory.clone() }, failure));
    }
    let (told, mut said) = told.zip(said)?;
    let pools = process.map_or(&[][..], memory_of).iter().filter(|it| it.source == MemorySource::Driver);
    let Some(memory) = pools.max_by_key(|it| it.peak.reserved).filter(|it| it.peak.reserved > 0) else {
        return Some((told, said));
    };
    let allocated = Some(said.held.allocated).filter(|bytes| *bytes > 0).unwrap_or(memory.peak.allocated);
    said.held = MemoryUse { allocated, leaks: memory.now.leaks.clone(), ..memory.peak.clone() };
    Some((GpuMemory { capacity: memory.capacity.or(told.capacity), ..memory.clone() }, said))
}

impl OutOfMemory<'_> {
    /// Reserved by the allocator, and free for any tensor.
    pub fn cached(&self) -> u64 {
        let held = &self.failure.held;
        held.reserved.saturating_sub(held.allocated).saturating_sub(self.in_graphs())
    }

    pub fn in_graphs(&self) -> u64 {
        self.failure.fragments.as_ref().map_or(0, |fragments| fragments.in_graphs)
    }

    pub fn outside(&self) -> u64 {
        sum([self.failure.held.outside, self.in_graphs(), self.unseen])
    }

    /// The part of that which is more than a context takes.
    pub fn unusual_outside(&self) -> u64 {
        self.outside().saturating_sub(self.unseen.min(CONTEXT))
    }

    /// How much more room the request needed.
    pub fn shortfall(&self) -> u64 {
        let FailedAllocation { requested, free, held, .. } = &self.failure;
        let room =
            if self.is_capped { self.limit.map(|limit| limit.saturating_sub(held.reserved)) } else { *free };
        requested.unwrap_or(0).saturating_sub(room.unwrap_or(0)).max(1)
    }

    /// `None` if the free blocks were not seen.
    pub fn would_expandable_segments_help(&self) -> Option<bool> {
        let fragments = self.failure.fragments.as_ref()?;
        Some(!fragments.is_expandable && fragments.in_whole_pages >= self.shortfall())
    }

    fn weigh(&self) -> Reason {
        let (held, requested) = (&self.failure.held, self.failure.requested.unwrap_or(0));
        let (limit, shortfall) = (self.limit.unwrap_or(held.reserved), self.shortfall());
        let is_limit_known = self.limit.is_some() && (!self.is_capped || self.failure.allowed.is_some());
        if requested > limit && is_limit_known {
            return Reason::Request;
        }
        let (siblings, strangers) = (self.siblings.1, self.strangers.1);
        let others = if siblings > strangers { Reason::SharedGpu } else { Reason::OtherProcess };
        let outside = if self.is_capped { self.in_graphs() } else { self.unusual_outside() };
        let foreign = if self.is_capped { 0 } else { siblings.saturating_add(strangers) };
        // A rank has no business on another's GPU, however little it takes there.
        let is_notable =
            |bytes, reason| bytes >= limit / NOTABLE || reason == Reason::SharedGpu && self.has_strays;
        let rival = [(foreign, others), (outside, Reason::Outside), (self.cached(), Reason::Fragmentation)]
            .into_iter()
            .filter(|(bytes, reason)| *bytes >= shortfall && is_notable(*bytes, *reason))
            .max_by_key(|(bytes, _)| *bytes);
        // A tensor that grows is there twice while it is copied.
        let leaked = sum(held.leaks.iter().map(|leak| leak.bytes));
        let is_leak = leaked > 0 && leaked >= (shortfall / 2).max(limit / NOTABLE_LEAK);
        match rival {
            _ if is_leak && (rival.is_none() || leaked >= held.taken() / 4) => Reason::Leak,
            Some((_, reason)) => reason,
            None if lacks_context(&self.failure) => others,
            None if requested >= held.allocated
                && (held.allocated > 0 || self.source != MemorySource::Message) =>
            {
                Reason::Request
            }
            None => Reason::Peak,
        }
    }

    /// What others hold may never have been enough.
    pub fn is_certain(&self) -> bool {
        self.source == MemorySource::Tensors
            && matches!(self.reason, Reason::Leak | Reason::Peak | Reason::Request)
    }

    /// The line to look at first.
    pub fn site(&self) -> Option<&Site> {
        let FailedAllocation { held, site, fragments, .. } = &self.failure;
        let largest = |is_outside| held.holders.iter().find(|it| it.is_outside == is_outside)?.site.as_ref();
        match self.reason {
            Reason::Leak => held.leaks.first()?.site.as_ref(),
            Reason::Peak if self.spare_checkpoint().is_some() => self.spare_checkpoint()?.site.as_ref(),
            Reason::Peak | Reason::SharedGpu => largest(false).or(site.as_ref()),
            Reason::Request => site.as_ref(),
            Reason::Fragmentation => fragments.as_ref()?.pins.first()?.0.site.as_ref(),
            Reason::Outside => largest(true),
            Reason::OtherProcess => None,
        }
    }

    /// One that is about as large as the parameters or larger, and so is a copy of them and not a part.
    pub fn spare_checkpoint(&self) -> Option<&Holder> {
        let held = &self.failure.held;
        let (_, parameters) = held.purposes.iter().find(|(purpose, _)| *purpose == Purpose::Parameters)?;
        let is_copy = |it: &&Holder| it.purpose == Some(Purpose::Checkpoint) && it.bytes >= parameters / 2;
        held.holders.iter().find(is_copy).filter(|_| *parameters >= held.allocated / 10)
    }
}

/// A leak that will end the job.
pub struct Threat<'a> {
    pub leak: &'a Leak,
    /// Until the GPU is full.
    pub left_ms: u64,
    pub left_steps: u64,
}

/// Only time tells a leak from a cache that is filling, so one counts once it has lasted `patience_ms` and has become
/// large. Nobody caches a graph, so that counts sooner.
pub fn threat(memory: &GpuMemory, patience_ms: u64) -> Option<Threat<'_>> {
    let (now, leak) = (&memory.now, memory.now.leaks.first()?);
    let taken = sum([memory.taken_by_others, now.outside, memory.peak.allocated]);
    let room = memory.capacity?.saturating_sub(taken);
    let is_large = leak.keeps_graphs && leak.bytes >= NOTICE_OF_GRAPHS
        || leak.bytes >= room.saturating_add(leak.bytes) / NOTICE_OF_OTHERS;
    let is_steady = leak.steps >= NOTICE_AFTER_STEPS && leak.lasted_ms >= patience_ms;
    // A large model takes minutes to load, one tensor after another.
    (is_large && is_steady && !matches!(leak.purpose, Some(Purpose::Parameters | Purpose::Checkpoint))).then(
        || {
            let left_steps = room / sum(now.leaks.iter().map(|leak| leak.bytes_per_step)).max(1);
            Threat {
                leak,
                left_ms: (left_steps as f64 * leak.lasted_ms as f64 / (leak.steps - 1) as f64) as u64,
                left_steps,
            }
        },
    )
}
