//! Follows one process's calls, to know what each of its waits is behind.
//!
//! The black box sees work being enqueued but never sees it finish. A wait or a poll that succeeds proves that
//! what came before it has finished; whatever is left is the backlog.

mod queues;
mod recent;

use std::sync::Arc;

use gpuwhy_recording::snapshot::{Backlog, DeferredLoad, Failure, Wait, WaitKind, Work, WorkKind};
use gpuwhy_recording::{Call, Name};
use gpuwhy_ring::{LEGACY_STREAM, Op, is_fault, unpack_dimensions};

pub use queues::Point;
use queues::{Item, Queues, Stream, unsized_work};
use recent::Recent;

const KERNELS_PER_GRAPH: usize = 64;

#[derive(Default)]
pub struct Ledger {
    queues: Queues,
    contexts: Recent<u32, u64>,
    events: Recent<u64, Point>,
    drained_at: Recent<Stream, u64>,
    /// For each stream that is being captured, the stream in which its capture began.
    capturing: foldhash::HashMap<Stream, Stream>,
    captured: Recent<Stream, Vec<Name>>,
    /// The kernels of graphs and of executable graphs.
    graphs: Recent<u64, Arc<[Name]>>,
    /// By the address of its name, which a process shares among all launches of one kernel.
    launched: Recent<usize, Name>,
    /// The thread whose latest call looked up a kernel without loading it.
    looked_up: Option<u32>,
    /// The latest launch that left the driver a kernel to load, and that nothing in its stream held up.
    lazy_launch: Option<(Point, Name)>,
    last_launch: Option<Work>,
    backlog_at_fault: Option<Backlog>,
}

impl Ledger {
    /// Takes the calls in the order in which they ended. For one that has enqueued work, gives its place.
    pub fn record(&mut self, call: &Call) -> Option<Point> {
        if is_fault(call.result) && self.backlog_at_fault.is_none() {
            self.backlog_at_fault = Some(self.context_backlog(call));
        }
        let stream = self.stream(call);
        if call.op == Op::EndCapture {
            self.end_capture(stream, call);
            return None;
        }
        if call.result != 0 {
            return None;
        }
        let mut place = (call.op == Op::CopyToHost).then_some(Point { stream, time_ns: call.end_ns() });
        match call.op {
            Op::SetContext => self.contexts.insert(call.tid, call.a),
            Op::Setup if call.b != 0 => self.contexts.insert(call.tid, call.b),
            Op::BeginCapture => drop(self.capturing.insert(stream, stream)),
            Op::Instantiate => {
                // Handles are reused, so a graph's kernels are believed only once.
                let kernels = self.graphs.remove(&call.a).unwrap_or_default();
                self.graphs.insert(call.b, kernels);
            }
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
                self.queues.finish(self.awaited(call, call.start_ns));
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
        self.queues.finish(vec![place]);
    }

    fn enqueue(&mut self, stream: Stream, call: &Call) -> Option<Point> {
        let point = Point { stream, time_ns: call.end_ns() };
        let other = |kind| Item::Work(unsized_work(kind, None, call.stream));
        let item = match call.op {
            Op::Launch | Op::CooperativeLaunch => Item::Work(launch(call)),
            Op::GraphLaunch => Item::Graph(self.graphs.get(&call.a).cloned().unwrap_or_default()),
            Op::Copy | Op::Set => other(WorkKind::Copy),
            Op::EnqueueCallback => other(WorkKind::Callback),
            Op::StreamWaitValue => other(WorkKind::ValueWait),
            Op::StreamWaitEvent => Item::After(*self.events.get(&call.a)?),
            _ => return None,
        };
        // Waiting for an event of a captured stream joins its capture.
        if let Item::After(point) = &item
            && let Some(origin) = self.capturing.get(&point.stream).copied()
        {
            self.capturing.insert(stream, origin);
        }
        if let Some(origin) = self.capturing.get(&stream).copied() {
            self.capture(origin, call.kernel.as_ref());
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
        match &item {
            Item::Work(work) if work.kind == WorkKind::Kernel => self.last_launch = Some(work.clone()),
            Item::Graph(kernels) => {
                self.last_launch = Some(unsized_work(WorkKind::Graph, kernels.last().cloned(), call.stream))
            }
            _ => {}
        }
        self.queues.push(point, self.context(call), item);
        Some(point)
    }

    fn is_new(&self, kernel: &Name) -> bool {
        self.launched.get(&(kernel.as_ptr() as usize)).is_none()
    }

    fn capture(&mut self, origin: Stream, kernel: Option<&Name>) {
        let mut kernels = self.captured.remove(&origin).unwrap_or_default();
        if let Some(kernel) =
            kernel.filter(|kernel| kernels.len() < KERNELS_PER_GRAPH && !kernels.contains(kernel))
        {
            kernels.push(kernel.clone());
        }
        self.captured.insert(origin, kernels);
    }

    /// A capture that fails is over too.
    fn end_capture(&mut self, stream: Stream, call: &Call) {
        self.capturing.retain(|_, origin| *origin != stream);
        self.graphs.insert(call.b, self.captured.remove(&stream).unwrap_or_default().into());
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

    fn context_backlog(&self, call: &Call) -> Backlog {
        self.queues.backlog(self.queues.whole_context(self.context(call), call.start_ns))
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
        let mut behind = self.queues.backlog(self.awaited(call, call.start_ns));
        // The legacy stream waits for other streams, and so does the driver when it loads or frees.
        let waits_for_others = call.stream == LEGACY_STREAM || kind != WaitKind::Gpu;
        if kind == WaitKind::FirstLaunch || (behind.length == 0 && waits_for_others) {
            behind = self.context_backlog(call);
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
            site: None,
        }
    }

    /// The lazy launch, if it is unfinished, and the wait is for it or for the work that it is behind.
    fn deferred_load(&self, call: &Call, awaited: &Backlog) -> Option<DeferredLoad> {
        let (point, kernel) = self.lazy_launch.clone().filter(|(point, _)| self.queues.is_pending(*point))?;
        let behind = self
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
            None => self.context_backlog(call),
        };
        Failure {
            tid: call.tid,
            call: call.function.clone(),
            result: call.result,
            unix_ms: call.end_ns() / 1_000_000,
            after,
        }
    }

    pub fn last_launch(&self) -> Option<&Work> {
        self.last_launch.as_ref()
    }
}

fn launch(call: &Call) -> Work {
    let dimensions = |packed| (packed != 0).then(|| unpack_dimensions(packed));
    Work {
        grid: dimensions(call.a),
        block: dimensions(call.b),
        ..unsized_work(WorkKind::Kernel, call.kernel.clone(), call.stream)
    }
}
