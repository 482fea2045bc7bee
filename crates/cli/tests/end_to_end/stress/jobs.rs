//! Jobs that are hard on the black box end well, and are still recorded.

use std::process::Command;

use super::{ended_with, library, program, scaled, total};
use crate::job::{Job, assert_has, command, run};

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
