//! What a wait is behind, given the calls before it.

use gpuwhy_recording::Call;
use gpuwhy_recording::snapshot::{Backlog, Wait, WaitKind};
use gpuwhy_ring::{LEGACY_STREAM, Op};
use gpuwhy_track::Tracker;

const A: u64 = 0xa0;
const B: u64 = 0xb0;
const EVENT: u64 = 0xe0;

#[derive(Default)]
struct Job {
    tracker: Tracker,
    now: u64,
}

impl Job {
    fn call(&mut self, op: Op, stream: u64, a: u64, kernel: Option<&str>) -> Call {
        self.now += 10;
        let function = if op == Op::Lookup { "cuLibraryGetKernel" } else { "cuCall" }.into();
        Call {
            start_ns: self.now,
            duration_ns: 1,
            tid: 1,
            op,
            function,
            result: 0,
            kernel: kernel.map(Into::into),
            stream,
            a,
            b: a,
            ..Call::default()
        }
    }

    fn does(&mut self, op: Op, stream: u64, a: u64) -> &mut Self {
        let call = self.call(op, stream, a, None);
        self.tracker.record(&call);
        self
    }

    fn launches(&mut self, kernel: &str, stream: u64) -> &mut Self {
        let call = self.call(Op::Launch, stream, 0, Some(kernel));
        self.tracker.record(&call);
        self
    }

    fn waits(&mut self, op: Op, stream: u64, a: u64) -> Wait {
        let call = self.call(op, stream, a, None);
        self.tracker.wait(&call, 0)
    }
}

fn names(backlog: &Backlog) -> Vec<&str> {
    backlog.work.iter().filter_map(|work| work.kernel.as_deref()).collect()
}

#[test]
fn a_wait_that_returns_clears_only_what_it_waited_for() {
    let mut job = Job::default();
    job.launches("a1", A).launches("b1", B).does(Op::WaitStream, A, 0).launches("a2", A);
    assert_eq!(names(&job.waits(Op::WaitStream, A, 0).behind), ["a2"]);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0).behind), ["b1", "a2"]);
    assert_eq!(job.does(Op::WaitContext, 0, 0).waits(Op::Free, 0, 0).behind.length, 0);
}

#[test]
fn events_carry_work_from_stream_to_stream() {
    let mut job = Job::default();
    job.launches("before", A).does(Op::EventRecord, A, EVENT).launches("after", A);
    job.does(Op::StreamWaitEvent, B, EVENT).launches("b", B);
    assert_eq!(names(&job.waits(Op::WaitEvent, 0, EVENT).behind), ["before"]);
    assert_eq!(names(&job.waits(Op::WaitStream, B, 0).behind), ["before", "b"]);
    assert_eq!(names(&job.does(Op::WaitStream, B, 0).waits(Op::WaitContext, 0, 0).behind), ["after"]);
}

#[test]
fn captured_kernels_run_only_when_their_graph_does() {
    let mut job = Job::default();
    job.does(Op::BeginCapture, A, 0).launches("first", A).does(Op::EventRecord, A, EVENT);
    job.does(Op::StreamWaitEvent, B, EVENT).launches("forked", B).does(Op::EndCapture, A, 7).does(
        Op::Instantiate,
        0,
        7,
    );
    assert_eq!(job.waits(Op::WaitContext, 0, 0).behind.length, 0);
    assert_eq!(
        names(&job.does(Op::GraphLaunch, B, 7).waits(Op::WaitStream, B, 0).behind),
        ["first", "forked"]
    );
}

#[test]
fn a_job_that_never_waits_keeps_a_bounded_backlog() {
    let mut job = Job::default();
    job.launches("long_ago", A);
    (0..10_000).for_each(|_| _ = job.launches("step", A));
    let wait = job.waits(Op::Copy, A, 0);
    assert_eq!((names(&wait.behind), wait.kind), (vec!["step"], WaitKind::Gpu));
}

#[test]
fn a_wait_clears_another_streams_work_however_long_ago_it_was_awaited() {
    let mut job = Job::default();
    job.launches("awaited", A).does(Op::EventRecord, A, EVENT).launches("later", A);
    job.does(Op::StreamWaitEvent, B, EVENT);
    (0..5000).for_each(|_| _ = job.launches("step", B));
    assert_eq!(names(&job.does(Op::WaitStream, B, 0).waits(Op::WaitContext, 0, 0).behind), ["later"]);
}

#[test]
fn only_a_lazy_first_launch_in_an_independent_stream_is_a_deferred_load() {
    let deferred = |between: fn(&mut Job) -> &mut Job, stream| {
        let mut job = Job::default();
        between(job.launches("consumer", A)).launches("producer", stream);
        let load = job.waits(Op::WaitStream, A, 0).deferred_load?;
        Some(format!("{} behind {:?}", load.kernel, names(&load.behind)))
    };
    fn lazily(job: &mut Job) -> &mut Job {
        job.does(Op::Lookup, 0, 0)
    }
    assert_eq!(deferred(lazily, B).unwrap(), r#"producer behind ["consumer"]"#);
    assert_eq!(deferred(|job| job, B), None, "it was loaded eagerly");
    assert_eq!(deferred(lazily, A), None);
    assert_eq!(deferred(lazily, LEGACY_STREAM), None);
    assert_eq!(
        deferred(|job| lazily(job.does(Op::EventRecord, A, EVENT).does(Op::StreamWaitEvent, B, EVENT)), B),
        None
    );
}
