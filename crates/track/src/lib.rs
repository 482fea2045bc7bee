//! Follows one process's calls, to know what each of its waits is behind.
//!
//! The black box sees work being enqueued but never sees it finish. A wait or a poll that succeeds proves that
//! what came before it has finished. The driver's progress counters show which of the rest is running.
#![forbid(unsafe_code)]

mod callbacks;
mod describe;
mod graphs;
mod handles;
pub mod memory;
mod nccl;
mod pending;
mod progress;
mod queues;
mod recent;
pub mod sampling;
pub mod steps;
pub mod summary;

use gpuwhy_recording::snapshot::{
    self, Counting, DeferredLoad, Failure, PendingWork, Wait, WaitKind, Work, WorkKind,
};
use gpuwhy_recording::{Call, Name, Op, Status, StreamKind, unpack_dimensions};

use callbacks::{Callback, Callbacks};
use describe::unsized_work;
use graphs::Graphs;
use handles::{Context, Handles, Stream};
use nccl::Nccl;
pub use pending::Motion;
use pending::Sight;
use progress::Kernels;
pub use progress::Question;
pub use queues::Point;
use queues::{Item, Queues};
use recent::Recent;

/// A wait that lasts this long after the counters have called its work finished shows them to be false.
const RETURNS_WITHIN_MS: u64 = 1000;

/// What an event was last recorded after.
#[derive(Clone, Copy)]
enum Event {
    Stream(Point),
    Context(Context, u64),
}

#[derive(Default)]
pub struct Tracker {
    queues: Queues,
    handles: Handles,
    events: Recent<u64, Event>,
    callbacks: Callbacks,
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
    pending_at_fault: Option<PendingWork>,
    /// A context may have been destroyed since the fault, and its counters with it.
    has_left_fault: bool,
    /// When work was last enqueued.
    enqueued_ns: u64,
    /// When the callback that has returned last was enqueued, if that is known.
    called_back_ns: Option<u64>,
}

impl Tracker {
    /// Takes the calls in the order in which they ended. For one that has enqueued work, gives its place.
    pub fn record(&mut self, call: &Call) -> Option<Point> {
        let status = call.status();
        if status.fault().is_some() && self.pending_at_fault.is_none() {
            self.pending_at_fault = Some(self.pending_in_context(call, Sight::CallsOnly));
        }
        let (stream, context) = self.handles.of(call);
        if call.op == Op::EndCapture {
            self.graphs.end(stream, call.b);
            self.nccl.end_capture();
            return None;
        }
        if status != Status::Ok {
            return None;
        }
        let point = Point { stream, time_ns: call.end_ns() };
        let mut place = (call.op == Op::CopyToHost).then_some(point);
        self.handles.record(call);
        match call.op {
            Op::DestroyStream => {
                self.queues.destroy(stream);
                // Its handle has just been forgotten, so an earlier poll now finds another stream under it.
                self.drained_at.insert(self.stream(call), call.end_ns());
            }
            Op::Teardown => {
                self.has_left_fault |= self.pending_at_fault.is_some();
                self.queues.meters().for_each(progress::Meter::may_restart);
            }
            Op::BeginCapture => self.graphs.begin(stream, call.site.clone()),
            Op::Instantiate | Op::UpdateGraph => self.graphs.instantiate(call.a, call.b),
            Op::EventRecord => {
                if !self.graphs.is_capturing(stream) {
                    self.queues.take_turn(point, context);
                }
                self.events.insert(call.a, Event::Stream(point));
            }
            Op::ContextEventRecord => {
                self.events.insert(call.a, Event::Context(self.context_or(call.b, call), point.time_ns));
            }
            Op::ContextWaitEvent => {
                for awaited in self.event(call.a) {
                    self.queues.hold(self.context_or(call.b, call), point.time_ns, awaited);
                }
            }
            Op::StreamWaitEvent => match self.events.get(&call.a) {
                Some(&Event::Stream(awaited)) => self.wait_in_stream(point, context, awaited),
                _ => self
                    .event(call.a)
                    .into_iter()
                    .for_each(|awaited| self.wait_in_stream(point, context, awaited)),
            },
            Op::Callback => {
                let reached = self.callbacks.returned(call.a, call.start_ns);
                self.called_back_ns = reached.last().map(|point| point.time_ns);
                self.finish(reached);
            }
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
            _ => place = self.enqueue(point, context, call),
        }
        if call.op == Op::Lookup || self.looked_up == Some(call.tid) {
            self.looked_up = call.is_lazy_lookup().then_some(call.tid);
        }
        place
    }

    /// That of its stream, or else of its thread. 0 if it is not known.
    pub fn device(&self, call: &Call) -> u32 {
        self.context(call).device.unwrap_or(0)
    }

    /// The id of its stream, and the device of that.
    fn stream_at(&self, place: Point) -> Option<(u32, u32)> {
        self.queues.get(place.stream).map(|queue| (queue.id, queue.context.device.unwrap_or(0)))
    }

    /// When the oldest unfinished work in a place's stream was enqueued, if the stream still has that id.
    fn oldest_pending_ns(&self, id: u32, place: Point) -> Option<u64> {
        let queue =
            self.queues.get(place.stream).filter(|queue| queue.id == id && !queue.meter.is_destroyed)?;
        Some(queue.entries.front()?.time_ns)
    }

    /// The tracer has seen the work at that place finish.
    pub fn finished(&mut self, place: Point) {
        self.finish(vec![place]);
    }

    /// Whether the work at that place has finished, or will have once all that the call can wait for has.
    pub fn is_behind(&self, call: &Call, place: Point) -> bool {
        !self.queues.is_pending(place) || self.queues.leads_to(self.awaited(call, call.end_ns()), place)
    }

    fn finish(&mut self, points: Vec<Point>) {
        self.queues.finish(
            points,
            |communicator, serial| self.nccl.finish(communicator, serial),
            |stream, time_ns| self.drained_at.insert(stream, time_ns),
        );
    }

    fn wait_in_stream(&mut self, point: Point, context: Context, awaited: Point) {
        self.graphs.join(point.stream, awaited.stream);
        if !self.graphs.is_capturing(point.stream) {
            self.queues.take_turn(point, context);
            self.queues.push(point, context, Item::After(awaited));
        }
    }

    fn enqueue_callback(&mut self, tag: u64, callback: Callback, call: &Call) {
        let reached = self.callbacks.enqueued(tag, callback, call.start_ns);
        self.finish(reached);
    }

    fn enqueue(&mut self, point: Point, context: Context, call: &Call) -> Option<Point> {
        let stream = point.stream;
        let other =
            |kind| Item::Work(Work { site: call.site.clone(), ..unsized_work(kind, None, call.stream) });
        let item = match call.op {
            Op::Launch | Op::CooperativeLaunch => Item::Work(launch(call)),
            Op::GraphLaunch => Item::Graph(self.graphs.get(call.a), call.site.clone()),
            Op::Copy | Op::Set => other(WorkKind::Copy),
            Op::EnqueueCallback => other(WorkKind::Callback),
            Op::StreamWaitValue if call.a != 0 => other(WorkKind::ValueWait),
            _ => return None,
        };
        if self.graphs.is_capturing(stream) {
            self.graphs.add_launch(stream, call);
            if is_nccl(call) {
                self.nccl_launch(point, call);
            }
            return None;
        }
        self.queues.take_turn(point, context);
        if let Some(kernel) = call.kernel.as_ref().filter(|kernel| self.is_new(kernel)) {
            self.launched.insert(kernel.as_ptr() as usize, kernel.clone());
            if self.looked_up == Some(call.tid) && !stream.is_legacy && !self.queues.is_pending(point) {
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
        self.queues.push_work(point, context, item, Kernels::of(call));
        self.enqueued_ns = point.time_ns;
        if let Some(graph) = replayed {
            self.replay(point, &graph, call);
            for tag in &graph.callbacks {
                self.enqueue_callback(
                    *tag,
                    Callback { point, is_alone: false, tid: call.tid, handle: call.stream },
                    call,
                );
            }
        } else if call.op == Op::EnqueueCallback {
            self.enqueue_callback(
                call.a,
                Callback { point, is_alone: true, tid: call.tid, handle: call.stream },
                call,
            );
        } else if is_nccl(call) || call.op == Op::Copy {
            self.nccl_launch(point, call);
        }
        Some(point)
    }

    fn is_new(&self, kernel: &Name) -> bool {
        self.launched.get(&(kernel.as_ptr() as usize)).is_none()
    }

    fn context(&self, call: &Call) -> Context {
        self.handles.of(call).1
    }

    /// A handle of 0 stands for the caller's context.
    fn context_or(&self, handle: u64, call: &Call) -> Context {
        if handle == 0 { self.context(call) } else { self.handles.context(handle) }
    }

    fn stream(&self, call: &Call) -> Stream {
        self.handles.of(call).0
    }

    fn event(&self, handle: u64) -> Vec<Point> {
        match self.events.get(&handle) {
            Some(Event::Stream(point)) => vec![*point],
            Some(Event::Context(context, time_ns)) => self.queues.whole_context(*context, *time_ns),
            None => Vec::new(),
        }
    }

    fn awaited(&self, call: &Call, time_ns: u64) -> Vec<Point> {
        let (stream, context) = self.handles.of(call);
        let own = Point { stream, time_ns };
        match call.op {
            Op::WaitEvent | Op::PollEvent => self.event(call.a),
            Op::WaitContext => self.queues.whole_context(self.context_or(call.a, call), time_ns),
            _ if call.stream == 0 => self.queues.whole_context(context, time_ns),
            Op::Copy | Op::CopyToHost => [vec![own], self.queues.turns(own, context)].concat(),
            _ => vec![own],
        }
    }

    fn pending(&self, points: Vec<Point>, sight: Sight, now_ns: u64) -> PendingWork {
        let (pending, serials) = self.queues.pending(points, sight);
        let is_before = |communicator, serial| serials.get(&communicator).is_some_and(|last| serial <= *last);
        PendingWork { collectives: self.nccl.awaited(now_ns, is_before), ..pending }
    }

    fn pending_in_context(&self, call: &Call, sight: Sight) -> PendingWork {
        self.pending(self.queues.whole_context(self.context(call), call.end_ns()), sight, call.end_ns())
    }

    /// The counters have been read since this call reported a fault, so they show what was running.
    pub fn read_at_fault(&mut self, call: &Call) {
        let seen = self.pending_in_context(call, Sight::Fault(call.end_ns()));
        let by_calls =
            self.pending_at_fault.take().unwrap_or_else(|| self.pending_in_context(call, Sight::CallsOnly));
        let is_shown = seen.work.iter().any(|work| work.running_ms.is_some()) && !self.queues.hides_running();
        let counters = match seen.counters {
            Some(_) if self.has_left_fault => Some(Counting::Gone),
            Some(Counting::Read | Counting::Ambiguous) if is_shown => {
                let context = self.queues.whole_context(self.context(call), call.end_ns());
                let just_ended = self.queues.just_ended(context, call.end_ns());
                return self.pending_at_fault = Some(PendingWork { just_ended, ..seen });
            }
            Some(Counting::Read) => Some(Counting::Ambiguous),
            other => other,
        };
        self.pending_at_fault = Some(PendingWork { counters, ..by_calls });
    }

    /// How far the work has come that an open call waits for, if it is such work that holds the call up.
    pub fn motion(&self, call: &Call, now_ns: u64) -> Option<Motion> {
        let may_wait = !matches!(call.op, Op::Callback | Op::BindMulticast | Op::Setup | Op::RetainContext);
        self.queues.motion(self.holding_up(call, now_ns), now_ns).filter(|_| may_wait)
    }

    /// A GPU has started some work. Gives whether that was enqueued by this time, and so is not another thread's.
    pub fn work_started(&mut self, enqueued_by_ns: u64, now_ns: u64) -> bool {
        let is_awaited = self.enqueued_ns <= enqueued_by_ns;
        if is_awaited {
            self.queues.started_ns = now_ns;
        }
        is_awaited
    }

    /// What a call waits for, and the running kernels that are in the way of that.
    fn holding_up(&self, call: &Call, now_ns: u64) -> Vec<Point> {
        // A run of polls goes on while new work comes.
        let awaited = self.awaited(call, if call.op.is_poll() { call.end_ns() } else { call.start_ns });
        let context = self.queues.whole_context(self.context(call), now_ns);
        [self.queues.in_the_way(awaited.clone(), context, now_ns), awaited].concat()
    }

    /// What is running ahead of the collectives that have not begun.
    pub fn before_collective(&self, now_ns: u64) -> Option<PendingWork> {
        self.unfinished_since_ns()?;
        let (mut pending, _) =
            self.queues.pending(self.queues.before_collectives(now_ns), Sight::Hang(now_ns));
        pending.work.retain(|work| work.running_ms.is_some());
        (!pending.work.is_empty()).then_some(pending)
    }

    /// When what a poll asks about was last finished or replaced. Failures before then were about other work.
    pub fn poll_renewed_ns(&self, poll: &Call) -> u64 {
        let drained_ns = |stream| self.drained_at.get(&stream).copied().unwrap_or(0);
        match (poll.op, self.events.get(&poll.a)) {
            (Op::PollEvent, Some(Event::Stream(point))) => point.time_ns.max(drained_ns(point.stream)),
            (Op::PollEvent, Some(Event::Context(_, time_ns))) => *time_ns,
            (Op::PollEvent, None) => 0,
            _ => drained_ns(self.stream(poll)),
        }
    }

    /// A thread can wait for its stream without a call, by sleeping until its callback has run, as JAX does. These
    /// stand for such waits, if the threads sleep.
    pub fn waits_for_callbacks(&self) -> impl Iterator<Item = Call> + use<> {
        self.callbacks.latest().map(|Callback { point, tid, handle, .. }| Call {
            op: Op::WaitStream,
            function: "native code".into(),
            start_ns: point.time_ns,
            tid,
            stream: handle,
            ..Call::default()
        })
    }

    /// Describes a call that has not returned, or a run of failing polls.
    pub fn wait(&self, call: &Call, lasted_ms: u64, now_ns: u64) -> Wait {
        let kind = match call.op {
            Op::WaitContext | Op::WaitStream | Op::WaitEvent | Op::PollStream | Op::PollEvent => {
                WaitKind::Gpu
            }
            Op::Copy | Op::CopyToHost => WaitKind::Gpu,
            Op::Alloc | Op::Free => WaitKind::Memory,
            Op::ModuleLoad | Op::ModuleUnload | Op::Lookup => WaitKind::Module,
            Op::Callback => WaitKind::Callback,
            Op::BindMulticast => WaitKind::Binding,
            Op::DestroyStream => WaitKind::Other,
            Op::Setup | Op::RetainContext => WaitKind::Starting,
            // An open launch has no name only while the driver is still being asked for it.
            op if op.is_kernel_launch() && call.kernel.as_ref().is_none_or(|kernel| self.is_new(kernel)) => {
                WaitKind::FirstLaunch
            }
            _ if call.stream != 0 => WaitKind::Enqueue,
            _ => WaitKind::Other,
        };
        let mut points = if kind == WaitKind::Binding { Vec::new() } else { self.holding_up(call, now_ns) };
        let mut blocked_on = self.pending(points.clone(), Sight::Hang(now_ns), now_ns);
        // The legacy stream waits for other streams, and so does the driver when it loads or frees.
        let waits_for_others =
            self.stream(call).is_legacy || !matches!(kind, WaitKind::Gpu | WaitKind::Binding);
        if kind == WaitKind::FirstLaunch || (blocked_on.length == 0 && waits_for_others) {
            points = self.queues.whole_context(self.context(call), call.start_ns);
            blocked_on = self.pending(points.clone(), Sight::Hang(now_ns), now_ns);
        }
        if kind == WaitKind::Gpu && blocked_on.length == 0 && lasted_ms >= RETURNS_WITHIN_MS {
            let by_calls = self.pending(points.clone(), Sight::CallsOnly, now_ns);
            blocked_on =
                PendingWork { counters: (by_calls.length > 0).then_some(Counting::Disproved), ..by_calls };
        }
        let polls = if call.op.is_poll() { call.b } else { 0 };
        Wait {
            tid: call.tid,
            call: call.function.clone(),
            kind,
            lasted_ms,
            kernel: call.kernel.clone(),
            polls,
            deferred_load: self.deferred_load(call, &blocked_on, now_ns).filter(|_| kind == WaitKind::Gpu),
            awaits: (kind != WaitKind::Callback).then(|| self.queues.numbered(points)),
            blocked_on,
            site: call.site.clone(),
        }
    }

    /// The lazy launch, if it is unfinished, and the wait is for it or for the work that it is behind.
    fn deferred_load(&self, call: &Call, awaited: &PendingWork, now_ns: u64) -> Option<DeferredLoad> {
        let (point, kernel) = self.lazy_launch.clone().filter(|(point, _)| self.queues.is_pending(*point))?;
        let (blocked_on, _) = self.queues.pending(
            self.queues.whole_context(self.context(call), point.time_ns.saturating_sub(1)),
            Sight::Hang(now_ns),
        );
        let is_part = |work: &Work| {
            work.kernel.as_ref() == Some(&kernel)
                || blocked_on.work.iter().any(|other| other.kernel == work.kernel)
        };
        // The legacy stream holds up other streams whether or not anything is loaded.
        let is_independent =
            blocked_on.work.iter().all(|work| work.stream_kind() != Some(StreamKind::Legacy));
        (blocked_on.length > 0 && is_independent && awaited.work.iter().any(is_part))
            .then_some(DeferredLoad { kernel, blocked_on })
    }

    pub fn failure(&self, call: &Call) -> Failure {
        let after = match &self.pending_at_fault {
            _ if call.status().fault().is_none() => PendingWork::default(),
            Some(pending) => pending.clone(),
            None => self.pending_in_context(call, Sight::CallsOnly),
        };
        Failure {
            tid: call.tid,
            call: call.function.clone(),
            result: call.result,
            unix_ms: call.end_ns() / 1_000_000,
            after,
            site: call.site.clone(),
            ..Failure::default()
        }
    }

    /// In every stream.
    pub fn unfinished(&self, now_ns: u64) -> Vec<Work> {
        self.queues.pending(self.queues.everything(), Sight::Hang(now_ns)).0.work
    }

    /// Those with unfinished work.
    pub fn streams(&self, now_ns: u64) -> Vec<snapshot::Stream> {
        self.queues.streams(self.callbacks.queued(), now_ns)
    }

    pub fn last_launch(&self) -> Option<&Work> {
        self.last_launch.as_ref()
    }
}

/// Whether it launches one of NCCL's kernels; or may, for all that is known.
fn is_nccl(call: &Call) -> bool {
    call.op.is_kernel_launch() && (call.kernel.is_none() || call.launches_collective())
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
