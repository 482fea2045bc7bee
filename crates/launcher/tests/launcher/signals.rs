//! Each signal reaches the job once, however it was sent.

use std::os::unix::process::ExitStatusExt;

use libc::*;

use crate::support::{kill, *};

const SIGNALS: [i32; 12] =
    [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGSEGV, SIGPIPE, SIGTERM, SIGCHLD, SIGCONT, SIGTSTP, SIGWINCH, 40];

fn listening() -> (Running, i32) {
    let mut running = Running::start(launched(&[TESTBED, "listen"]));
    let job = running.job();
    running.expect_signals(&[]);
    (running, job)
}

#[test]
fn to_the_launcher_alone_and_to_the_group() {
    let (mut running, _) = listening();
    for signal in SIGNALS {
        for target in [-running.pid, running.pid] {
            kill(target, signal);
            running.expect_signals(&[signal]);
        }
    }
}

#[test]
fn to_every_process_one_by_one() {
    let (mut running, _) = listening();
    for signal in [SIGTERM, SIGUSR1, 40] {
        children(running.pid).into_iter().chain([running.pid]).for_each(|pid| kill(pid, signal));
        running.expect_signals(&[signal]);
    }
}

#[test]
fn real_time_signals_keep_their_count_and_value() {
    let (mut running, _) = listening();
    for _ in 0..20 {
        kill(running.pid, 40);
        kill(-running.pid, 40);
    }
    running.expect_signals(&[40; 40]);
    // SAFETY: the value is only copied.
    unsafe { sigqueue(running.pid, 41, sigval { sival_ptr: std::ptr::without_provenance_mut(1234) }) };
    assert_eq!(running.stdout.line(), "signal 41 with 1234");
}

#[test]
fn a_signal_to_the_children_does_not_hide_a_later_one() {
    let (mut running, _) = listening();
    children(running.pid).into_iter().for_each(|pid| kill(pid, SIGUSR1));
    running.expect_signals(&[SIGUSR1]);
    // Each marker takes the launcher at least 50 ms, and it forgets after 250.
    (0..8).for_each(|_| running.expect_signals(&[]));
    kill(running.pid, SIGUSR1);
    running.expect_signals(&[SIGUSR1]);
}

#[test]
fn a_job_that_left_the_group_gets_the_groups_signals() {
    let mut running = Running::start(launched(&["setsid", TESTBED, "listen"]));
    let job = running.job();
    assert_eq!(status_field(job, "NSpgid"), job.to_string());
    kill(-running.pid, SIGTERM);
    running.expect_signals(&[SIGTERM]);
}

#[test]
fn signals_arrive_without_the_witness() {
    let (mut running, _) = listening();
    kill(running.witness(), SIGKILL);
    kill(running.pid, SIGTERM);
    running.expect_signals(&[SIGTERM]);
}

#[test]
fn suspending_and_resuming_every_process_repeats_nothing() {
    let (mut running, job) = listening();
    let witness = running.witness();
    kill(-running.pid, SIGSTOP);
    eventually(|| [running.pid, job, witness].into_iter().all(is_stopped));
    kill(-running.pid, SIGUSR1);
    kill(-running.pid, SIGCONT);
    running.expect_signals(&[SIGUSR1, SIGCONT]);
}

#[test]
fn a_signal_to_the_jobs_parent_reaches_ours() {
    let job = "kill -USR1 $PPID; read line";
    let script = format!("trap 'echo parent' USR1; {TESTBED} run sh -c '{job}' <&0 & wait; wait $!; echo $?");
    let mut running = Running::start(alone(&["bash", "-c", &script]));
    assert_eq!(running.stdout.line(), "parent");
    running.stdin().write("\n");
    assert_eq!(running.stdout.line(), "0");
}

#[test]
fn a_job_that_signals_its_group_spares_our_parent() {
    let job = "trap \"\" USR1; for n in $(seq 200); do kill -USR1 0; done; echo $PPID; read line";
    let script = format!("set -m; {TESTBED} run sh -c '{job}'; echo survived");
    let mut running = Running::start(alone(&["bash", "-c", &script]));
    let launcher = running.job();
    kill(launcher, 40);
    assert_eq!(running.stdout.line(), "survived");
}

#[test]
fn a_signal_to_the_parent_is_not_lost_with_the_job_that_sent_it() {
    let job = "echo $PPID; echo $$; read line; kill -USR1 $PPID";
    let script = format!("trap 'echo parent' USR1; {TESTBED} run sh -c '{job}'; echo ended");
    let mut running = Running::start(alone(&["bash", "-c", &script]));
    let (launcher, job) = (running.job(), running.job());
    // So it learns of the signal and of the end at once.
    kill(launcher, SIGSTOP);
    eventually(|| is_stopped(launcher));
    running.stdin().write("\n");
    eventually(|| is_dead(job));
    kill(launcher, SIGCONT);
    assert_eq!(running.stdout.rest(), "parent\nended\n");
}

/// As `trap 'kill 0' TERM` does. The witness is kept from running, so that it gets the two signals as one.
#[test]
fn a_job_that_repeats_the_groups_signal_spares_our_parent() {
    let job = "trap \"\" USR1; echo $PPID; read line; kill -USR1 0; echo sent; read line";
    let script = format!("set -m; {TESTBED} run sh -c '{job}'; echo survived");
    let mut running = Running::start(alone(&["bash", "-c", &script]));
    let (launcher, mut stdin) = (running.job(), running.stdin());
    let witness = witness_of(launcher);
    // SAFETY: these requests take no pointer.
    let request = |request| assert_eq!(unsafe { ptrace(request, witness, 0usize, 0usize) }, 0);
    request(PTRACE_SEIZE);
    request(PTRACE_INTERRUPT);
    // SAFETY: it writes only the status.
    assert_eq!(unsafe { waitpid(witness, &mut 0, __WALL) }, witness);

    kill(-launcher, SIGUSR1);
    eventually(|| status_field(launcher, "ShdPnd") == "0000000000000000");
    stdin.write("\n");
    assert_eq!(running.stdout.line(), "sent");
    request(PTRACE_DETACH);
    kill(launcher, 40);
    assert_eq!(running.stdout.line(), "survived");
}

#[test]
fn the_launcher_stops_and_continues_with_the_job() {
    let script = "trap 'echo awake' USR1; echo $$; while sleep 0.02; do :; done";
    let mut running = Running::start(launched(&["sh", "-c", script]));
    let (launcher, job) = (running.pid, running.job());
    for (stop, stopped, continued) in
        [(SIGSTOP, job, job), (SIGSTOP, job, launcher), (SIGTSTP, launcher, -launcher)]
    {
        kill(stopped, stop);
        eventually(|| is_stopped(launcher) && is_stopped(job));
        kill(continued, SIGCONT);
        eventually(|| !is_stopped(launcher) && !is_stopped(job));
        // Once this has been relayed, no SIGCONT is still on its way to undo the next stop.
        kill(launcher, SIGUSR1);
        assert_eq!(running.stdout.line(), "awake");
    }
    kill(job, SIGSTOP);
    eventually(|| is_stopped(launcher));
    kill(job, SIGKILL);
    assert_eq!(running.wait().signal(), Some(SIGKILL));
}
