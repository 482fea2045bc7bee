//! Tries to hurt the job, and the watcher. `GPUWHY_TEST_STRESS=10` makes the tests ten times as long.

mod intruders;
mod jobs;
mod kills;
mod limits;

use crate::job::Job;
use crate::testkit;

fn scaled(count: u64) -> u64 {
    count * std::env::var("GPUWHY_TEST_STRESS").map_or(1, |factor| factor.parse().unwrap())
}

/// Bound at its start, because the loader's lazy binding takes more stack than a launch does.
fn program(name: &str) -> String {
    testkit::program_with(&format!("stress/{name}"), &format!("stress/{name}"), &["-Wl,-z,now"])
}

fn library() -> String {
    testkit::program_with("stress/reload", "stress/library.so", &["-DLIBRARY", "-shared", "-fPIC"])
}

fn script(name: &str) -> String {
    testkit::source(&format!("programs/stress/{name}.py")).display().to_string()
}

fn total(job: &Job, key: &str) -> u64 {
    job.explain_json("--json")["totals"][key].as_u64().unwrap()
}

/// Whether it is some process's last launch.
fn ended_with(job: &Job, kernel: &str) -> bool {
    let mut launches = job.tracks().into_iter().filter_map(|(activity, ..)| activity.last_launch?.kernel);
    launches.any(|name| &*name == kernel)
}
