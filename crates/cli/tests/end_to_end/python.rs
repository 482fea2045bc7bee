//! Python jobs: their stacks, locks, ranks and quiet times.

use std::process::Command;

use serde_json::json;

use crate::job::{Job, assert_has, run, text};
use crate::testkit::source;

fn python(options: &str, name: &str) -> Command {
    run(options, &["python3", source("programs/job.py").to_str().unwrap(), name])
}

fn with_hint(function: &str, name: &str) -> Job {
    let (folder, peers) = (tempfile::tempdir().unwrap(), function == "meet");
    let hint = format!(
        "[[hint]]\nside = 'host'\nlibrary = 'ours'\nfunctions = ['{function}']\nwaits_for = 'our build'\npeers = {peers}\n"
    );
    std::fs::write(folder.path().join("hints.toml"), hint).unwrap();
    Job::start_in(folder, &mut python("--hints hints.toml", name))
}

#[test]
fn a_stuck_kernel_shows_the_python_line() {
    let mut job = Job::start(&mut python("", "kernel"));
    assert_eq!(job.event("stall")["host_groups"][0]["frames"][0]["function"], "step");
    assert!(job.end().success());
    assert_has(
        job.read("stderr"),
        &["Kernel exchange has not finished", "python3 job.py", "driver.cuCtxSynchronize()"],
    );
    assert_has(text(&job.explain("--all").stdout), &["libffi", "kernel  job.py:"]);
}

#[test]
fn a_name_from_the_job_cannot_steer_the_terminal() {
    let mut job = Job::start(&mut python("", "hostile_name"));
    job.event("stall");
    job.end();
    for shown in [job.read("stderr"), text(&job.explain("--all").stdout)] {
        assert!(shown.contains(r"evil\u{1b}[2J\nname") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn two_locks_in_opposite_order_are_found_without_any_gpu_use() {
    let verdict = Job::start(&mut python("", "lock_order")).event("stall");
    assert_eq!((&verdict["kind"], &verdict["confidence"]), (&json!("host-wait"), &json!("certain")));
    assert_has(verdict, &["2 threads", "deadlocked", "with inner:"]);
}

#[test]
fn a_worker_that_never_touched_the_gpu_is_blamed_for_its_inherited_lock() {
    let verdict = Job::start(&mut python("", "forked_lock")).event("stall");
    assert_eq!(verdict["kind"], "host-wait");
    assert_has(&verdict["summary"], &["load_batch", "inherited through fork"]);
}

#[test]
fn an_idle_server_raises_no_alarm() {
    let mut job = Job::start(&mut python("--kill-after 1s", "idle"));
    job.wait_for("its queue", |job| {
        job.status("idle").to_string().contains("a task from a queue").then_some(())
    });
    let explained = job.explain("");
    assert!(explained.status.success());
    assert_has(text(&explained.stdout), &["was still running", "has not used a GPU"]);
    assert!(job.end().success());
    assert_eq!((job.events(), job.read("stderr")), (vec![], String::new()));
}

#[test]
fn a_breakpoint_is_a_pause() {
    let mut job = Job::start(&mut python("--kill-after 1s", "at_breakpoint"));
    assert_has(job.status("paused"), &["debugger's prompt", "at_breakpoint"]);
    job.type_line("continue");
    assert!(job.end().success());
    assert_eq!(job.events(), []);
}

#[test]
fn a_working_child_makes_a_wait_busy_rather_than_deadlocked() {
    let mut job = with_hint("wait_for_build", "wait_for_build");
    let verdict = job.event("stall");
    assert_eq!(verdict["busy"], true);
    assert_has(verdict, &["our build", "its child sh has been running"]);
    assert!(job.end().success());
    assert!(job.explain("--hints hints.toml").status.success(), "a job that was only slow is no failure");
}

#[test]
fn garbage_collection_is_named() {
    assert_has(Job::start(&mut python("", "collecting")).status("idle"), &["collecting garbage"]);
}

#[test]
fn ranks_are_grouped_and_the_absent_one_comes_first() {
    let mut job = Job::start(&mut python("--stall 3s", "ranks"));
    let verdict = job.event("stall");
    assert_eq!(verdict["culprits"], json!([2]), "{verdict}");
    assert_eq!(verdict["host_groups"][0]["ranks"], json!([2]));
    assert_has(job.read("stderr"), &["Rank 2", "NCCL"]);
    assert_eq!(verdict["host_groups"][1]["ranks"], json!([0, 1, 3]));
    assert!(job.end().success());
}

#[test]
fn a_cycle_through_the_gil_is_a_deadlock() {
    let verdict = Job::start(&mut python("", "lock_and_gil")).event("stall");
    assert_has(verdict, &["deadlocked", "for the GIL, which the main thread holds", "Release the GIL"]);
}

#[test]
fn ranks_that_wait_on_the_host_blame_the_one_that_is_elsewhere() {
    let mut job = with_hint("meet", "absent_rank");
    let has_all = |verdict: &serde_json::Value| verdict.to_string().contains("The other 3 ranks wait");
    let verdict = job.wait_for("every rank to wait", |job| Some(job.status("rank-absent")).filter(has_all));
    assert_has(&verdict["summary"], &["Rank 2 (", "is in sit"]);
    assert_eq!(verdict["culprits"], json!([2]));
}

#[test]
fn ranks_that_wait_for_one_in_its_request_loop_are_idle() {
    let mut job = with_hint("meet", "serving_rank");
    let when_all_are_silent = |job: &mut Job| {
        let processes = job.explain_json("--snapshot")["processes"].as_array()?.clone();
        let is_silent = |process: &&serde_json::Value| {
            !process["activity"].is_null() && process["silent_ms"].as_u64() > Some(1000)
        };
        (processes.iter().filter(is_silent).count() == 4)
            .then(|| job.explain_json("--json --hints hints.toml"))
    };
    job.status("idle");
    assert_eq!(job.wait_for("every rank to be silent", when_all_are_silent)["kind"], "idle");
}

#[test]
fn the_black_box_is_recognised_and_left_out_of_stacks() {
    let mut job = Job::start(&mut python("", "kernel"));
    job.event("stall");
    let host = job.explain_json("--snapshot")["processes"][0]["host"].clone();
    assert_eq!(host["black_box_loaded"], true);
    let threads = host["threads"].to_string();
    assert!(threads.contains("libcuda") && !threads.contains("libgpuwhy"), "{threads}");
}
