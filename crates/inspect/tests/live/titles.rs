//! `setproctitle` writes over a process's arguments and environment.

use std::process::Command;

use gpuwhy_inspect::proc::{self, environment, known_environment};

use crate::support::*;

fn titled(title: &str) -> Job {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.tools");
    let package = std::env::var("GPUWHY_TEST_TOOLS").unwrap_or(root.into()) + "/setproctitle";
    assert!(std::path::Path::new(&package).exists(), "run scripts/setup-setproctitle");
    let mut command = Command::new("python3");
    command.arg(source("titled.py")).args([title, "--key=hunter2"]);
    Job::start(command.envs([("PYTHONPATH", &*package), ("RANK", "3"), ("REMOVED", "1")]))
}

#[test]
fn the_environment_is_the_present_one() {
    let job = titled("VLLM::Worker_3");
    let wiped = std::fs::read(format!("/proc/{}/environ", job.pid())).unwrap();
    assert!(!String::from_utf8_lossy(&wiped).contains("RANK"));
    let names = ["RANK", "REMOVED", "LATE", "LAT"];
    let expected = vec![("RANK".to_owned(), "3".to_owned()), ("LATE".to_owned(), "x".repeat(5000))];
    assert_eq!(environment(job.pid(), &names), expected);
    assert_eq!(known_environment(job.pid(), &names), Some(expected));
}

#[test]
fn an_environment_that_is_wiped_or_gone_is_not_an_empty_one() {
    let folder = tempfile::TempDir::new().unwrap();
    let start = |flags: &[&str], how| {
        let program = compile(&folder, "environ.c", &format!("{how}{}", flags.concat()), flags);
        Job::start(Command::new(program).arg(how).env("RANK", "3"))
    };
    let rank = Some(vec![("RANK".to_owned(), "3".to_owned())]);
    // A static program has no C library to ask. In the other, `environ` lies in the program.
    for (flag, how, expected) in
        [("-static", "keep", &rank), ("-static", "wipe", &None), ("-no-pie", "wipe", &rank)]
    {
        assert_eq!(
            known_environment(start(&[flag], how).pid(), &["RANK", "UNSET"]),
            *expected,
            "{flag} {how}"
        );
    }
    let empty = Job::start(Command::new(compile(&folder, "environ.c", "empty", &[])).arg("keep").env_clear());
    let pid = empty.pid();
    assert_eq!(known_environment(pid, &["RANK"]), Some(Vec::new()));
    drop(empty);
    assert_eq!(known_environment(pid, &["RANK"]), None);
}

#[test]
fn no_part_of_a_title_is_recorded() {
    for title in ["hunter2", "a hunter2", "a --k=hunter2 and more", "python=hunter", "a/hunter2"] {
        let job = titled(title);
        let process = settled(job.pid());
        assert!(process.program.starts_with("python") && process.threads.len() == 2, "{process:?}");
        assert!(!format!("{process:?}").contains("hunter"), "{title}: {process:?}");
    }
}

#[test]
fn a_process_is_found_by_its_title_and_its_program() {
    let job = titled("sglang::scheduler_TP0 idle");
    for name in ["sglang::scheduler_TP0", "sglang::scheduler_TP0 idle", "python", "python3"] {
        assert!(proc::named(name).contains(&job.pid()), "{name}");
    }
    assert!(!proc::named("idle").contains(&job.pid()));
}
