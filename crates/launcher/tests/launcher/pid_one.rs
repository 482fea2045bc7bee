//! The launcher as a container's first process.

use std::io::Write;

use crate::support::*;

/// The running `unshare` and the launcher's pid outside, once the script has printed its parent.
fn in_namespace(script: &str) -> Option<(Running, i32)> {
    let works = |flags: &&str| {
        alone(&["unshare", flags, "--mount-proc", "true"]).output().is_ok_and(|o| o.status.success())
    };
    let Some(flags) = ["-pf", "-rpf"].into_iter().find(works) else {
        // Written directly, because the harness hides what a passing test prints.
        std::io::stderr().write_all(b"SKIPPED: unshare cannot make a PID namespace here\n").unwrap();
        return None;
    };
    let script = format!("echo $PPID; {script}");
    let mut running =
        Running::start(alone(&["unshare", flags, "--mount-proc", TESTBED, "run", "sh", "-c", &script]));
    assert_eq!(running.stdout.line(), "1");
    let launcher = children(running.pid)[0];
    Some((running, launcher))
}

#[test]
fn the_exit_code_is_the_jobs() {
    let Some((mut running, _)) = in_namespace("read line; exit 9") else { return };
    drop(running.stdin());
    assert_eq!(running.wait().code(), Some(9));
}

#[test]
fn a_fatal_signal_from_outside_becomes_an_exit_code() {
    let Some((mut running, launcher)) = in_namespace("exec cat") else { return };
    kill(launcher, libc::SIGTERM);
    assert_eq!(running.wait().code(), Some(128 + libc::SIGTERM));
}

#[test]
fn signals_arrive_once() {
    let Some((mut running, launcher)) = in_namespace(&format!("exec {TESTBED} listen")) else { return };
    running.job();
    for (target, signal) in [(-running.pid, libc::SIGWINCH), (launcher, libc::SIGTERM), (launcher, 40)] {
        kill(target, signal);
        assert_eq!(running.stdout.line(), format!("signal {signal}"));
    }
}

#[test]
fn orphans_are_reaped() {
    let script = "orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do :; done; echo reaped; read line";
    let Some((mut running, _)) = in_namespace(script) else { return };
    assert_eq!(running.stdout.line(), "reaped");
}

#[test]
fn a_stopped_job_can_be_continued() {
    let Some((mut running, launcher)) = in_namespace("kill -STOP $$; exit 4") else { return };
    eventually(|| children(launcher).into_iter().any(is_stopped));
    kill(launcher, libc::SIGCONT);
    assert_eq!(running.wait().code(), Some(4));
}
