//! Evidence outlasts a full disk and a kill, and what is lost is never taken for good news.

use std::fs;
use std::path::PathBuf;

use gpuwhy_inspect::proc;
use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::RunState;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::job::{Job, assert_has, run, run_inside, signal, text, unshare};
use crate::testkit::program;

/// A job that hangs once it is given a line, with `out` on a small disk of its own. The path leads to that disk.
fn on_a_small_disk(before: &str) -> Option<(Job, PathBuf)> {
    let mut wrapper = unshare("-m")?;
    let script = format!(
        r#"mkdir out && mount -t tmpfs -o size=1m none out && {before}; "$@"; mkdir saved; cp -r out/*-* saved"#
    );
    wrapper.extend(["sh", "-c", &script, "sh"]);
    let hang = format!("echo ready; read line; exec {} sync", program("hang"));
    let mut job = Job::start(&mut run_inside(&wrapper, "--no-telemetry", &["sh", "-c", &hang]));
    job.wait_for_text("stdout", "ready");
    let disk = format!("/proc/{}/cwd/out", job.pid()).into();
    Some((job, disk))
}

/// What `explain` makes of the recording once the job has ended, and its disk with it.
fn explained_afterwards(mut job: Job) -> Value {
    job.end();
    fs::remove_dir(job.path("out")).and_then(|()| fs::rename(job.path("saved"), job.path("out"))).unwrap();
    job.explain_json("--json")
}

#[test]
fn an_incident_is_saved_although_the_disk_has_filled_up() {
    let Some((mut job, disk)) = on_a_small_disk("true") else { return };
    job.wait_for("the recording", |_| disk.join("status.json").exists().then_some(()));
    assert!(fs::write(disk.join("checkpoint"), vec![1; 2 << 20]).is_err());
    job.type_line("");
    job.event("stall");
    let verdict = explained_afterwards(job);
    assert_has(&verdict["summary"], &["await_reply has not finished"]);
    assert_eq!(verdict["ending"]["status"], 0);
}

#[test]
fn an_incident_waits_for_a_disk_that_was_full_from_the_start() {
    let Some((mut job, disk)) = on_a_small_disk("cat /dev/zero > out/checkpoint 2> /dev/null") else {
        return;
    };
    job.type_line("");
    job.event("stall");
    job.type_line("");
    fs::remove_file(disk.join("checkpoint")).unwrap();
    assert_has(&explained_afterwards(job)["summary"], &["await_reply has not finished"]);
}

#[test]
fn a_damaged_or_missing_incident_is_not_good_news() {
    let mut job = Job::start(&mut run("", &[&program("hang"), "sync"]));
    job.event("stall");
    assert!(job.end().success());
    let path = Recording::open(&job.path("out")).unwrap().watchers[0].path.join("incident-000001.json.zst");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    for why in ["is damaged", "was not saved"] {
        let explained = job.explain("");
        assert_has(text(&explained.stdout), &["The job had a stall or a fault", why]);
        assert!(explained.status.code() == Some(3) && !text(&explained.stdout).contains("no hang"));
        let _ = fs::remove_file(&path);
    }
}

fn healthy_job(options: &str) -> Job {
    let mut job = Job::start(&mut run(&format!("--stall 10m {options}"), &["cat"]));
    job.status("healthy");
    job
}

#[test]
fn the_status_is_refreshed_and_explain_tells_when_everything_was_killed() {
    let mut job = healthy_job("--no-telemetry");
    let updated = |job: &mut Job| job.status("healthy")["updated_unix_ms"].as_u64().unwrap();
    let first = updated(&mut job);
    job.wait_for("a later time", |job| (updated(job) > first).then_some(()));
    assert_eq!(job.explain("").status.code(), Some(0));

    let all = [vec![job.pid()], proc::descendants(job.pid())].concat();
    for signal in [Signal::STOP, Signal::KILL] {
        all.iter().rev().for_each(|pid| _ = kill_process(Pid::from_raw(*pid as i32).unwrap(), signal));
    }
    let has_ended = |pid: &u32| proc::pulse(*pid).is_none_or(|pulse| pulse.state == RunState::Ended);
    job.wait_for("the end of all", |_| all.iter().all(has_ended).then_some(()));
    let verdict = job.explain_json("--json");
    assert_eq!(verdict["kind"], "unknown");
    assert_has(&verdict["summary"], &["was cut off at 20"]);
}

#[test]
fn a_watcher_that_outlives_a_killed_job_says_so_in_the_status() {
    let mut job = healthy_job("--no-telemetry");
    signal(job.pid(), Signal::KILL);
    let status = |job: &mut Job| serde_json::from_str::<Value>(&job.read("out/status.json")).ok();
    let last = job.wait_for("the end", |job| status(job).filter(|status| status["kind"] != "healthy"));
    assert_has(&last["summary"], &["was killed"]);
}

#[test]
fn a_sampler_that_outlives_its_watcher_says_so_in_the_status() {
    let mut job = healthy_job("");
    job.wait_for("the sampler", |job| fs::read_dir(job.path("out/telemetry")).ok());
    signal(job.descendant("gpuwhy watch"), Signal::KILL);
    assert_has(&job.status("unknown")["summary"], &["watcher on", "was killed"]);
}

#[test]
fn without_a_sampler_the_launcher_says_that_the_watcher_has_died() {
    let mut job = healthy_job("--no-telemetry");
    signal(job.descendant("gpuwhy watch"), Signal::KILL);
    assert_has(&job.status("unknown")["summary"], &["watcher on", "has died"]);
    assert!(job.end().success());
}
