//! Jobs that are hard on the black box end well, and are still recorded.

use std::process::Command;

use super::{ended_with, library, program, scaled, total};
use crate::job::{Job, assert_has, command, run, unshare};
use crate::testkit::program_with;

#[track_caller]
fn unharmed(words: &[&str]) -> Job {
    let complete = |command: &mut Command| {
        let (job, status) = Job::complete(command);
        assert!(
            status.success() && job.read("stdout") == "done\n",
            "{command:?}: {status} {}",
            job.read("stderr")
        );
        job
    };
    complete(command(words[0]).args(&words[1..]));
    complete(&mut run("", words))
}

#[test]
fn a_storm_of_forks() {
    let job = unharmed(&[&program("forks"), &scaled(100).to_string()]);
    assert_eq!((total(&job, "kernel_launches"), job.read("stderr")), (scaled(400), "".into()));
}

#[test]
fn a_fork_during_a_lookup_leaves_the_loader_unlocked() {
    unharmed(&[&program("fork_in_lookup")]);
}

#[test]
fn threads_come_and_go_by_the_thousand() {
    let job = unharmed(&[&program("churn"), &scaled(10).to_string()]);
    // Two launches in each thread; two lookups, two more launches and the wait.
    assert_eq!(total(&job, "calls"), 2 * 300 * scaled(10) + 5);
    assert!(job.calls().iter().any(|call| call["kernel"] == "survivor"));
    assert!(job.tracks()[0].0.waits.is_empty());
}

#[test]
fn the_driver_is_unloaded_and_comes_back_elsewhere() {
    let job = unharmed(&[&program("reload"), &library()]);
    assert_eq!(total(&job, "kernel_launches"), 600);
    assert_has(&job.explain_json("--json")["gaps"], &["some driver calls or callbacks"]);
}

#[test]
fn signal_handlers_launch_at_any_moment() {
    assert!(ended_with(&unharmed(&[&program("handlers"), &scaled(5000).to_string()]), "survivor"));
}

#[test]
fn the_first_call_fits_a_stack_of_4_kib() {
    assert!(ended_with(&unharmed(&[&program("small_stack")]), "cramped"));
}

#[test]
fn nothing_is_read_beyond_a_fibers_stack() {
    let job = unharmed(&[&program_with("stress/fiber", "stress/fiber", &["-O2"])]);
    let launches = job.calls().into_iter().filter(|call| call["kernel"] == "on_a_fiber");
    let sites: Vec<_> = launches.map(|call| call["site"].to_string()).collect();
    // Back on its own stack, each thread is unwound to its beginning again.
    assert_has(&sites[1], &["run_fiber", "main"]);
    assert_has(&sites[3], &["run_fiber", "libc.so"]);
}

#[test]
fn a_fork_and_a_lookup_wait_for_each_other_however_slow_they_are() {
    let program = program_with("stress/slow_fork", "stress/slow_fork", &["-rdynamic"]);
    for words in [&[&*program][..], &[&program, "fork-first"]] {
        let (job, status) = Job::complete(&mut run("", words));
        assert!(status.success(), "{words:?}: {}", job.read("stderr"));
    }
}

#[test]
fn the_jobs_own_ptracer_stands() {
    unharmed(&[&program("own_ptracer")]);
}

#[test]
fn in_another_pid_namespace_no_stranger_with_the_watchers_number_is_let_in() {
    let Some(wrapper) = unshare("-pf") else { return };
    unharmed(&[&wrapper[..], &[&program("own_ptracer"), "/bin/echo", "done"]].concat());
}
