//! However a debugger attach ends, the debugger detaches, or another one does it in its place.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use gpuwhy_debugger::Debugger;
use gpuwhy_recording::snapshot::GpuProgress;

use crate::support::{Job, LONG, StandIn, read_warps_of, wait_until};

#[test]
fn a_table_that_makes_no_sense_is_a_gap() {
    for table in ["devices", "kernels", "threads"] {
        let stand_in = StandIn::new(&[&format!("replay 1.txt info-{table} garble")]);
        let gap = Job::start().read_warps(&stand_in.debugger()).unwrap_err();
        assert!(table == "devices" || gap.why.contains(table), "{gap:?}");
        assert_eq!(stand_in.log(), "launched detached");
    }
}

#[test]
fn after_a_crash_another_debugger_resumes_the_gpu() {
    let stand_in = StandIn::new(&["replay 1.txt info-threads crash", "replay 1.txt"]);
    let gap = Job::start().read_warps(&stand_in.debugger()).unwrap_err();
    assert_eq!(gap.why, "cuda-gdb ended unexpectedly: Fatal signal: Segmentation fault");
    assert_eq!(stand_in.log(), "launched launched detached");
}

#[test]
fn the_first_attach_stands_if_the_second_fails() {
    let stand_in = StandIn::new(&["replay 1.txt", "replay 2.txt info-threads garble"]);
    let warps = Job::start().read_warps(&stand_in.debugger()).unwrap();
    assert_eq!((warps.kernels[0].blocks.len(), warps.kernels[0].progress), (2, GpuProgress::Unknown));
    assert_eq!(warps.gaps[0].what, "whether the GPU's warps move");
}

#[test]
fn a_cancelled_attach_returns_once_the_debugger_has_detached() {
    let (job, stand_in) = (Job::start(), StandIn::new(&["replay 1.txt info-threads hold"]));
    let cancel = AtomicBool::new(false);
    thread::scope(|scope| {
        let warps = scope.spawn(|| read_warps_of(job.pid(), &stand_in.debugger(), LONG, &cancel));
        stand_in.wait_until_held();
        cancel.store(true, Ordering::Relaxed);
        stand_in.go();
        assert_eq!(warps.join().unwrap().unwrap_err().why, "the debugger attach was called off");
    });
    assert_eq!(stand_in.log(), "launched detached");
}

#[test]
fn no_debugger_starts_after_the_deadline() {
    let (job, stand_in) = (Job::start(), StandIn::new(&[]));
    let gap =
        read_warps_of(job.pid(), &stand_in.debugger(), Duration::ZERO, &AtomicBool::new(false)).unwrap_err();
    assert!(gap.why.contains("did not finish within"), "{gap:?}");
    assert_eq!(stand_in.log(), "");
}

#[test]
fn a_late_debugger_that_lets_the_job_run_is_not_killed() {
    let (job, stand_in) = (Job::start(), StandIn::new(&["replay 1.txt attach hold"]));
    let (debugger, cancel) =
        (stand_in.debugger().with_patience(Duration::from_millis(100)), AtomicBool::new(false));
    thread::scope(|scope| {
        let warps = scope.spawn(|| read_warps_of(job.pid(), &debugger, LONG, &cancel));
        stand_in.wait_until_held();
        cancel.store(true, Ordering::Relaxed);
        assert!(warps.join().unwrap().unwrap_err().why.contains("will detach"));
    });
    stand_in.go();
    wait_until("it detaches", || stand_in.log() == "launched detached");
}

#[test]
fn a_debugger_that_outwaits_the_job_is_ended() {
    let (mut job, stand_in) = (Job::start(), StandIn::new(&["replay 1.txt attach hold"]));
    let pid = job.pid();
    thread::scope(|scope| {
        let warps = scope.spawn(|| read_warps_of(pid, &stand_in.debugger(), LONG, &AtomicBool::new(false)));
        stand_in.wait_until_held();
        job.child.kill().unwrap();
        assert_eq!(warps.join().unwrap().unwrap_err().why, "the process ended during the debugger attach");
    });
    assert_eq!(stand_in.log(), "launched");
}

#[test]
fn a_debugger_that_cannot_start_is_named() {
    let gap = Job::start().read_warps(&Debugger::at("/absent/cuda-gdb")).unwrap_err();
    assert!(gap.why.starts_with("/absent/cuda-gdb cannot be started"), "{gap:?}");
}

#[test]
fn a_debugger_that_dies_before_it_attaches_is_not_tried_again() {
    let stand_in = StandIn::new(&["replay 1.txt /exe crash"]);
    let gap = Job::start().read_warps(&stand_in.debugger()).unwrap_err();
    assert_eq!(gap.why, "cuda-gdb ended unexpectedly: Fatal signal: Segmentation fault");
    assert_eq!(stand_in.log(), "launched");
}
