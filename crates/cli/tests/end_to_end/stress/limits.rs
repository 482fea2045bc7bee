//! A job that can run within a limit alone can do so under gpuwhy.

use super::{ended_with, program};
use crate::job::{Job, run_inside, unshare};
use crate::testkit;

/// The limit holds for all of gpuwhy too. Output goes through pipes, to which `ulimit -f` does not apply.
#[track_caller]
fn within(limit: &str, words: &[&str]) -> Job {
    let script = format!(r#"{{ (ulimit {limit}; exec "$@") 2>&3; echo $?; }} 3> >(cat >&2) | cat"#);
    let (job, _) = Job::complete(&mut run_inside(&["bash", "-c", &script, "bash"], "", words));
    let stderr = job.read("stderr");
    assert_eq!(job.read("stdout"), "done\n0\n", "ulimit {limit}: {stderr}");
    assert!(stderr.lines().all(|line| line.starts_with("gpuwhy: ")), "ulimit {limit}: {stderr}");
    job
}

#[test]
fn no_limit_on_gpuwhy_itself_ends_the_job() {
    let limits =
        ["-f 0", "-f 1", "-f 2000", "-n 8", "-n 9", "-n 12", "-n 20", "-v 100000", "-d 8000", "-s 1024"];
    for limit in limits {
        within(limit, &[&testkit::program("steps"), "2"]);
    }
}

#[test]
fn the_rings_leave_the_job_its_address_space() {
    assert!(ended_with(&within("-v 900000", &[&program("hungry")]), "hungry"));
}

#[test]
fn a_full_dev_shm_is_not_even_noticed() {
    let Some(mut wrapper) = unshare("-m") else { return };
    let fill = r#"mount -t tmpfs -o size=4k,nr_inodes=2 none /dev/shm && echo >/dev/shm/a && exec "$@""#;
    wrapper.extend(["sh", "-c", fill, "sh"]);
    let (job, status) = Job::complete(&mut run_inside(&wrapper, "", &[&testkit::program("steps"), "2"]));
    assert!(status.success() && job.read("stderr").is_empty() && ended_with(&job, "last_words"));
}
