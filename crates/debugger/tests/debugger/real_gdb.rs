//! Plain gdb really stops the job. It finds no GPU, so these attaches all end in a gap.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs, thread};

use gpuwhy_debugger::Debugger;
use gpuwhy_inspect::proc::{descendants, pulse};
use gpuwhy_recording::snapshot::{Gap, RunState};
use rustix::process::{Pid, Signal, getsid};

use crate::support::{Job, LONG, StandIn, read_warps_of, signal, wait_until};

fn while_held(job: &Job, stand_in: &StandIn, debugger: Debugger, act: impl FnOnce()) -> Gap {
    thread::scope(|scope| {
        let warps = scope.spawn(|| job.read_warps(&debugger));
        stand_in.wait_until_held();
        act();
        warps.join().unwrap().unwrap_err()
    })
}

#[test]
fn signals_sent_during_an_attach_arrive_once() {
    let (mut job, stand_in) = (Job::start(), StandIn::new(&["gdb hold"]));
    let gap = while_held(&job, &stand_in, stand_in.debugger(), || {
        assert_eq!(pulse(job.pid()).unwrap().state, RunState::Traced);
        let debugger = Pid::from_raw(job.tracer() as i32);
        assert_eq!(getsid(debugger).ok(), debugger, "it leads a session of its own");
        signal(job.pid(), Signal::INT);
        signal(job.pid(), Signal::TERM);
        stand_in.go();
    });
    assert_eq!(gap.why, "cuda-gdb found no GPU in the process");
    assert_eq!(job.signals(), ["SIGINT", "SIGTERM"]);
}

#[test]
fn the_job_runs_on_if_the_debugger_is_killed() {
    let (mut job, stand_in) = (Job::start(), StandIn::new(&["gdb hold", "gdb"]));
    let gap = while_held(&job, &stand_in, stand_in.debugger(), || signal(job.tracer(), Signal::KILL));
    assert!(gap.why.starts_with("cuda-gdb ended unexpectedly"), "{gap:?}");
    assert_eq!((job.signals(), stand_in.log()), (vec![], "launched launched".to_owned()));
}

#[test]
fn a_debugger_that_idles_with_the_job_stopped_is_killed() {
    let (mut job, stand_in) = (Job::start(), StandIn::new(&["gdb hold", "gdb"]));
    let gap = job.read_warps(&stand_in.debugger().with_patience(Duration::from_secs(2))).unwrap_err();
    assert_eq!(gap.why, "cuda-gdb stopped answering, and was killed");
    assert_eq!((job.signals(), stand_in.log()), (vec![], "launched launched".to_owned()));
}

#[test]
fn a_deadlocked_attach_first_loses_its_agent() {
    let (mut job, stand_in) = (Job::spawn(Job::command().arg("agent")), StandIn::new(&["gdb hold"]));
    job.signals();
    let name = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
    wait_until("the agent starts", || descendants(job.pid()).iter().map(name).eq(["NvDebugAgent\n"]));
    while_held(&job, &stand_in, stand_in.debugger().with_patience(Duration::from_secs(3)), || {
        wait_until("the agent ends", || descendants(job.pid()).is_empty());
        stand_in.go();
    });
    assert_eq!((job.signals(), stand_in.log()), (vec![], "launched".to_owned()));
}

#[test]
fn the_debugger_detaches_if_its_caller_is_killed() {
    if let (Ok(pid), Some(debugger)) = (env::var("CALLER_JOB"), env::var_os("CALLER_DEBUGGER")) {
        let warps =
            read_warps_of(pid.parse().unwrap(), &Debugger::at(debugger), LONG, &AtomicBool::new(false));
        panic!("the caller was not killed: {warps:?}");
    }
    let (mut job, stand_in) = (Job::start(), StandIn::new(&["gdb hold"]));
    let mut caller = Command::new(env::current_exe().unwrap());
    caller.arg("the_debugger_detaches_if_its_caller_is_killed").stdout(Stdio::null());
    caller.env("CALLER_JOB", job.pid().to_string()).env("CALLER_DEBUGGER", stand_in.debugger().path());
    let mut caller = caller.spawn().unwrap();
    stand_in.wait_until_held();
    caller.kill().unwrap();
    caller.wait().unwrap();
    assert_ne!(job.tracer(), 0);
    stand_in.go();
    wait_until("the debugger detaches", || job.tracer() == 0);
    assert_eq!(job.signals(), [""; 0]);
}

#[test]
fn a_second_debugger_is_refused() {
    let (job, stand_in, second) = (Job::start(), StandIn::new(&["gdb hold"]), StandIn::new(&[]));
    while_held(&job, &stand_in, stand_in.debugger(), || {
        let refusal = job.read_warps(&second.debugger());
        stand_in.go();
        assert!(refusal.unwrap_err().why.contains("another debugger"));
    });
    assert_eq!(second.log(), "");
}

/// Release 13.2 kills the job if it gets input during the attach, and never lets go unless it is woken.
#[test]
fn cuda_gdb_lets_go_of_a_job_without_a_gpu() {
    let installed =
        env::var_os("GPUWHY_TEST_TOOLS").map(|tools| Path::new(&tools).join("cuda-gdb/bin/cuda-gdb"));
    let installed = installed.filter(|path| path.exists()).map(Debugger::at);
    let Some(debugger) = gpuwhy_debugger::find().ok().or(installed) else {
        // The test harness would swallow `eprintln!`.
        return io::stderr()
            .write_all(b"SKIPPED: cuda-gdb was not found; run scripts/setup-cuda-gdb\n")
            .unwrap();
    };
    let mut job = Job::start();
    let gap = job.read_warps(&debugger.with_patience(LONG)).unwrap_err();
    assert!(gap.why.contains("GPU"), "{gap:?}");
    assert_eq!(job.signals(), [""; 0]);
}
