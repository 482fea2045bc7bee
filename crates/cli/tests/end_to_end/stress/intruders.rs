//! Neither the job nor another user brings the watcher down, reads it, or makes it write elsewhere.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::time::Duration;

use gpuwhy_inspect::proc;
use gpuwhy_recording::snapshot::RunState;
use rustix::process::Signal;

use super::{ended_with, library, program, script};
use crate::job::{Job, assert_has, command, run, run_inside, signal, skip};
use crate::testkit;

const STRANGER: u32 = 54321;

fn can_be_a_stranger() -> bool {
    let can = chown(tempfile::tempdir().unwrap(), Some(STRANGER), None).is_ok();
    if !can {
        skip("only root can act as a second user");
    }
    can
}

fn stranger(what: &str, addresses: &[String]) -> Job {
    Job::start(command("python3").args([&script("stranger"), what, &STRANGER.to_string()]).args(addresses))
}

/// The abstract names at which this very process listens, the shortest first.
fn addresses(pid: u32) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .flatten()
        .filter_map(|fd| fd.path().read_link().ok());
    let links: Vec<_> = links.collect();
    let own = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, "00010000", _, _, inode, name] if links.contains(&format!("socket:[{inode}]").into()) => {
            Some(name.strip_prefix('@')?.to_owned())
        }
        _ => None,
    };
    let mut names: Vec<_> =
        String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).lines().filter_map(own).collect();
    names.sort();
    names
}

#[track_caller]
fn watcher_survives(misdeed: &str) -> Job {
    let script = format!("{misdeed} && {} 1", testkit::program("steps"));
    let few_descriptors = ["sh", "-c", r#"ulimit -Sn 256; exec "$@""#, "sh"];
    let (job, status) = Job::complete(&mut run_inside(&few_descriptors, "", &["sh", "-c", &script]));
    let stderr = job.read("stderr");
    assert!(status.success() && !stderr.contains("gpuwhy: the watcher"), "{stderr}");
    assert!(ended_with(&job, "last_words"));
    job
}

#[test]
fn a_job_sends_nonsense_and_scribbles_over_its_rings() {
    let job = watcher_survives(&format!("python3 {}", script("misbehave")));
    assert!(matches!(job.explain("").status.code(), Some(0 | 3)));
}

#[test]
fn a_job_cuts_its_libraries_short_while_they_are_read() {
    watcher_survives(&format!("{} {}", program("rewritten"), library()));
}

#[test]
fn a_stranger_is_told_nothing_and_cannot_drown_a_verdict() {
    if !can_be_a_stranger() {
        return;
    }
    let mut job = Job::start(&mut run("", &[&testkit::program("hang"), "sync", "2"]));
    job.event("stall");
    let [watcher, sampler] = ["gpuwhy watch", "gpuwhy sampler"].map(|name| addresses(job.descendant(name)));
    let mut asker = stranger("ask", &[watcher.clone(), sampler].concat());
    assert!(asker.end().success(), "{}", asker.read("stderr"));
    assert_eq!(asker.read("stdout"), "heard 0\n".repeat(3));

    let mut flood = stranger("flood", &watcher);
    flood.wait_for_text("stdout", "flooding");
    job.type_line("");
    job.event("resume");
    job.wait_for("the second stall", |job| (job.events().len() > 2).then_some(()));
    assert!(job.end().success());
    assert_eq!(job.tracks().len(), 1);
}

#[test]
fn a_stranger_at_a_dead_watchers_address_gets_nothing_and_is_not_believed() {
    if !can_be_a_stranger() {
        return;
    }
    let script = format!("read line; {} 1; read line", testkit::program("steps"));
    let mut job = Job::start(&mut run("", &["sh", "-c", &script]));
    let (watcher, shell) = (job.descendant("gpuwhy watch"), job.descendant("read line"));
    let addresses = job.wait_for("both sockets", |_| Some(addresses(watcher)).filter(|all| all.len() == 2));
    job.descendant("gpuwhy sampler");
    signal(watcher, Signal::KILL);
    job.wait_for("its end", |_| {
        proc::pulse(watcher).is_none_or(|now| now.state == RunState::Ended).then_some(())
    });
    let mut squatter = stranger("squat", &addresses);
    squatter.wait_for_text("stdout", "listening");
    job.type_line("");
    squatter.wait_for_text("stdout", "got");
    assert_has(squatter.read("stdout"), &["got 0"]);
    job.wait_for_text("stdout", "done");
    let refusal = gpuwhy_watcher::ask_watcher(shell, Duration::from_secs(5)).unwrap().unwrap_err();
    assert_has(refusal.why, &["another user"]);
}

/// Runs a job in a folder that `plant` has prepared. The bait has names that gpuwhy would use or delete.
#[track_caller]
fn leaves_alone(plant: impl Fn(&Path, &Path)) {
    const BAIT: [&str; 4] = ["lease/1", "lease/2", "left/a", "status.json"];
    let folder = tempfile::tempdir().unwrap();
    let (out, bait) = (folder.path().join("out"), folder.path().join("bait"));
    [out.clone(), bait.join("lease"), bait.join("left")]
        .iter()
        .for_each(|path| fs::create_dir_all(path).unwrap());
    BAIT.iter().for_each(|name| fs::write(bait.join(name), "mine").unwrap());
    plant(&out, &bait);
    let mut job = Job::start_in(folder, &mut run("--dump-on-fault", &[&testkit::program("hang"), "sync"]));
    job.event("stall");
    assert!(job.end().success() && ended_with(&job, "_Z11await_replyPi"));
    assert_has(job.read("stderr"), &["there will be no GPU core dump"]);
    let listing = command("find").args([".", "-mindepth", "1"]).current_dir(&bait).output().unwrap().stdout;
    assert_eq!(
        listing.iter().filter(|byte| **byte == b'\n').count(),
        BAIT.len() + 2,
        "{}",
        crate::job::text(&listing)
    );
    assert!(BAIT.iter().all(|name| fs::read(bait.join(name)).unwrap() == b"mine"));
}

#[test]
fn no_link_in_the_output_folder_is_followed() {
    leaves_alone(|out, bait| {
        ["rendezvous", "telemetry", "cores"].iter().for_each(|name| symlink(bait, out.join(name)).unwrap());
        symlink(bait.join("status.json"), out.join("status.json")).unwrap();
    });
}

#[test]
fn a_strangers_folder_in_the_output_folder_is_not_used() {
    if can_be_a_stranger() {
        leaves_alone(|out, bait| {
            fs::rename(bait, out.join("rendezvous")).unwrap();
            symlink(out.join("rendezvous"), bait).unwrap();
            fs::create_dir(out.join("cores")).unwrap();
            ["rendezvous", "cores"]
                .iter()
                .for_each(|name| chown(out.join(name), Some(STRANGER), None).unwrap());
        });
    }
}

#[test]
fn no_library_is_loaded_from_a_cache_that_others_can_change() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    for cache in [folder.path().into(), folder.path().join("below")] {
        let (job, _) = Job::complete(run("", &["sh", "-c", "echo $LD_PRELOAD"]).env("GPUWHY_CACHE", cache));
        assert_has(job.read("stderr"), &["cannot unpack", "can change"]);
        assert_eq!(job.read("stdout"), "\n");
    }
}
