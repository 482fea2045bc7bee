//! Finding a job's ranks, and comparing them.

use super::*;
use crate::job::{assert_has, run};

#[test]
fn the_rank_that_is_not_waiting_is_named_and_uncommon_patterns_come_first() {
    let mut extra = at_barrier(2);
    extra["groups"].as_array_mut().unwrap().push(group(&["sum () at ring.cpp:7", KERNEL], 5..6, &[0]));
    let party = Party::with_waves(&[at_barrier(2), at_barrier(2), json!({}), extra, at_barrier(2)]);
    let verdict = verdict(&mut party.attach(""));
    assert_blames(&verdict, "rank-absent", &[2]);
    let groups = verdict["gpu_groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| json!([group["ranks"], group["spread"], group["warps"]]));
    assert_eq!(
        groups.collect::<Vec<_>>(),
        [json!([[3], "unique", 1]), json!([[0, 1, 3, 4], "uncommon", 16])]
    );
    assert_eq!(verdict["processes"][2]["pid"], party.ranks[2].pid());
    let said = ends_with(3, &mut party.gpuwhy("explain seen"));
    assert_has(
        said,
        &[
            "Rank 2 (",
            "is not waiting, while ranks 0-1,3-4 wait in rocshmem::rocshmem_barrier_all_wg",
            "its main thread is in ",
        ],
    );

    // The reports alone, as the scripts leave them, give the same.
    let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
    fs::remove_file(party.path(&format!("seen/snapshot-{node}.json"))).unwrap();
    let saved = super::verdict(&mut party.gpuwhy("explain seen"));
    assert_blames(&saved, "rank-absent", &[2]);
    assert_eq!(saved["gpu_groups"], verdict["gpu_groups"]);
}

#[test]
fn a_rank_whose_wave_count_is_off_is_named() {
    let verdict = verdict(&mut Party::with_waves(&[at_barrier(8), at_barrier(3), at_barrier(8)]).attach(""));
    assert_blames(&verdict, "gpu-wait", &[1]);
    assert_has(&verdict["summary"], &["has 6 waves, where ranks 0,2 have 16"]);
    assert_blames(
        &super::verdict(&mut Party::with_waves(&[at_barrier(8), at_barrier(3)]).attach("")),
        "gpu-wait",
        &[],
    );
}

#[test]
fn a_rank_in_another_call_is_named() {
    let other = json!({"groups": [group(&[BARRIER[0], "rocshmem_long_wait_until (val=1) at gpu.cpp:5", KERNEL], 0..1, &[0, 1])]});
    assert_blames(
        &verdict(&mut Party::with_waves(&[other, at_barrier(1), at_barrier(1)]).attach("")),
        "collective-mismatch",
        &[0],
    );
}

#[test]
fn a_job_that_moves_between_the_two_attaches_is_healthy() {
    let mut moving = at_barrier(2);
    moving["moves"] = true.into();
    let party = Party::with_waves(&[moving, json!({})]);
    assert_has(ends_with(0, &mut party.attach("")), &["making progress"]);
}

#[test]
fn debuggers_run_side_by_side() {
    let party = Party::with_waves(&vec![json!({}); 8]);
    // None of them starts until all have been started.
    let body = format!(
        ": >started.$$; until [ $(ls started.* | wc -l) -ge 8 ]; do sleep 0.1; done; exec {} \"$@\"",
        stand_in().display()
    );
    let said = ends_with(0, party.attach("--timeout 60").env("ROCGDB", party.script("together", &body)));
    assert_has(said, &["Processes analyzed: 8 / 8"]);
}

#[test]
fn a_rank_that_has_ended_is_told_from_one_on_another_node() {
    for (here, kind, culprits) in [("3", "rank-exited", &[1][..]), ("2", "gpu-wait", &[])] {
        let mut party = Party::of("/bin/cat");
        for rank in ["0", "2"] {
            party.add(
                party
                    .command()
                    .envs([("PMI_RANK", rank), ("PMI_SIZE", "3"), ("MPI_LOCALNRANKS", here)])
                    .env("WAVES", at_barrier(1).to_string()),
            );
        }
        let verdict = verdict(&mut party.attach(""));
        assert_blames(&verdict, kind, culprits);
        assert_eq!(verdict["gaps"].to_string().contains("--via"), culprits.is_empty());
    }
}

#[test]
fn a_python_scripts_name_finds_its_ranks_and_not_their_launcher_or_workers() {
    let party = Party::of("/bin/cat");
    let script = party.path(&format!("{}.py", party.name));
    let source = "import os, subprocess, sys
def await_input():
    print('ready', flush=True)
    sys.stdin.read()
if 'RANK' in os.environ:
    os.fork()
    await_input()
else:
    ranks = [subprocess.Popen([sys.executable, __file__], env=os.environ | {'RANK': rank}) for rank in '45']
    [rank.wait() for rank in ranks]
";
    fs::write(&script, source).unwrap();
    let mut job = Job::start(command("python3").arg(&script));
    job.wait_for("four processes", |job| (job.read("stdout").matches("ready").count() == 4).then_some(()));
    for target in [format!("{}.py", party.name), format!("--pid {}", job.pid())] {
        let verdict = verdict(&mut party.gpuwhy(&format!("attach --no-gpu {target}")));
        let ranks: Vec<_> =
            verdict["processes"].as_array().unwrap().iter().map(|process| &process["rank"]).collect();
        assert_eq!(ranks, [4, 5]);
        assert_eq!(verdict["host_groups"][0]["frames"][0]["function"], "await_input", "{verdict:#}");
    }
}

#[test]
fn a_job_under_gpuwhy_is_explained_by_its_black_box() {
    let party = Party::of(testkit::program("hang"));
    let mut job = Job::start(run("", &[&party.program(), "sync"]).env("GPUWHY_STALL", "1h"));
    job.wait_for_text("stdout", "hanging");
    let attach = |_: &mut Job| {
        Some(verdict(party.attach("").env_remove("ROCGDB"))).filter(|verdict| verdict["kind"] == "gpu-wait")
    };
    assert_has(&job.wait_for("a verdict", attach)["summary"], &["await_reply"]);
    assert!(job.end().success());
}

#[test]
fn the_check_for_owners_of_amd_gpus_passes_with_stand_ins_and_can_fail() {
    let party = Party::of("/bin/cat");
    let apart = json!({"groups": [group(&BARRIER, 0..1, &[0]), group(&["meet () at skipped_barrier.cpp:20"], 0..1, &[1])]});
    let program = party.path("program");
    let source = "#!/usr/bin/env python3
import os, time
def wait_for_release():
    print('zoo: start', flush=True)
    while not os.path.exists(os.environ['ZOO_RELEASE']):
        time.sleep(0.2)
wait_for_release()
";
    assert!(
        Command::new("sh")
            .args(["-c", r#"printf %s "$1" >"$0"; chmod +x "$0""#])
            .arg(&program)
            .arg(source)
            .status()
            .unwrap()
            .success()
    );
    let launcher = format!(
        r#"[ "$4" = misuse ] && waves='{apart}' || waves='{}'; RANK=1 "$3" & RANK=0 WAVES=$waves "$3"; wait"#,
        at_barrier(1)
    );
    for (status, rocgdb) in [(0, stand_in()), (1, "/bin/false".into())] {
        let mut check = command(testkit::source("../zoo/amd/check.sh").to_str().unwrap());
        check.current_dir(&party.folder).env("PROGRAM", &program).env("GPUWHY", GPUWHY).env("ROCGDB", rocgdb);
        let said =
            ends_with(status, check.env("MPIEXEC", party.script(&format!("launcher{status}"), &launcher)));
        assert_has(said, &["ok      misuse: the job then finishes"]);
    }
}
