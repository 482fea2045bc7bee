//! Debuggers that fail or are missing, processes that have ended, and wrong input.

use super::*;
use crate::job::assert_has;

#[test]
fn a_debugger_that_fails_or_hangs_keeps_what_it_gave() {
    let with = |fault: &str| json!({"groups": at_barrier(4)["groups"], "fault": fault});
    let party = Party::with_waves(&[with("exit"), with("crash")]);
    let said = ends_with(3, &mut party.attach(""));
    assert_has(
        said,
        &[
            "Processes analyzed: 2 / 2",
            "8 wf(s)",
            "2 wf(s)",
            "some GPU waves of rank 1, because rocgdb ended unexpectedly",
        ],
    );
    let party = Party::with_waves(&[with("hang")]);
    let said = text(&party.attach("").env("ROCSHMEM_GDB_TIMEOUT", "2").output().unwrap().stdout);
    assert_has(said, &["Processes analyzed: 0 / 1", "TIMEOUT: rocgdb did not finish within 2 s"]);
    assert!(party.report(0).starts_with("TIMEOUT: "));
}

#[test]
fn a_second_attach_that_fails_is_not_taken_for_progress() {
    let blind = json!({"groups": [], "warning": "warning: amd-dbgapi: unable to enable GPU debugging"});
    for (mut again, gap) in [(json!({"fault": "dispatches"}), None), (blind, Some("did not reach the GPU"))] {
        let folder = tempfile::tempdir().unwrap();
        again["file"] = json!(folder.path().join("attached"));
        let party = Party::with_waves(&[json!({"groups": at_barrier(2)["groups"], "again": again})]);
        let verdict = verdict(&mut party.attach(""));
        assert_blames(&verdict, "gpu-wait", &[]);
        assert_has(&verdict["gaps"], gap.as_slice());
    }
}

#[test]
fn a_process_that_has_ended_is_a_skip_and_a_failure() {
    let party = Party::with_waves(&[json!({})]);
    let attach = |pids: &str| {
        ends_with(1, party.gpuwhy(&format!("attach --directory seen --pid {pids}")).env("ROCGDB", stand_in()))
    };
    assert_has(
        attach(&format!("{} 2147483647", party.ranks[0].pid())),
        &["analyzed: 1 / 2", "SKIP: PID 2147483647 exited before attach"],
    );
    assert!(party.path("seen/peunknown_pid_2147483647.txt").exists());
    assert_has(attach("2147483647"), &["SKIP", "no process left"]);
}

#[test]
fn wrong_input_names_its_cause() {
    let party = Party::with_waves(&[json!({})]);
    assert_has(
        ends_with(1, &mut party.gpuwhy("attach no-such-job-anywhere")),
        &["no process is called \"no-such-job-anywhere\""],
    );
    assert_has(ends_with(1, party.attach("").env("ROCGDB", "/absent")), &["ROCGDB is \"/absent\""]);
    assert_has(ends_with(2, party.attach("").env("ROCSHMEM_GDB_TIMEOUT", "soon")), &["expected a duration"]);
    assert_has(
        ends_with(1, &mut party.gpuwhy(&format!("attach {} --directory /proc/none", party.name))),
        &["cannot write to /proc/none"],
    );
    assert_has(ends_with(1, &mut party.attach("--via srun")), &["--jobid"]);
    for words in ["attach", "attach a --pid 1", "attach --pid 1 --via srun", "attach a --dump --no-gpu"] {
        ends_with(2, &mut party.gpuwhy(words));
    }
}

#[test]
fn an_amd_job_needs_rocgdb_and_run_points_to_attach() {
    let mut party = Party::of("/bin/cat");
    let Some(mut job) = with_device("/dev/kfd", &party.program()) else { return };
    party.add(&mut job);
    let attach = |options| {
        let mut attach = party.attach(options);
        attach.env_remove("ROCGDB").env("PATH", "/absent");
        attach
    };
    if !Path::new("/opt/rocm/bin/rocgdb").exists() {
        assert_has(ends_with(1, &mut attach("")), &["rocgdb is not on PATH; set ROCGDB"]);
    }
    assert_has(
        attach("--no-gpu").output().map(|output| text(&output.stdout)).unwrap(),
        &["--no-gpu was given"],
    );
    let mut run = with_device("/dev/kfd", GPUWHY).unwrap();
    let said = ends_with(
        0,
        run.env_remove("LD_LIBRARY_PATH").current_dir(&party.folder).args(["run", "--", "true"]),
    );
    assert_has(said, &["cannot see the GPU's progress", "gpuwhy attach"]);
}
