//! What a wait is behind, given the calls before it.

use gpuwhy_recording::snapshot::{PendingWork, Wait, WaitKind};
use gpuwhy_recording::{Call, Op};
use gpuwhy_track::Tracker;

const LEGACY_STREAM: u64 = 1;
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

    fn does_with(&mut self, op: Op, stream: u64, a: u64, b: u64) -> &mut Self {
        let call = Call { b, ..self.call(op, stream, a, None) };
        self.tracker.record(&call);
        self
    }

    fn creates(&mut self, stream: u64, is_blocking: bool) -> &mut Self {
        self.does_with(Op::CreateStream, 0, u64::from(!is_blocking), stream)
    }

    fn callbacks(&self) -> Vec<(u64, Option<u64>)> {
        self.tracker.streams(0).iter().map(|stream| (stream.handle, stream.callback)).collect()
    }

    fn launches(&mut self, kernel: &str, stream: u64) -> &mut Self {
        let call = self.call(Op::Launch, stream, 0, Some(kernel));
        self.tracker.record(&call);
        self
    }

    fn waits(&mut self, op: Op, stream: u64, a: u64) -> Wait {
        let call = self.call(op, stream, a, None);
        self.tracker.wait(&call, 0, self.now)
    }
}

fn names(pending: &PendingWork) -> Vec<&str> {
    pending.work.iter().filter_map(|work| work.kernel.as_deref()).collect()
}

#[test]
fn a_wait_that_returns_clears_only_what_it_waited_for() {
    let mut job = Job::default();
    job.launches("a1", A).launches("b1", B).does(Op::WaitStream, A, 0).launches("a2", A);
    assert_eq!(names(&job.waits(Op::WaitStream, A, 0).blocked_on), ["a2"]);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0).blocked_on), ["b1", "a2"]);
    assert_eq!(job.does(Op::WaitContext, 0, 0).waits(Op::Free, 0, 0).blocked_on.length, 0);
}

#[test]
fn events_carry_work_from_stream_to_stream() {
    let mut job = Job::default();
    job.launches("before", A).does(Op::EventRecord, A, EVENT).launches("after", A);
    job.does(Op::StreamWaitEvent, B, EVENT).launches("b", B);
    assert_eq!(names(&job.waits(Op::WaitEvent, 0, EVENT).blocked_on), ["before"]);
    assert_eq!(names(&job.waits(Op::WaitStream, B, 0).blocked_on), ["before", "b"]);
    assert_eq!(names(&job.does(Op::WaitStream, B, 0).waits(Op::WaitContext, 0, 0).blocked_on), ["after"]);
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
    assert_eq!(job.waits(Op::WaitContext, 0, 0).blocked_on.length, 0);
    assert_eq!(
        names(&job.does(Op::GraphLaunch, B, 7).waits(Op::WaitStream, B, 0).blocked_on),
        ["first", "forked"]
    );
}

#[test]
fn a_job_that_never_waits_keeps_bounded_pending_work() {
    let mut job = Job::default();
    job.launches("long_ago", A);
    (0..10_000).for_each(|_| _ = job.launches("step", A));
    let wait = job.waits(Op::Copy, A, 0);
    assert_eq!((names(&wait.blocked_on), wait.kind), (vec!["step"], WaitKind::Gpu));
}

#[test]
fn a_wait_clears_another_streams_work_however_long_ago_it_was_awaited() {
    let mut job = Job::default();
    job.launches("awaited", A).does(Op::EventRecord, A, EVENT).launches("later", A);
    job.does(Op::StreamWaitEvent, B, EVENT);
    (0..5000).for_each(|_| _ = job.launches("step", B));
    assert_eq!(names(&job.does(Op::WaitStream, B, 0).waits(Op::WaitContext, 0, 0).blocked_on), ["later"]);
}

#[test]
fn only_a_lazy_first_launch_in_an_independent_stream_is_a_deferred_load() {
    let deferred = |between: fn(&mut Job) -> &mut Job, stream| {
        let mut job = Job::default();
        between(job.launches("consumer", A)).launches("producer", stream);
        let load = job.waits(Op::WaitStream, A, 0).deferred_load?;
        Some(format!("{} behind {:?}", load.kernel, names(&load.blocked_on)))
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

#[test]
fn a_handle_that_is_used_again_is_another_stream() {
    let mut job = Job::default();
    job.creates(A, false)
        .launches("old", A)
        .does(Op::DestroyStream, A, 0)
        .creates(A, false)
        .launches("new", A);
    let [old, new] = &job.tracker.streams(0)[..] else { panic!("there are two") };
    assert!(old.id != new.id && old.handle == new.handle);
    assert_eq!(names(&job.waits(Op::WaitStream, A, 0).blocked_on), ["new"]);
    assert_eq!(names(&job.does(Op::WaitStream, A, 0).waits(Op::WaitContext, 0, 0).blocked_on), ["old"]);
}

#[test]
fn only_blocking_streams_take_turns_with_the_legacy_stream() {
    let mut job = Job::default();
    job.creates(A, true)
        .creates(B, false)
        .launches("legacy1", LEGACY_STREAM)
        .launches("a1", A)
        .launches("b", B);
    assert_eq!(names(&job.waits(Op::WaitStream, A, 0).blocked_on), ["legacy1", "a1"]);
    assert_eq!(names(&job.waits(Op::WaitStream, B, 0).blocked_on), ["b"]);
    assert_eq!(names(&job.waits(Op::CopyToHost, LEGACY_STREAM, 0).blocked_on), ["legacy1", "a1"]);
    job.launches("legacy2", LEGACY_STREAM).launches("a2", A).does(Op::WaitStream, LEGACY_STREAM, 0);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0).blocked_on), ["b", "a2"]);
}

#[test]
fn a_stream_stays_on_its_device_whatever_its_thread_goes_on_to() {
    let mut job = Job::default();
    for (device, context, stream) in [(0, 0xc0, A), (1, 0xc1, B)] {
        job.does_with(Op::RetainContext, 0, device, context)
            .does(Op::SetContext, 0, context)
            .creates(stream, false);
    }
    job.launches("a", A).launches("b", B);
    assert_eq!(Vec::from_iter(job.tracker.streams(0).iter().map(|stream| stream.device)), [Some(0), Some(1)]);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0).blocked_on), ["b"]);
}

#[test]
fn a_green_context_is_part_of_the_primary_one_under_both_its_handles() {
    let mut job = Job::default();
    job.does_with(Op::RetainContext, 0, 0, 0xc0).does(Op::SetContext, 0, 0xc0).creates(A, false);
    job.does_with(Op::CreateSubcontext, 0, 0, 0x90).does_with(Op::AliasContext, 0, 0x90, 0xc9);
    job.does_with(Op::CreateStreamIn, 0, 0x90, B).launches("a", A).launches("green", B);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0xc0).blocked_on), ["a", "green"]);
    assert_eq!(names(&job.waits(Op::WaitContext, 0, 0xc9).blocked_on), ["green"]);
}

#[test]
fn a_long_stream_is_cut_but_keeps_its_numbers_and_its_furthest_wait() {
    let mut job = Job::default();
    for step in 0..1000 {
        job.launches("a", A).does(Op::EventRecord, A, EVENT).does(Op::StreamWaitEvent, B, EVENT);
        job.launches(["even", "odd"][step % 2], B);
    }
    let [a, b] = &job.tracker.streams(0)[..] else { panic!("there are two") };
    assert_eq!((a.work.len(), a.work[0].work.count, b.enqueued), (1, 1000, 2000));
    assert!(b.work.len() < 100 && b.waits.len() < 100);
    assert_eq!(b.waits.last().map(|wait| (wait.sequence, wait.awaits.sequence)), Some((1999, 1000)));
}

#[test]
fn a_callbacks_return_shows_how_far_its_stream_is() {
    let mut job = Job::default();
    job.launches("before", A).does(Op::EnqueueCallback, A, 5).launches("after", A).does(
        Op::EnqueueCallback,
        A,
        5,
    );
    assert_eq!(job.callbacks(), [(A, Some(2))]);
    assert_eq!(names(&job.does(Op::Callback, 0, 5).waits(Op::WaitStream, A, 0).blocked_on), ["after"]);
    assert_eq!(job.callbacks(), [(A, Some(4))]);
}

#[test]
fn like_callbacks_in_two_streams_are_over_only_when_both_have_returned() {
    let mut job = Job::default();
    job.does(Op::EnqueueCallback, A, 5).does(Op::EnqueueCallback, B, 5).does(Op::Callback, 0, 5);
    assert_eq!(job.callbacks(), [(A, Some(1)), (B, Some(1))]);
    assert_eq!(job.does(Op::Callback, 0, 5).callbacks(), []);
}

#[test]
fn a_callback_may_return_before_the_call_that_enqueues_it() {
    let mut job = Job::default();
    let enqueue = Call { duration_ns: 15, ..job.call(Op::EnqueueCallback, A, 5, None) };
    job.does(Op::Callback, 0, 5).tracker.record(&enqueue);
    assert_eq!(job.callbacks(), []);
    assert_eq!(job.does(Op::Callback, 0, 5).does(Op::EnqueueCallback, A, 5).callbacks(), [(A, Some(2))]);
}

#[test]
fn a_graphs_callback_is_queued_at_each_launch_and_does_not_finish_the_graph() {
    let mut job = Job::default();
    job.does(Op::BeginCapture, A, 0).does(Op::EnqueueCallback, A, 5).launches("last", A);
    job.does(Op::EndCapture, A, 7).does(Op::Instantiate, 0, 7);
    assert_eq!(job.does(Op::GraphLaunch, A, 7).callbacks(), [(A, Some(1))]);
    assert_eq!(job.does(Op::Callback, 0, 5).callbacks(), [(A, None)]);
}

#[test]
fn a_poll_that_has_failed_is_answered_by_whatever_shows_that_its_stream_has_drained() {
    let proofs: [fn(&mut Job) -> &mut Job; 3] = [
        |job| job.does(Op::Callback, 0, 7),
        |job| job.does(Op::WaitContext, 0, 0),
        |job| job.does(Op::WaitContext, 0, 0).does(Op::DestroyStream, A, 0),
    ];
    for proof in proofs {
        let mut job = Job::default();
        job.creates(A, false).creates(B, false).launches("long", A);
        job.does(Op::EventRecord, A, EVENT).does(Op::EnqueueCallback, A, 7);
        let polls = [job.call(Op::PollStream, A, 0, None), job.call(Op::PollEvent, 0, EVENT, None)];
        let renewed = |job: &Job| polls.each_ref().map(|poll| job.tracker.poll_renewed_ns(poll));
        let before = renewed(&job);
        job.launches("short", B).does(Op::WaitStream, B, 0);
        assert_eq!(renewed(&job), before, "another stream says nothing");
        let after = renewed(proof(&mut job));
        assert!(after[0] != before[0] && after[1] != before[1], "{before:?} {after:?}");
    }
}
