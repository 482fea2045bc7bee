//! Follows one process's calls, to know what each of its waits is behind.
//!
//! The black box sees work being enqueued but never sees it finish. A wait or a poll that succeeds proves that
//! what came before it has finished; whatever is left is the backlog.
#![forbid(unsafe_code)]

mod graphs;
mod nccl;
mod queues;
mod recent;

use gpuwhy_recording::snapshot::{Backlog, DeferredLoad, Failure, Wait, WaitKind, Work, WorkKind};
use gpuwhy_recording::{Call, Name};
use gpuwhy_ring::{LEGACY_STREAM, Op, is_fault, unpack_dimensions};

use graphs::Graphs;
use nccl::Nccl;
pub use queues::Point;
use queues::{Item, Queues, Stream, unsized_work};
use recent::Recent;

#[derive(Default)]
pub struct Tracker {
    queues: Queues,
    contexts: Recent<u32, u64>,
    events: Recent<u64, Point>,
    drained_at: Recent<Stream, u64>,
    graphs: Graphs,
    nccl: Nccl,
    /// By the address of its name, which a process shares among all launches of one kernel.
    launched: Recent<usize, Name>,
    /// The thread whose latest call looked up a kernel without loading it.
    looked_up: Option<u32>,
    /// The latest launch that left the driver a kernel to load, and that nothing in its stream held up.
    lazy_launch: Option<(Point, Name)>,
    last_launch: Option<Work>,
    backlog_at_fault: Option<Backlog>,
}

impl Tracker {
    /// Takes the calls in the order in which they ended. For one that has enqueued work, gives its place.
    pub fn record(&mut self, call: &Call) -> Option<Point> {
        if is_fault(call.result) && self.backlog_at_fault.is_none() {
            self.backlog_at_fault = Some(self.context_backlog(call, call.end_ns()));
        }
        let stream = self.stream(call);
        if call.op == Op::EndCapture {
            self.graphs.end(stream, call.b);
            self.nccl.end_capture();
            return None;
        }
        if call.result != 0 {
            return None;
        }
        let mut place = (call.op == Op::CopyToHost).then_some(Point { stream, time_ns: call.end_ns() });
        match call.op {
            Op::SetContext => self.contexts.insert(call.tid, call.a),
            Op::Setup if call.b != 0 => self.contexts.insert(call.tid, call.b),
            Op::BeginCapture => self.graphs.begin(stream),
            Op::Instantiate => self.graphs.instantiate(call.a, call.b),
            Op::EventRecord => self.events.insert(call.a, Point { stream, time_ns: call.end_ns() }),
            Op::WaitContext
            | Op::WaitStream
            | Op::WaitEvent
            | Op::PollStream
            | Op::PollEvent
            | Op::CopyToHost => {
                if call.stream != 0 {
                    self.drained_at.insert(stream, call.end_ns());
                }
                self.finish(self.awaited(call, call.start_ns));
            }
            _ => place = self.enqueue(stream, call),
        }
        if call.op == Op::Lookup || self.looked_up == Some(call.tid) {
            self.looked_up = (&*call.function == "cuLibraryGetKernel").then_some(call.tid);
        }
        place
    }

    /// The tracer has seen the work at that place finish.
    pub fn finished(&mut self, place: Point) {
        self.finish(vec![place]);
    }

    fn finish(&mut self, points: Vec<Point>) {
        self.queues.finish(points, |communicator, serial| self.nccl.finish(communicator, serial));
    }

    fn enqueue(&mut self, stream: Stream, call: &Call) -> Option<Point> {
        let point = Point { stream, time_ns: call.end_ns() };
        let other =
            |kind| Item::Work(Work { site: call.site.clone(), ..unsized_work(kind, None, call.stream) });
        let item = match call.op {
            Op::Launch | Op::CooperativeLaunch => Item::Work(launch(call)),
            Op::GraphLaunch => Item::Graph(self.graphs.get(call.a), call.site.clone()),
            Op::Copy | Op::Set => other(WorkKind::Copy),
            Op::EnqueueCallback => other(WorkKind::Callback),
            Op::StreamWaitValue => other(WorkKind::ValueWait),
            Op::StreamWaitEvent => Item::After(*self.events.get(&call.a)?),
            _ => return None,
        };
        if let Item::After(point) = &item {
            self.graphs.join(stream, point.stream);
        }
        if self.graphs.is_capturing(stream) {
            self.graphs.add_launch(stream, call);
            if is_nccl(call) {
                self.nccl_launch(point, call);
            }
            return None;
        }
        if let Some(kernel) = call.kernel.as_ref().filter(|kernel| self.is_new(kernel)) {
            self.launched.insert(kernel.as_ptr() as usize, kernel.clone());
            if self.looked_up == Some(call.tid)
                && call.stream != LEGACY_STREAM
                && !self.queues.is_pending(point)
            {
                self.lazy_launch = Some((point, kernel.clone()));
            }
        }
        let mut replayed = None;
        match &item {
            Item::Work(work) if work.kind == WorkKind::Kernel => self.last_launch = Some(work.clone()),
            Item::Graph(graph, launched) => {
                let (kernel, site) = graph.kernels.last().cloned().unzip();
                let site = site.unwrap_or_else(|| launched.clone());
                self.last_launch = Some(Work { site, ..unsized_work(WorkKind::Graph, kernel, call.stream) });
                replayed = Some(graph.clone());
            }
            _ => {}
        }
        self.queues.push(point, self.context(call), item);
        if let Some(graph) = replayed {
            self.replay(point, &graph, call);
        } else if is_nccl(call) || call.op == Op::Copy {
            self.nccl_launch(point, call);
        }
        Some(point)
    }

    fn is_new(&self, kernel: &Name) -> bool {
        self.launched.get(&(kernel.as_ptr() as usize)).is_none()
    }

    fn context(&self, call: &Call) -> u64 {
        self.contexts.get(&call.tid).copied().unwrap_or(0)
    }

    fn stream(&self, call: &Call) -> Stream {
        Stream::new(call.stream, call.tid, self.context(call))
    }

    fn awaited(&self, call: &Call, time_ns: u64) -> Vec<Point> {
        match call.op {
            Op::WaitEvent | Op::PollEvent => self.events.get(&call.a).copied().into_iter().collect(),
            Op::WaitContext if call.a != 0 => self.queues.whole_context(call.a, time_ns),
            _ if call.stream == 0 => self.queues.whole_context(self.context(call), time_ns),
            _ => vec![Point { stream: self.stream(call), time_ns }],
        }
    }

    fn backlog(&self, points: Vec<Point>, now_ns: u64) -> Backlog {
        let (backlog, serials) = self.queues.backlog(points);
        let is_before = |communicator, serial| serials.get(&communicator).is_some_and(|last| serial <= *last);
        Backlog { collectives: self.nccl.awaited(now_ns, is_before), ..backlog }
    }

    fn context_backlog(&self, call: &Call, now_ns: u64) -> Backlog {
        self.backlog(self.queues.whole_context(self.context(call), call.start_ns), now_ns)
    }

    /// When what a poll asks about was last finished or replaced. Failures before then were about other work.
    pub fn poll_renewed_ns(&self, poll: &Call) -> u64 {
        let renewed = match poll.op {
            Op::PollEvent => self.events.get(&poll.a).map(|point| point.time_ns),
            _ => self.drained_at.get(&self.stream(poll)).copied(),
        };
        renewed.unwrap_or(0)
    }

    /// Describes a call that has not returned, or a run of failing polls.
    pub fn wait(&self, call: &Call, lasted_ms: u64) -> Wait {
        let kind = match call.op {
            Op::WaitContext | Op::WaitStream | Op::WaitEvent | Op::PollStream | Op::PollEvent => {
                WaitKind::Gpu
            }
            Op::Copy | Op::CopyToHost => WaitKind::Gpu,
            Op::Alloc | Op::Free => WaitKind::Memory,
            Op::ModuleLoad | Op::ModuleUnload | Op::Lookup => WaitKind::Module,
            Op::Callback => WaitKind::Callback,
            // An open launch has no name only while the driver is still being asked for it.
            op if op.is_kernel_launch() && call.kernel.as_ref().is_none_or(|kernel| self.is_new(kernel)) => {
                WaitKind::FirstLaunch
            }
            _ if call.stream != 0 => WaitKind::Enqueue,
            _ => WaitKind::Other,
        };
        let now_ns = call.start_ns.saturating_add(lasted_ms * 1_000_000).max(call.end_ns());
        let mut behind = self.backlog(self.awaited(call, call.start_ns), now_ns);
        // The legacy stream waits for other streams, and so does the driver when it loads or frees.
        let waits_for_others = call.stream == LEGACY_STREAM || kind != WaitKind::Gpu;
        if kind == WaitKind::FirstLaunch || (behind.length == 0 && waits_for_others) {
            behind = self.context_backlog(call, now_ns);
        }
        let polls = if call.op.is_poll() { call.b } else { 0 };
        Wait {
            tid: call.tid,
            call: call.function.clone(),
            kind,
            lasted_ms,
            kernel: call.kernel.clone(),
            polls,
            deferred_load: self.deferred_load(call, &behind).filter(|_| kind == WaitKind::Gpu),
            behind,
            site: call.site.clone(),
        }
    }

    /// The lazy launch, if it is unfinished, and the wait is for it or for the work that it is behind.
    fn deferred_load(&self, call: &Call, awaited: &Backlog) -> Option<DeferredLoad> {
        let (point, kernel) = self.lazy_launch.clone().filter(|(point, _)| self.queues.is_pending(*point))?;
        let (behind, _) = self
            .queues
            .backlog(self.queues.whole_context(self.context(call), point.time_ns.saturating_sub(1)));
        let is_part = |work: &Work| {
            work.kernel.as_ref() == Some(&kernel)
                || behind.work.iter().any(|other| other.kernel == work.kernel)
        };
        // The legacy stream holds up other streams whether or not anything is loaded.
        let is_independent = behind.work.iter().all(|work| work.stream != LEGACY_STREAM);
        (behind.length > 0 && is_independent && awaited.work.iter().any(is_part))
            .then_some(DeferredLoad { kernel, behind })
    }

    pub fn failure(&self, call: &Call) -> Failure {
        let after = match &self.backlog_at_fault {
            _ if !is_fault(call.result) => Backlog::default(),
            Some(backlog) => backlog.clone(),
            None => self.context_backlog(call, call.end_ns()),
        };
        Failure {
            tid: call.tid,
            call: call.function.clone(),
            result: call.result,
            unix_ms: call.end_ns() / 1_000_000,
            after,
        }
    }

    /// In every stream.
    pub fn unfinished(&self) -> Vec<Work> {
        self.queues.backlog(self.queues.whole_context(0, u64::MAX)).0.work
    }

    pub fn last_launch(&self) -> Option<&Work> {
        self.last_launch.as_ref()
    }
}

/// Whether it launches one of NCCL's kernels, such as `ncclDevKernel_SendRecv`; or may, for all that is known.
fn is_nccl(call: &Call) -> bool {
    // A mangled name has a few characters before its own.
    let is_named_so = |kernel: &Name| kernel.as_bytes().windows(4).take(12).any(|part| part == b"nccl");
    call.op.is_kernel_launch() && call.kernel.as_ref().is_none_or(is_named_so)
}

fn launch(call: &Call) -> Work {
    let dimensions = |packed| (packed != 0).then(|| unpack_dimensions(packed));
    Work {
        grid: dimensions(call.a),
        block: dimensions(call.b),
        site: call.site.clone(),
        ..unsized_work(WorkKind::Kernel, call.kernel.clone(), call.stream)
    }
}
