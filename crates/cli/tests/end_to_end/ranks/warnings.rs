//! `gpuwhy run` says when it has been put in the wrong place.

use super::*;
use crate::job::assert_has;

/// Runs a command line in a folder that has a launcher of this name, which only waits for its input to end.
fn start_with(launcher: &str, line: &str) -> Job {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(launcher);
    std::os::unix::fs::symlink("/bin/sh", &path).unwrap();
    std::fs::write(folder.path().join("wait"), "cat").unwrap();
    Job::start_in(
        folder,
        run("", &line.split('|').collect::<Vec<_>>()).env_remove("GPUWHY_OUTPUT").env("GPUWHY_STALL", "60s"),
    )
}

fn said_by(launcher: &str, line: &str) -> String {
    let mut job = start_with(launcher, line);
    assert!(job.end().success());
    job.read("stderr")
}

#[test]
fn outside_a_launcher_that_starts_ranks_elsewhere() {
    for (launcher, line) in [("srun", "./srun|wait|a.out"), ("mpirun", "./mpirun|wait|-H|far:8|a.out")] {
        let said = said_by(launcher, line);
        assert_has(&said, &["starts ranks that this gpuwhy cannot see", "gpuwhy run -- COMMAND"]);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    start_with("srun", "sh|-c|./srun wait a.out; true").wait_for_text("stderr", "srun starts ranks");
}

#[test]
fn on_many_nodes_without_a_common_folder_name() {
    let warning = "nothing names this job the same on every node";
    assert_has(said_by("torchrun", "./torchrun|wait|--nnodes=2"), &[warning]);
    assert!(!said_by("torchrun", "./torchrun|wait|--nnodes=2|--rdzv-endpoint|head:29400").contains(warning));
    assert!(!said_by("torchrun", "./torchrun|wait|--nnodes=1").contains(warning));
}

#[test]
fn once_for_a_job_in_which_nothing_used_a_gpu() {
    let four = |script: &str| {
        let mut launcher = command("sh");
        launcher.args(["-c", FOUR_RANKS, "sh"]);
        let (job, _) = Job::complete(&mut inside(launcher, "", &["sh", "-c", script]));
        count(&job, "no process of this job used a GPU")
    };
    // Each ends only once all have joined.
    let all_are_there = "until [ $(ls out/rendezvous/*/members | grep -c heard) -ge 4 -o -e met ]; do sleep 0.05; done 2>/dev/null; touch met";
    assert_eq!(four(all_are_there), 1);
    assert_eq!(four(&format!("[ $RANK != 1 ] || {} 1; {all_are_there}", testkit::program("steps"))), 0);
}

#[test]
fn once_for_ranks_that_have_no_driver() {
    if std::path::Path::new("/dev/nvidiactl").exists() {
        return crate::job::skip("this machine has a driver");
    }
    let mut launcher = command("sh");
    launcher.args(["-c", FOUR_RANKS, "sh"]);
    let (job, _) = Job::complete(inside(launcher, "", &["true"]).env_remove("LD_LIBRARY_PATH"));
    assert_eq!(count(&job, "no NVIDIA driver"), 1, "{}", job.read("stderr"));
}
