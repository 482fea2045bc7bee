//! What one process's driver calls say about it.

mod memory;
mod nccl;
mod progress;
mod site;
mod stream;

pub use memory::*;
pub use nccl::*;
pub use progress::*;
pub use site::*;
pub use stream::*;

use serde::{Deserialize, Serialize};

use super::{OpenPhase, Trace};
use crate::Name;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The longest first.
    pub waits: Vec<Wait>,
    /// Those with unfinished work, the oldest first. Of the states in segments, only the last has them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<Stream>,
    pub last_launch: Option<Work>,
    /// What the progress counters show to be running ahead of a collective that has not begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_collective: Option<PendingWork>,
    /// In a process that has ended, the work that no call had shown to be finished.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<Work>,
    /// The first call that failed, harmlessly or not.
    pub first_error: Option<Failure>,
    /// The first call that reported a GPU fault.
    pub fault: Option<Failure>,
    pub cupti: Cupti,
    pub totals: Totals,
    /// The oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<OpenPhase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// The oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub communicators: Vec<Communicator>,
    /// The driver, NCCL and the other libraries that all ranks should have alike, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    /// One for each GPU. Of the states in segments, only some have it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub memory: Vec<GpuMemory>,
}

/// One loaded library. Two are the same build if both `version` and `build_id` are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    /// Its file's name up to `.so`, such as `libcuda`, `libnccl` or `libtorch_cuda`.
    pub library: String,
    /// Such as `580.95.05` or `2.28.9`.
    pub version: Option<String>,
    /// The linker's, in hexadecimal; or else the file's size.
    pub build_id: Option<String>,
}

/// A call of the driver or NCCL that has not returned, or a poll that keeps failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub tid: u32,
    pub call: Name,
    pub kind: WaitKind,
    pub lasted_ms: u64,
    /// The kernel that a launch is launching.
    pub kernel: Option<Name>,
    /// How many polls have failed.
    pub polls: u64,
    /// The points in [`Activity::streams`] that it needs. `None` if they are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Vec<StreamPoint>>,
    /// All that lies before those points, in one list.
    #[serde(rename = "behind")]
    pub blocked_on: PendingWork,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferred_load: Option<DeferredLoad>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
}

/// A kernel's first launch has returned, but the driver loads it only once running kernels have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeferredLoad {
    pub kernel: Name,
    /// The work in other streams that was unfinished at that launch, and still is.
    #[serde(rename = "behind")]
    pub blocked_on: PendingWork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    /// It is meant to wait for the GPU: a synchronisation, a poll or a copy.
    Gpu,
    /// It adds work to a stream, which normally takes microseconds.
    Enqueue,
    /// It launches a kernel that this process has not launched before.
    FirstLaunch,
    Memory,
    Module,
    /// The job's own host callback is running.
    Callback,
    /// NCCL enqueues collectives or ends a group, and waits for peers to connect at the first use.
    Collective,
    /// NCCL creates or splits a communicator, which takes all its ranks.
    Creating,
    /// NCCL finalizes, destroys or aborts a communicator.
    Destroying,
    /// Memory is bound to a multicast object, which takes all the devices of that.
    Binding,
    /// The driver starts, or creates a context.
    Starting,
    Other,
}

impl WaitKind {
    /// Whether other ranks are to end it.
    pub fn is_for_peers(self) -> bool {
        matches!(self, Self::Collective | Self::Creating | Self::Destroying | Self::Binding)
    }
}

/// Work that was enqueued, and that neither a later call nor the GPU has shown to be finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PendingWork {
    /// One entry for each distinct kernel or graph: those that are running, and then the oldest first.
    pub work: Vec<Work>,
    /// Everything enqueued, copies included.
    pub length: u64,
    /// The oldest first: each communicator's oldest collective, and its oldest send to and receive from each peer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<Awaited>,
    /// For the stream of which least is known. `None` where nothing looked for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counting>,
    /// How many later kernels have started beside a running one, as programmatic dependent launch lets them.
    #[serde(skip_serializing_if = "is_zero")]
    pub overlapping: u64,
    /// At a fault: each stream's last kernel, if it had only just ended and none that runs had waited for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub just_ended: Vec<Work>,
    /// The graph that is running, or else the oldest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<Replay>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub kind: WorkKind,
    /// As the driver knows it, so usually mangled.
    pub kernel: Option<Name>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub stream: u64,
    pub count: u64,
    /// Of the oldest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    /// How long the progress counters have shown it to be running. Where they fit several launches, each has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkKind {
    Kernel,
    /// A kernel of a launched graph; without a name, a graph whose capture was not seen.
    Graph,
    /// A copy or a set.
    Copy,
    Callback,
    /// The stream waits for a value in memory.
    ValueWait,
}

impl WorkKind {
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kernel | Self::Graph)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub tid: u32,
    pub call: Name,
    /// The vendor's code. [`Self::status`] says what it means.
    pub result: u16,
    pub unix_ms: u64,
    /// For a fault, the work that could have caused it.
    pub after: PendingWork,
    /// Of the call, which for a fault is only where it came to light.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assertion: Option<DeviceAssertion>,
    /// The Xid that the driver has told this very process of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xid: Option<u32>,
    /// It shares its context on the GPU with other processes, as under MPS. Their faults reach it as if they were its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

/// Attaching a debugger kills a process in which CUPTI has ever started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cupti {
    NeverStarted,
    Started,
    #[default]
    Unknown,
}

/// Counted in the job, so they stay exact when records are dropped or aged out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub calls: u64,
    pub kernel_launches: u64,
    pub graph_launches: u64,
    pub polls: u64,
    /// Calls whose records never reached the recording.
    pub dropped: u64,
    pub unnamed_launches: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.kernel_launches = self.kernel_launches.saturating_add(other.kernel_launches);
        self.graph_launches = self.graph_launches.saturating_add(other.graph_launches);
        self.polls = self.polls.saturating_add(other.polls);
        self.dropped = self.dropped.saturating_add(other.dropped);
        self.unnamed_launches = self.unnamed_launches.saturating_add(other.unnamed_launches);
    }
}

impl Activity {
    /// Visits every call site in it.
    pub fn each_site(&mut self, mut visit: impl FnMut(&mut Site)) {
        let (mut sites, mut pending) = (Vec::new(), Vec::new());
        for Wait { site, blocked_on, deferred_load, .. } in &mut self.waits {
            sites.push(site);
            pending.extend(
                [blocked_on].into_iter().chain(deferred_load.as_mut().map(|load| &mut load.blocked_on)),
            );
        }
        for Failure { site, after, .. } in self.first_error.iter_mut().chain(&mut self.fault) {
            sites.push(site);
            pending.push(after);
        }
        pending.extend(&mut self.before_collective);
        for PendingWork { work, collectives, graph, .. } in pending {
            sites.extend(graph.iter_mut().flat_map(|graph| [&mut graph.site, &mut graph.capture]));
            sites.extend(work.iter_mut().map(|work| &mut work.site));
            sites.extend(collectives.iter_mut().map(|awaited| &mut awaited.collective.site));
        }
        sites.extend(self.last_launch.iter_mut().chain(&mut self.unfinished).map(|work| &mut work.site));
        sites.extend(
            self.streams.iter_mut().flat_map(|stream| &mut stream.work).map(|run| &mut run.work.site),
        );
        let recent = self.communicators.iter_mut().flat_map(|communicator| &mut communicator.recent);
        sites.into_iter().chain(recent.map(|collective| &mut collective.site)).flatten().for_each(&mut visit);
    }
}
