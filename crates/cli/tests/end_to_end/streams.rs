//! Streams reach the snapshot whole, and a wait is followed through events, contexts, graphs and callbacks.

use gpuwhy_recording::Op;
use gpuwhy_recording::snapshot::{Activity, Snapshot, StreamPoint, StreamWait, WaitKind, WorkKind};
use serde_json::Value;

use crate::job::{Job, assert_has, run};
use crate::testkit::program;

fn stall(how: &str) -> (Value, Activity, Job) {
    let mut job = Job::start(&mut run("", &[&program("streams"), how]));
    let verdict = job.event("stall");
    assert!(job.end().success());
    let snapshot: Snapshot = serde_json::from_slice(&job.explain("--snapshot").stdout).unwrap();
    (verdict, snapshot.processes.into_iter().find_map(|process| process.activity).unwrap(), job)
}

fn blocked_on(activity: &Activity) -> Vec<&str> {
    activity.waits[0].blocked_on.work.iter().filter_map(|work| work.kernel.as_deref()).collect()
}

#[test]
fn a_contexts_event_stands_for_what_its_green_contexts_had_then() {
    let (verdict, activity, _) = stall("context-event");
    assert_has(verdict, &["Kernel await_reply has not finished", "cuEventSynchronize"]);
    assert_eq!(blocked_on(&activity), ["await_reply"]);
}

#[test]
fn a_green_context_waits_for_an_event() {
    assert_eq!(blocked_on(&stall("green-wait").1), ["await_reply", "later"]);
}

#[test]
fn a_snapshot_has_each_stream_with_its_device_work_and_waits() {
    let (_, activity, job) = stall("context-wait");
    assert_eq!(blocked_on(&activity), ["await_reply", "later"]);
    let [stuck, held] = &activity.streams[..] else { panic!("{:?}", activity.streams) };
    let facts = [stuck, held].map(|it| (it.device, it.blocking, it.finished, it.enqueued));
    assert_eq!(facts, [(Some(1), Some(false), 0, 1), (Some(1), Some(false), 0, 4)]);
    assert_eq!(
        held.waits,
        [StreamWait { sequence: 1, awaits: StreamPoint { stream: stuck.id, sequence: 1 } }]
    );
    let [run] = &held.work[..] else { panic!("{held:?}") };
    assert_eq!((run.first, run.work.count, run.work.kernel.as_deref()), (2, 3, Some("later")));
    assert!(run.work.site.as_ref().unwrap().place().unwrap().starts_with("job.h:"));
    assert_eq!(activity.waits[0].awaits, Some(vec![StreamPoint { stream: held.id, sequence: 4 }]));
    let creations = job.calls().iter().filter(|call| call["function"] == "cuStreamCreate").count();
    assert_eq!(creations, 2);
}

#[test]
fn an_updated_graph_has_its_new_kernels() {
    assert_eq!(blocked_on(&stall("update").1), ["await_reply"]);
}

#[test]
fn a_batch_is_work_only_if_it_waits_for_a_value() {
    let (verdict, activity, _) = stall("batch");
    assert_eq!(verdict["kind"], "gpu-wait");
    assert_has(&verdict, &["wait for a value in memory has not finished", "should have written the value"]);
    let work: Vec<_> = activity.waits[0].blocked_on.work.iter().map(|work| (work.kind, work.count)).collect();
    assert_eq!(work, [(WorkKind::ValueWait, 1)]);
}

#[test]
fn binding_to_a_multicast_object_waits_for_peers_and_blames_no_kernel() {
    let (verdict, activity, _) = stall("multicast");
    assert_eq!((&verdict["kind"], activity.waits[0].kind), (&"host-wait".into(), WaitKind::Binding));
    assert_has(&verdict, &["cuMulticastBindMem", "streams.c:", "every GPU has been added"]);
    assert_eq!(activity.waits[0].blocked_on.length, 0);
}

#[test]
fn a_callback_is_in_its_stream_until_it_returns() {
    let (verdict, activity, job) = stall("callback");
    assert_has(verdict, &["host callback", "read_input"]);
    assert_eq!(Vec::from_iter(activity.streams.iter().map(|stream| stream.callback)), [Some(1)]);
    let calls = job.tracks().remove(0).1;
    let tags = calls.iter().filter(|call| matches!(call.op, Op::EnqueueCallback | Op::Callback));
    assert_eq!(Vec::from_iter(tags.map(|call| call.a)), [0; 4], "a callback's argument is not stored");
}

#[test]
fn errors_from_outside_the_gpu_are_faults() {
    let cases = [
        ("810", ["The MPS server has cut", "CUDA_ERROR_MPS_CLIENT_TERMINATED"]),
        ("911", ["A device outside the GPU", "CUDA_ERROR_EXTERNAL_DEVICE"]),
    ];
    for (code, parts) in cases {
        let (mut job, _) = Job::complete(run("", &[&program("fault")]).env("STANDIN_FAULT", code));
        let verdict = job.event("fault");
        assert_eq!(verdict["kind"], "gpu-fault");
        assert_has(verdict, &parts);
    }
}
