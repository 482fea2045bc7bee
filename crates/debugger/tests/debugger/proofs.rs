use std::sync::atomic::AtomicBool;

use gpuwhy_debugger::{SafeToAttach, read_warps};
use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::{Cupti, Process, RunState, Thread};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Job, LONG, StandIn, signal, unprofiled, wait_until};

fn refusal(change: impl FnOnce(&mut Process)) -> String {
    let mut process = unprofiled(std::process::id());
    assert!(SafeToAttach::prove(&process).is_ok());
    change(&mut process);
    let gap = SafeToAttach::prove(&process).unwrap_err();
    format!("{}; {}", gap.why, gap.fix.unwrap_or_default())
}

#[test]
fn cupti_must_be_known_never_to_have_started() {
    let cupti = |cupti| refusal(|process| process.activity.as_mut().unwrap().cupti = cupti);
    for text in [cupti(Cupti::Started), cupti(Cupti::Unknown), refusal(|process| process.activity = None)] {
        assert!(text.contains("CUPTI") && text.contains("--kill-after"), "{text}");
    }
}

#[test]
fn a_process_that_does_not_run_freely_is_refused() {
    for (state, word) in
        [(RunState::Stopped, "stopped"), (RunState::Traced, "debugger"), (RunState::Ended, "ended")]
    {
        assert!(refusal(|process| process.host.state = state).contains(word));
    }
    let traced = Thread { state: RunState::Traced, ..Thread::default() };
    assert!(refusal(|process| process.host.threads.push(traced)).contains("debugger"));
}

#[test]
fn a_thread_that_has_ended_is_no_obstacle() {
    let mut process = unprofiled(std::process::id());
    process.host.threads.push(Thread { state: RunState::Ended, ..Thread::default() });
    assert!(SafeToAttach::prove(&process).is_ok());
}

#[test]
fn a_fault_or_a_blocked_launch_is_refused() {
    let with = |activity| refusal(|process| process.activity = serde_json::from_value(activity).unwrap());
    let fault = json!({"tid": 1, "call": "cuCtxSynchronize", "result": 700, "unix_ms": 0, "after": {}});
    assert!(with(json!({"cupti": "never-started", "fault": fault})).contains("--dump-on-fault"));
    let wait = json!({"tid": 1, "call": "cuLaunchKernel", "kind": "enqueue", "lasted_ms": 9000, "polls": 0, "behind": {}});
    assert!(with(json!({"cupti": "never-started", "waits": [wait]})).contains("queue"));
}

#[test]
fn what_has_changed_since_the_proof_is_noticed() {
    let (mut job, stand_in) = (Job::start(), StandIn::new(&[]));
    let [first, second] = [(); 2].map(|()| SafeToAttach::prove(&unprofiled(job.pid())).unwrap());
    let why = |proof| {
        read_warps(&stand_in.debugger(), proof, LONG, &AtomicBool::new(false), &mut |_| None).unwrap_err().why
    };
    signal(job.pid(), Signal::STOP);
    wait_until("the job stops", || pulse(job.pid()).unwrap().state == RunState::Stopped);
    assert!(why(first).contains("stopped"));
    job.child.kill().unwrap();
    job.child.wait().unwrap();
    assert!(why(second).contains("ended"));
    assert_eq!(stand_in.log(), "");
}

#[test]
fn a_client_of_mps_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("control"), "").unwrap();
    let mut job = Job::spawn(Job::command().env("CUDA_MPS_PIPE_DIRECTORY", folder.path()));
    job.signals();
    assert!(job.read_warps(&StandIn::new(&[]).debugger()).unwrap_err().why.contains("MPS"));
    assert!(gpuwhy_debugger::dump::trigger(job.pid(), LONG).unwrap_err().why.contains("MPS"));
}
