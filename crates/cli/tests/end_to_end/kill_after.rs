//! `--kill-after` ends what is stuck, and nothing else: not another job, not a rank at work, not at a fault.

use std::fs;
use std::process::Command;

use crate::job::{GPUWHY, Job, assert_has, command, run, text};
use crate::testkit::{self, fixture, library, program, source};

const ENDS: &str = "--kill-after ends the job";
/// Runs its arguments as the ranks in $RANKS, as torchrun does on one node.
const AGENT: &str = r#"for rank in $RANKS; do RANK=$rank LOCAL_RANK=0 WORLD_SIZE=$SIZE "$@" & done; wait"#;

/// Both are started in the first's folder, with the default recording.
fn beside(first: &mut Command, second: &Command) -> (Job, Job) {
    let first = Job::start(first.env_remove("GPUWHY_OUTPUT"));
    let mut moved = command("env");
    moved.arg("-C").arg(first.path("")).arg(second.get_program()).args(second.get_args());
    moved.envs(second.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let second = Job::start(moved.env_remove("GPUWHY_OUTPUT").env_remove("GPUWHY_HOOK"));
    (first, second)
}

fn node(ranks: &str, size: &str, steps: &str) -> Command {
    let rank = testkit::rank();
    let job: Vec<&str> = ["sh", "-c", AGENT, "sh", &rank].into_iter().chain(steps.split(' ')).collect();
    let mut node = run("--kill-after 3s --no-telemetry", &job);
    node.env("RANKS", ranks).env("SIZE", size).env("MASTER_ADDR", "head").env("MASTER_PORT", "29500");
    node
}

#[track_caller]
fn assert_only_the_first_is_ended((mut stuck, mut healthy): (Job, Job)) -> Job {
    assert_eq!(stuck.exit().code(), Some(124));
    assert_has(stuck.read("stderr"), &["no progress", ENDS]);
    fs::write(stuck.path("release"), "").unwrap();
    assert_eq!((healthy.end().code(), healthy.read("stderr")), (Some(0), String::new()));
    stuck
}

#[test]
fn runs_that_only_share_a_name_are_two_jobs() {
    let variants = [
        "SLURM_JOB_ID=7",
        "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0",
        "LSB_JOBID=7 LSB_JOBINDEX=1",
        "MASTER_ADDR=head MASTER_PORT=29500",
        // Both have inherited one rank's variables.
        "MASTER_ADDR=head MASTER_PORT=29500 RANK=0 WORLD_SIZE=2",
        "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1",
    ];
    let start = |variables: &str| {
        let variables = || variables.split(' ').filter_map(|setting| setting.split_once('='));
        let mut healthy =
            run("--kill-after 3s --no-telemetry", &[&testkit::rank(), "kernel", "sync", "block"]);
        healthy.envs(variables()).env("STANDIN_RANK", "0").env("STANDIN_SIZE", "1");
        beside(run("--kill-after 3s --no-telemetry", &[&program("hang"), "sync"]).envs(variables()), &healthy)
    };
    for (variables, pair) in variants.map(|variables| (variables, start(variables))) {
        let stuck = assert_only_the_first_is_ended(pair);
        if !variables.contains("SIZE=2") && !variables.contains("TASKS=2") {
            let said = stuck.read("stderr");
            let folder = said.split("gpuwhy explain ").nth(1).unwrap().split_whitespace().next().unwrap();
            let explained = command(GPUWHY).current_dir(stuck.path("")).args(["explain", folder]).output();
            assert_has(text(&explained.unwrap().stdout), &["await_reply", "was ended by --kill-after"]);
            assert_has(stuck.read(&format!("{folder}/status.json")), &["gpu-wait"]);
        }
    }
}

#[test]
fn a_step_of_one_task_does_not_record_into_the_folder_of_one_on_another_node() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("gpuwhy-out/7/rendezvous")).unwrap();
    let mut step = run("", &[&program("steps"), "1"]);
    step.env_remove("GPUWHY_OUTPUT").env("SLURM_JOB_ID", "7").env("SLURM_STEP_NUM_TASKS", "1");
    let mut job = Job::start_in(folder, &mut step);
    assert!(job.end().success());
    assert!(job.path(&format!("gpuwhy-out/7-{}/status.json", job.pid())).exists());
    assert!(!job.path("gpuwhy-out/7/status.json").exists());
}

#[test]
fn two_whole_worlds_at_one_address_are_two_jobs() {
    let mut healthy = node("0 1", "2", "comm=1 all_reduce sync block");
    healthy.env("STANDIN_NCCL_FILE", "other");
    assert_only_the_first_is_ended(beside(&mut node("0 1", "2", "comm=1 1:block all_reduce sync"), &healthy));
}

#[track_caller]
fn assert_one_job((mut first, mut second): (Job, Job)) {
    assert_eq!([first.exit().code(), second.exit().code()], [Some(124); 2]);
    let said = [first, second].map(|job| job.read("stderr"));
    said.iter().for_each(|said| assert_has(said, &[ENDS, "has not reached all_reduce #2"]));
    assert_eq!(said.iter().filter(|said| said.contains("The watcher on")).count(), 1, "{said:?}");
}

#[test]
fn the_nodes_of_one_world_are_one_job_and_each_says_why_it_ends() {
    let steps = "comm=1 all_reduce sync 2:block all_reduce sync";
    assert_one_job(beside(&mut node("0 1", "4", steps), &node("2 3", "4", steps)));
}

#[test]
fn a_shared_communicator_makes_one_job_without_any_launcher() {
    let rank = |number| {
        let steps = [&testkit::rank(), "comm=1", "all_reduce", "sync", "1:block", "all_reduce", "sync"];
        let mut rank = run("--kill-after 3s --no-telemetry", &steps);
        rank.env("STANDIN_RANK", number).env("STANDIN_SIZE", "2").env("SLURM_JOB_ID", "7");
        rank
    };
    assert_one_job(beside(&mut rank("0"), &rank("1")));
}

#[test]
fn a_rank_at_work_gets_one_notice_and_is_ended_only_once_it_has_stopped() {
    // It computes, pauses, and computes again, for as long as the test likes.
    let work = "until [ -e stop ]; do timeout 2 md5sum </dev/zero; sleep 1; done";
    let steps = "comm=1 1:system=eval${IFS}$WORK 1:block all_reduce sync";
    let mut job = Job::start(node("0 1", "2", steps).env("WORK", work));
    job.wait_for("a stall of five times the limit", |job| {
        assert!(!job.read("stderr").contains(ENDS), "{}", job.read("stderr"));
        job.status("rank-absent")["stall_seconds"].as_f64().filter(|lasted| *lasted > 15.0)
    });
    assert_eq!(job.read("stderr").matches("has not reached").count(), 1, "{}", job.read("stderr"));
    fs::write(job.path("stop"), "").unwrap();
    assert_eq!(job.exit().code(), Some(124));
    assert_eq!(job.status("rank-absent")["busy"], false);
}

#[test]
fn it_arms_no_dump_and_reads_the_warps_with_a_debugger() {
    let folder = tempfile::tempdir().unwrap();
    let debugger = folder.path().join("cuda-gdb");
    std::os::unix::fs::symlink(source("../crates/debugger/tests/programs/stand_in.py"), &debugger).unwrap();
    fs::write(folder.path().join("plan"), "replay 1.txt\nreplay 2.txt\n").unwrap();
    let script = format!("env; exec {} sync", program("hang"));
    let mut job = Job::start_in(
        folder,
        run("--kill-after 2s", &["sh", "-c", &script]).env("GPUWHY_CUDA_GDB", debugger),
    );
    assert_eq!(job.exit().code(), Some(124));
    assert!(!job.read("stdout").contains("COREDUMP"));
    assert_has(job.read("stderr"), &["cuda-gdb reads the GPU's warps before", "inside the GPU", ENDS]);
    assert!(job.explain_json("--json")["gpu_groups"][0].is_object());
}

#[test]
fn with_dumps_armed_no_wait_returns_during_a_dump_and_its_python_stack_is_kept() {
    let script = source("programs/late_abort.py");
    let (writer, core) = (library("plain", "writer/libcudadebugger.so.1"), fixture("cores/assert.core.xz"));
    let driver = library("armed_driver", "armed/libcuda.so.1");
    let job = ["python3", script.to_str().unwrap(), &driver, &writer, &core];
    let (mut faulted, _) = Job::complete(&mut run("--dump-on-fault --stall 60s", &job));
    assert_eq!(faulted.read("stdout"), "");
    assert_has(&faulted.event("fault")["host_groups"], &["read_loss", "late_abort.py"]);

    let (crowded, status) = Job::complete(&mut run("--dump-on-fault --stall 60s", &job[..3]));
    assert_eq!((status.code(), &*crowded.read("stdout")), (Some(0), "went on in mode 0\n"));
}

#[test]
fn at_a_low_limit_on_processes_the_job_has_all_of_it() {
    if !rustix::process::getuid().is_root() {
        return crate::job::skip("only root can act as a user who has no other process");
    }
    let folder = tempfile::tempdir().unwrap();
    let anyone = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    fs::set_permissions(folder.path(), anyone).unwrap();
    fs::copy(GPUWHY, folder.path().join("gpuwhy")).unwrap();
    for limit in [2, 5, 12] {
        let script = format!("for i in $(seq {}); do sleep 0.2 & done; wait; echo done", limit - 1);
        let mut limited = command("setpriv");
        limited.args([
            "--reuid=54329",
            "--regid=54329",
            "--clear-groups",
            "prlimit",
            &format!("--nproc={limit}"),
        ]);
        let output = limited
            .current_dir(&folder)
            .args(["./gpuwhy", "run", "--", "sh", "-c", &script])
            .output()
            .unwrap();
        let said = text(&output.stderr);
        assert_eq!((text(&output.stdout).as_str(), said.lines().count()), ("done\n", 1), "{said}");
        assert_has(said, &["ulimit -u", "The job runs unwatched"]);
    }

    // In a container, the user's other processes cannot be counted.
    let Some(unshare) = crate::job::unshare("-pf") else { return };
    let user = "setpriv --reuid=54328 --regid=54328 --clear-groups";
    let others = "exec 3<&0; for i in $(seq 70); do cat <&3 & done; echo ready; wait";
    let mut others = Job::start(command("env").args(user.split(' ')).args(["sh", "-c", others]));
    others.wait_for_text("stdout", "ready");
    for limit in [72, 73, 76] {
        let line = format!("--mount-proc {user} prlimit --nproc={limit} ./gpuwhy run -- echo done");
        let mut inside = command(unshare[0]);
        let output = inside.current_dir(&folder).args(&unshare[1..]).args(line.split(' ')).output().unwrap();
        let said = text(&output.stderr);
        assert!(text(&output.stdout) == "done\n" && !said.contains("watcher has failed"), "{said}");
        assert_has(said, &["The job runs unwatched"]);
    }
    others.end();
}
