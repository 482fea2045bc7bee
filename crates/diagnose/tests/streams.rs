//! SYNTHETIC processes whose threads wait for one another through streams and host callbacks.

use gpuwhy_diagnose::graph::solver::Outlook;
use gpuwhy_diagnose::graph::{Graph, Node};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::job::Job;
use gpuwhy_recording::snapshot::*;
use serde_json::{Value, from_value, json};

const MAIN: u32 = 100;
const CALLBACK: u32 = 101;

fn wait(tid: u32, kind: &str, awaits: Value) -> Value {
    json!({"tid": tid, "call": "call", "kind": kind, "lasted_ms": 9000, "polls": 0, "behind": {}, "awaits": awaits})
}

fn thread(tid: u32, lock: Option<(LockKind, Option<u32>)>) -> Thread {
    let lock = lock.map(|(kind, owner)| LockWait { kind, address: 8, owner });
    Thread { tid, lock, ..Thread::default() }
}

/// That of the main thread, which must be the same once the streams are reduced.
fn outlook(threads: Vec<Thread>, activity: Value) -> Outlook {
    let host = HostProcess { pid: MAIN, threads, ..HostProcess::default() };
    let process =
        Process { silent_ms: 9000, host, activity: from_value(activity).unwrap(), ..Process::default() };
    let mut snapshot = Snapshot { stall_ms: 1000, processes: vec![process], ..Snapshot::default() };
    let of = |snapshot: &Snapshot| {
        Graph::new(&Job::new(snapshot, &Hints::built_in()), None).outlook(Node::Thread((0, MAIN)))
    };
    let whole = of(&snapshot);
    snapshot.processes[0].activity.as_mut().unwrap().reduce_streams();
    assert_eq!(of(&snapshot), whole);
    whole
}

/// The callback is number 2 of stream 1, and wants a mutex that the waiting main thread holds.
fn behind_callback(awaits: Value) -> Outlook {
    let after = |sequence, stream, awaited| json!({"sequence": sequence, "awaits": {"stream": stream, "sequence": awaited}});
    let streams = json!([
        {"id": 1, "enqueued": 3, "callback": 2},
        {"id": 2, "enqueued": 6, "waits": [after(1, 1, 1), after(5, 1, 3)]},
        {"id": 3, "enqueued": 1, "waits": [after(1, 2, 6)]},
        {"id": 4, "enqueued": 1},
    ]);
    let waits = [wait(MAIN, "gpu", awaits), wait(CALLBACK, "callback", Value::Null)];
    let threads = vec![thread(MAIN, None), thread(CALLBACK, Some((LockKind::Mutex, Some(MAIN))))];
    outlook(threads, json!({"waits": waits, "streams": streams}))
}

#[test]
fn a_callback_holds_up_only_the_waits_that_are_behind_it() {
    let at =
        |(stream, sequence): (u32, u64)| behind_callback(json!([{"stream": stream, "sequence": sequence}]));
    assert_eq!([(1, 2), (2, 5), (3, 1)].map(at), [Outlook::Never; 3]);
    assert_eq!([(1, 1), (2, 4), (4, 1)].map(at), [Outlook::Overdue; 3]);
}

#[test]
fn a_callback_holds_up_a_wait_whose_streams_are_not_known() {
    assert_eq!(behind_callback(Value::Null), Outlook::Never);
}

#[test]
fn a_callback_that_is_still_queued_can_end_a_wait_on_the_host() {
    let with = |callback: Option<u64>| {
        let threads = vec![thread(MAIN, Some((LockKind::Python, None)))];
        outlook(threads, json!({"streams": [{"id": 1, "enqueued": 2, "callback": callback}]}))
    };
    assert_eq!((with(None), with(Some(2))), (Outlook::Never, Outlook::Overdue));
}
