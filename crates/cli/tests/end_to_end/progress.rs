//! The driver's progress counters name the kernel that hangs or faults, and are believed only while they are true.

use std::process::Command;

use serde_json::Value;

use crate::job::{GPUWHY, Job, assert_has, command, run};
use crate::testkit::{program, source};

fn under(counters: &str, arguments: &[&str]) -> Command {
    let mut command = run("", &[&[program("progress").as_str()], arguments].concat());
    command.env("STANDIN_COUNTERS", counters);
    command
}

fn place(mark: &str) -> String {
    let source = std::fs::read_to_string(source("programs/progress.c")).unwrap();
    format!(
        "progress.c:{}",
        1 + source.lines().position(|line| line.contains(&format!("mark: {mark} "))).unwrap()
    )
}

fn stall(command: &mut Command) -> (Value, Job) {
    let mut job = Job::start(command);
    let verdict = job.event("stall");
    assert!(job.end().success());
    (verdict, job)
}

fn assert_names_top_k(verdict: &Value) {
    let facts = [&verdict["kernel"], &verdict["at"], &verdict["confidence"]];
    assert_eq!(facts, ["top_k", &place("top_k"), "certain"], "{verdict:#}");
}

#[test]
fn the_kernel_that_hangs_is_named_with_its_line_wherever_the_counters_lie() {
    for (counters, arguments) in
        [("true", &["hang"][..]), ("moved", &["hang"]), ("true", &["hang", "legacy"])]
    {
        let (verdict, job) = stall(&mut under(counters, arguments));
        assert_names_top_k(&verdict);
        assert_has(&verdict["summary"], &["has been running for"]);
        assert_eq!(verdict["may_be_only_long"], true);
        assert_has(job.read("stderr"), &["waiting for the GPU for"]);
        assert_eq!(job.explain("").status.code(), Some(0), "it has finished, so it was only long");
    }
}

#[test]
fn a_thread_that_sleeps_until_its_callback_waits_for_the_kernel_before_that() {
    let (verdict, _) = stall(&mut under("true", &["called-back"]));
    assert_names_top_k(&verdict);
}

#[test]
fn a_thread_that_reads_requests_does_not_wait_for_its_callback() {
    let mut job = Job::start(&mut under("true", &["serving"]));
    job.status("idle");
    assert_eq!(job.events(), []);
}

#[test]
fn a_million_launches_without_a_wait_do_not_lose_the_count() {
    let (verdict, job) = stall(&mut under("true", &["late"]));
    // A watcher that was kept off its processor has missed the last launches too.
    if verdict["kernel"].is_null() {
        assert!(job.explain_json("--json")["totals"]["dropped"].as_u64() > Some(0), "{verdict:#}");
        assert_has(&verdict["summary"], &["One of"]);
    } else {
        assert_names_top_k(&verdict);
    }
}

#[test]
fn counters_that_lie_or_go_away_name_no_kernel() {
    let cases = [
        ("frozen", "contradicted"),
        ("ahead", "contradicted"),
        ("miscounting", "fit several"),
        ("vanishing", "progress counters"),
    ];
    for (counters, why) in cases {
        let (verdict, _) = stall(&mut under(counters, &["hang"]));
        assert!(verdict["kernel"].is_null() && verdict["confidence"] != "certain", "{counters}: {verdict:#}");
        assert_has(&verdict["summary"], &["One of"]);
        assert_has(&verdict["launches"], &["top_k"]);
        assert_has(&verdict["gaps"], &[why]);
    }
}

#[test]
fn a_fault_is_read_before_its_process_exits_and_the_line_that_reported_it_is_innocent() {
    let (mut job, status) = Job::complete(under("true", &["fault"]).env("STANDIN_FAULT", "710"));
    let verdict = job.event("fault");
    assert_eq!(status.code(), Some(7));
    assert_names_top_k(&verdict);
    assert_has(&verdict["summary"], &["`t >= 0 && t < n_classes`"]);
    assert_has(&verdict, &["loss.cu:45", "A label is outside", &place("wait"), "That line is innocent"]);
    assert_eq!(job.explain_json("--snapshot")["processes"][0]["activity"]["fault"]["xid"], 43);
}

/// 716 is a misaligned address, which a real GPU has raised after its kernel had ended and another had begun.
#[test]
fn a_fault_that_can_come_late_makes_no_kernel_certain() {
    let fault =
        |how, error| Job::complete(under("true", &[how]).env("STANDIN_FAULT", error)).0.event("fault");
    assert_names_top_k(&fault("two-streams", "700"));
    let alone = fault("fault", "716");
    assert_eq!([&alone["kernel"], &alone["confidence"]], ["top_k", "likely"], "{alone:#}");
    let beside = fault("two-streams", "716");
    // The other stream's kernel is innocent if it was seen to end well before the fault.
    assert!(beside["confidence"] != "certain", "{beside:#}");
    assert_has(&beside["launches"], &["top_k"]);
}

/// On an H200, a client's illegal address gave its neighbour the same error and Xid. Its assertion did not.
#[test]
fn under_mps_only_an_assertion_is_known_to_be_the_processs_own() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("control"), "").unwrap();
    let fault = |counters: Option<&str>, error| {
        // The job's own script joins MPS, so gpuwhy's variables do not tell.
        let joins = format!("CUDA_MPS_PIPE_DIRECTORY={}", folder.path().display());
        let mut command = run("", &["env", &joins, &program("progress"), "fault"]);
        command.envs(counters.map(|mode| ("STANDIN_COUNTERS", mode))).env("STANDIN_FAULT", error);
        let (job, _) = Job::complete(&mut command);
        job.explain_json("--json")
    };
    for counters in [Some("true"), None] {
        let verdict = fault(counters, "700");
        assert_eq!([&verdict["kind"], &verdict["confidence"]], ["gpu-fault", "guess"]);
        assert_eq!([&verdict["kernel"], &verdict["at"], &verdict["culprits"][0]], [&Value::Null; 3]);
        assert_has(&verdict["summary"], &["A kernel used an illegal address", "another client of its MPS"]);
        assert_has(&verdict["launches"], &["top_k"]);
    }
    let own = fault(Some("true"), "710");
    assert_names_top_k(&own);
    assert!(!own.to_string().contains("--dump-on-fault"), "MPS allows no dump");
}

#[test]
fn a_stall_before_or_after_a_fault_does_not_hide_it() {
    for (how, stall) in [("slow-fault", "gpu-wait"), ("slow-return", "gpu-fault")] {
        let mut job = Job::start(&mut under("true", &[how]));
        assert_eq!(job.event("stall")["kind"], stall);
        assert_eq!(job.end().code(), Some(7));
        let status: Value = serde_json::from_str(&job.read("out/status.json")).unwrap();
        assert_eq!([&job.explain_json("--json")["kind"], &status["kind"]], ["gpu-fault"; 2], "{how}");
    }
}

#[test]
fn a_fault_that_no_recorded_call_returns_is_found_by_its_xid() {
    for how in ["unreported", "unnoticed"] {
        let mut job = Job::start(under("true", &[how]).env("STANDIN_FAULT", "710"));
        let verdict = job.event("fault");
        assert_names_top_k(&verdict);
        assert_has(&verdict["summary"], &["failed an assertion"]);
        job.end();
        assert_eq!(job.explain_json("--json")["kind"], "gpu-fault", "{how}");
    }
}

#[test]
fn a_fault_in_a_graph_has_all_of_its_kernels_and_no_other() {
    let verdict = Job::complete(&mut under("true", &["graph"])).0.event("fault");
    assert_has(&verdict["summary"], &["One of 100 kernels in a graph"]);
    assert_has(&verdict, &[&format!("replayed at {} and captured at {}", place("replay"), place("capture"))]);
    assert_eq!((verdict["launches"].as_array().unwrap().len(), &verdict["kernel"]), (100, &Value::Null));
}

#[test]
fn a_long_queue_that_moves_is_no_stall() {
    for how in ["moving", "replays"] {
        let mut command = run("--stall 2s", &[&program("progress"), how]);
        let (job, status) = Job::complete(command.env("STANDIN_COUNTERS", "true"));
        assert!(status.success() && job.events().is_empty(), "{how}: {}", job.read("stderr"));
    }
}

#[test]
fn a_profilers_own_work_does_not_hide_a_stuck_graph() {
    let mut command = crate::tracer::traced("", &[&program("progress"), "stuck-graph"]);
    let (verdict, _) = stall(command.env("STANDIN_COUNTERS", "restless"));
    assert_has(&verdict["summary"], &["layer_0"]);
}

#[test]
fn check_tries_the_counters() {
    for (counters, works) in [("true", true), ("frozen", false)] {
        let mut check = command(GPUWHY);
        let output = check.args(["check", "--json"]).env("STANDIN_COUNTERS", counters).output().unwrap();
        let checks: Value = serde_json::from_slice(&output.stdout).unwrap();
        let row = checks["checks"].as_array().unwrap().iter().find(|row| row["name"] == "kernels").unwrap();
        assert_eq!(row["ok"], works, "{row}");
    }
}
