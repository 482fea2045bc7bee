//! Each bad condition gets one clear line, and the job runs on.

use std::process::Command;

use crate::job::{Job, assert_has, run, run_inside, skip, unshare};
use crate::testkit::{compile, old_driver, program};

#[track_caller]
fn one_line(command: &mut Command, parts: &[&str], status: i32, stdout: &str) {
    let (job, ended) = Job::complete(command);
    let stderr = job.read("stderr");
    assert!(stderr.lines().count() == 1 && stderr.starts_with("gpuwhy: "), "{stderr}");
    assert_has(stderr, parts);
    assert_eq!((ended.code(), job.read("stdout").as_str()), (Some(status), stdout));
}

#[test]
fn a_full_disk() {
    let Some(mut wrapper) = unshare("-m") else { return };
    wrapper.extend(["sh", "-c", r#"mkdir out && mount -t tmpfs -o size=64k none out && exec "$@""#, "sh"]);
    one_line(
        &mut run_inside(&wrapper, "", &[&program("steps"), "200"]),
        &["cannot write to out", "No space left"],
        0,
        "done\n",
    );
}

#[test]
fn an_unwritable_folder() {
    one_line(
        &mut run("-o /proc/out", &[&program("steps"), "2"]),
        &["cannot write to /proc/out"],
        0,
        "done\n",
    );
}

#[test]
fn a_hang_is_explained_without_a_folder() {
    let mut job = Job::start(&mut run("-o /proc/out", &[&program("hang"), "sync"]));
    let verdict = job.event("stall").to_string();
    assert!(verdict.contains("await_reply") && !verdict.contains("faster than"), "{verdict}");
    assert!(job.end().success() && !job.read("stderr").contains("gpuwhy explain"));
}

#[test]
fn a_missing_driver() {
    if std::path::Path::new("/dev/nvidiactl").exists() {
        return skip("this machine has a driver");
    }
    one_line(
        run("", &["sh", "-c", "echo fine; exit 4"]).env_remove("LD_LIBRARY_PATH"),
        &["no NVIDIA driver"],
        4,
        "fine\n",
    );
}

#[test]
fn a_missing_driver_function() {
    let mut command = run("", &[&program("missing_function")]);
    one_line(
        command.env("LD_LIBRARY_PATH", old_driver()),
        &["cuLaunchKernelEx", "no loaded driver has"],
        0,
        "500\n",
    );
}

#[test]
fn a_static_program() {
    let program = compile("cc", "programs/plain.c", "plain-static", &["-static"]);
    one_line(&mut run("", &[program.to_str().unwrap()]), &["is statically linked"], 5, "0 rings, puts 0\n");
}

#[test]
fn a_command_that_does_not_exist() {
    one_line(
        run("", &["no-such-command"]).env_remove("LD_LIBRARY_PATH"),
        &["no-such-command", "command not found"],
        127,
        "",
    );
}

#[test]
fn no_place_for_the_library() {
    one_line(
        run("", &[&program("steps"), "1"]).env("GPUWHY_CACHE", "/proc/a b"),
        &["cannot unpack", "a space"],
        0,
        "done\n",
    );
}

#[test]
fn a_limit_on_file_sizes() {
    let script = format!("ulimit -f 100; {} 2", program("steps"));
    one_line(&mut run("", &["sh", "-c", &script]), &["runs unrecorded", "ulimit -f"], 0, "done\n");
}

#[test]
fn a_hook_that_fails() {
    let (job, status) = Job::complete(run("", &[&program("fault")]).env("GPUWHY_HOOK", "exit 3"));
    assert_eq!(status.code(), Some(7));
    assert_has(job.read("stderr"), &["the hook failed"]);
}

#[test]
fn without_ptrace_the_rings_still_give_a_verdict() {
    let is_root = rustix::process::geteuid().is_root();
    let wrapper: &[&str] =
        if is_root { &["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-all"] } else { &[] };
    let mut job = Job::start(&mut run_inside(wrapper, "", &[&program("undumpable")]));
    let verdict = job.event("stall");
    assert_has(&verdict["summary"], &["await_reply has not finished"]);
    assert_has(&verdict["gaps"], &["Python and native stacks", "SYS_PTRACE"]);
    assert!(job.end().success());
}
