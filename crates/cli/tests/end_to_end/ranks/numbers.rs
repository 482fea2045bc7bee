//! Ranks that no variable tells plainly. `testkit/programs/launchers.py` has the jobs.

use super::*;
use crate::job::assert_has;

fn program() -> String {
    // It builds the stand-in NCCL.
    testkit::rank();
    testkit::source("programs/launchers.py").to_str().unwrap().into()
}

fn python(words: &str) -> Command {
    run("--stall 2s", &with_steps("python3", &format!("{} {words}", program())))
}

/// The verdict must have the rank and the pid of the process that went wrong.
#[track_caller]
fn expect(mut command: Command, kind: &str, rank: u32, parts: &[&str]) {
    let mut job = Job::start(&mut command);
    let pid = job.wait_for("the culprit", |job| Some(job.read("culprit")).filter(|pid| !pid.is_empty()));
    if kind == "rank-exited" {
        // It ends once it has been seen with its peers.
        job.wait_for("a first verdict", |job| job.events().pop());
        std::fs::write(job.path("exit"), "").unwrap();
    }
    let named = format!("pid {pid}");
    let is_it = |verdict: &Value| {
        let said = verdict.to_string();
        (verdict["kind"] == kind && verdict["culprits"] == json!([rank]) && verdict["busy"] == false)
            && parts.iter().chain([&&*named]).all(|part| said.contains(part))
    };
    job.wait_for("the right verdict", |job| job.events().into_iter().find(|(_, verdict)| is_it(verdict)));
    release(&mut job);
}

#[test]
fn a_first_rank_that_sets_its_variables_late_is_a_rank_like_those_it_starts() {
    expect(python("lightning 3 block nccl 1 4"), "rank-absent", 3, &["The other 3 ranks wait"]);
    expect(python("lightning 0 block gloo 1 4"), "rank-absent", 0, &["block (launchers.py:"]);
    expect(python("lightning 1 exit gloo 1 4"), "rank-exited", 1, &["exited with status 3"]);
}

#[test]
fn a_rank_that_is_slow_to_start_raises_no_alarm() {
    let mut job = Job::start(&mut python("lightning 1 slow gloo 1 2"));
    job.wait_for("a long wait for it", |job| {
        let snapshot: Value = serde_json::from_slice(&job.explain("--snapshot").stdout).ok()?;
        let has_waited = |it: &Value| !it["joining"].is_null() && it["host"]["age_ms"].as_u64() > Some(4000);
        snapshot["processes"].as_array()?.iter().any(has_waited).then_some(())
    });
    release(&mut job);
    assert_eq!(job.events(), []);
}

#[test]
fn local_ranks_count_on_from_node_to_node() {
    for (how, kind) in [("block", "rank-absent"), ("late", "rank-absent"), ("exit", "rank-exited")] {
        let mut nodes = command("sh");
        nodes.args(["-c", r#"exec 3<&0; NODE_RANK=1 "$@" <&3 & NODE_RANK=0 "$@"; wait"#, "sh"]);
        let words = format!("{} lightning 3 {how} nccl 2 2", program());
        expect(inside(nodes, "", &with_steps("python3", &words)), kind, 3, &[]);
    }
}

#[test]
fn workers_without_variables_have_the_ranks_of_their_process_group() {
    expect(python("spawned 1 block 4 4"), "rank-absent", 1, &["block (launchers.py:", "The other 3 ranks"]);
    expect(python("spawned 1 late 4 4"), "rank-absent", 1, &["init_process_group"]);
    expect(python("spawned 3 exit 4 4"), "rank-exited", 3, &["exited with status 3"]);
}

#[test]
fn a_process_group_is_read_in_every_layout_of_python() {
    for python in crate::sites::pythons(&["3.8", "3.10", "3.12", "3.14t", "3.15"]) {
        let mut job = Job::start(&mut run("", &[&python, &program(), "half_formed", "9", "block"]));
        let expected = [(0, 2, false), (1, 3, true)]
            .map(|(rank, size, is_forming)| json!({"rank": rank, "size": size, "is_forming": is_forming}));
        job.wait_for(&python, |job| {
            let snapshot: Value = serde_json::from_slice(&job.explain("--snapshot").stdout).ok()?;
            let processes = snapshot["processes"].as_array()?;
            let is_there = |group: &Value| processes.iter().any(|it| it["host"]["process_group"] == *group);
            expected.iter().all(is_there).then_some(())
        });
        release(&mut job);
    }
}

#[test]
fn workers_have_distinct_ranks_although_no_communicator_spans_them() {
    expect(python("grid 5 block"), "rank-absent", 5, &[]);
}

#[test]
fn workers_have_their_ranks_while_they_create_their_first_communicator() {
    let script = r#"for rank in 0 1 2 3; do STANDIN_RANK=$rank STANDIN_SIZE=4 "$@" & done; wait"#;
    let mut job =
        Job::start(&mut run("", &["sh", "-c", script, "sh", &testkit::rank(), "1:block", "comm=1"]));
    assert_blames(&verdict_with(&mut job, "is in block"), "rank-absent", &[1]);
    release(&mut job);
}

#[test]
fn a_dead_rank_is_not_forgotten_because_another_has_its_number() {
    expect(python("replicas 3 exit"), "rank-exited", 1, &["exited with status 3"]);
}

#[test]
fn a_rendezvous_says_which_ranks_it_lacks() {
    let mut job = Job::start(python("too_large 9 block").env("RANK", "0").env("WORLD_SIZE", "1"));
    let verdict = verdict_with(&mut job, "Ranks 1-2 have not joined a group of 3 ranks");
    assert_blames(&verdict, "rank-absent", &[1, 2]);
    release(&mut job);

    let mut job = Job::start(python("from_variables 9 block").env("RANK", "1").env("WORLD_SIZE", "2"));
    assert_has(verdict_with(&mut job, "a group of 2 ranks"), &["Rank 0 has not", "init_process_group"]);
    release(&mut job);
}
