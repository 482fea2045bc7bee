//! gpuwhy's own processes are stopped or killed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use gpuwhy_inspect::proc;
use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::RunState;
use rustix::process::{Pid, Signal, kill_process};

use super::{program, scaled, total};
use crate::job::{GPUWHY, Job, command, run, signal, text};
use crate::testkit;

fn has_ended(pid: &u32) -> bool {
    proc::pulse(*pid).is_none_or(|pulse| pulse.state == RunState::Ended)
}

#[test]
fn a_job_never_waits_for_a_stopped_watcher_or_sampler() {
    let script = format!("read line; {} 20 && {} 40", program("forks"), testkit::program("steps"));
    let mut job = Job::start(run("", &["sh", "-c", &script]).env("GPUWHY_STALL", "60s"));
    let helpers = ["gpuwhy sampler", "gpuwhy watch"].map(|name| job.descendant(name));
    helpers.into_iter().for_each(|pid| signal(pid, Signal::STOP));
    assert!(job.end().success());
    assert_eq!(job.read("stdout"), "done\ndone\n");
    // The launcher wakes the watcher at the end, and the rings have waited for it.
    assert_eq!(total(&job, "kernel_launches"), 80 + 20_001);
    job.wait_for("the end of both", |_| helpers.iter().all(has_ended).then_some(()));
}

#[test]
fn a_recording_opens_whenever_anything_is_killed() {
    for round in 0..scaled(6) {
        let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(round);
        // With so little room, segments are made and deleted all the time.
        let mut steps = run("--keep 256KiB --period 10ms", &[&testkit::program("steps"), "100000"]);
        let mut job = Job::start(&mut steps);
        job.wait_for("a manifest", |job| Recording::open(&job.path("out")).ok());
        // This is the moment that the seed has chosen, not a wait for anything.
        std::thread::sleep(Duration::from_micros(random % 1_500_000));
        let all = [vec![job.pid()], proc::descendants(job.pid())].concat();
        // The launcher takes the job with it. Each of the others is killed, or has to find that out.
        let chosen = all.iter().enumerate().rev().filter(|(at, _)| *at == 0 || random >> (32 + at) & 3 != 0);
        chosen.for_each(|(_, pid)| _ = kill_process(Pid::from_raw(*pid as i32).unwrap(), Signal::KILL));
        job.exit();
        job.wait_for("the end of all", |_| all.iter().all(has_ended).then_some(()));
        for words in [&["explain"][..], &["explain", "--calls"], &["report"]] {
            let output = command(GPUWHY).args(words).arg(job.path("out")).output().unwrap();
            assert!(
                matches!(output.status.code(), Some(0 | 3)),
                "round {round}, {words:?}: {}",
                text(&output.stderr)
            );
        }
    }
}
