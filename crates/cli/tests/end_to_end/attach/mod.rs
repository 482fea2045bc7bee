//! `gpuwhy attach`. Waves come from the stand-in rocgdb in `testkit/attach/`; stops and memory are real gdb's.

mod failures;
mod nvidia;
mod ranks;
mod real_gdb;
mod reports;
mod saved;
mod via;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::job::{GPUWHY, Job, command, text};
use crate::testkit;

const BARRIER: [&str; 3] = [
    "rocshmem::Context::wait_until<long> (this=0x7f{wave}0, val={wave}) at src/context_tmpl_device.hpp:224",
    "rocshmem::rocshmem_barrier_all_wg () at src/rocshmem_gpu.cpp:151",
    "ring (data=0x7fa0) at ring.cpp:42",
];
const KERNEL: &str = BARRIER[2];

fn stand_in() -> PathBuf {
    testkit::source("attach/rocgdb.py")
}

fn group(frames: &[&str], workgroups: std::ops::Range<u32>, waves: &[u32]) -> Value {
    json!({"frames": frames, "workgroups": workgroups.collect::<Vec<_>>(), "waves": waves})
}

fn at_barrier(workgroups: u32) -> Value {
    json!({"groups": [group(&BARRIER, 0..workgroups, &[0, 1])]})
}

/// Processes that echo their input, under a name that no other process has, and a folder to attach from.
struct Party {
    folder: TempDir,
    name: String,
    ranks: Vec<Job>,
}

impl Party {
    fn of(program: impl AsRef<Path>) -> Self {
        let folder = tempfile::Builder::new().prefix("job-with-a-long-name-").tempdir().unwrap();
        let name = folder.path().file_name().unwrap().to_str().unwrap().to_owned();
        std::os::unix::fs::symlink(program, folder.path().join(&name)).unwrap();
        Self { folder, name, ranks: Vec::new() }
    }

    /// One rank for each description of waves.
    fn with_waves(waves: &[Value]) -> Self {
        let mut party = Self::of("/bin/cat");
        for (rank, waves) in waves.iter().enumerate() {
            party.add(
                party.command().env("OMPI_COMM_WORLD_RANK", rank.to_string()).env("WAVES", waves.to_string()),
            );
        }
        party
    }

    fn program(&self) -> String {
        self.path(&self.name).to_str().unwrap().into()
    }

    fn command(&self) -> Command {
        command(&self.program())
    }

    fn add(&mut self, command: &mut Command) {
        let mut job = Job::start(command);
        assert_runs(&mut job);
        self.ranks.push(job);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn gpuwhy(&self, words: &str) -> Command {
        let mut gpuwhy = command(GPUWHY);
        gpuwhy.current_dir(&self.folder).args(words.split_whitespace());
        gpuwhy
    }

    /// With the stand-in, into the folder `seen`.
    fn attach(&self, options: &str) -> Command {
        let mut attach = self.gpuwhy(&format!("attach {} --directory seen {options}", self.name));
        attach.env("ROCGDB", stand_in()).env("ROCSHMEM_DEADLOCK_COLOR", "never");
        attach
    }

    fn report(&self, rank: usize) -> String {
        fs::read_to_string(self.path(&format!("seen/pe{rank}_pid_{}.txt", self.ranks[rank].pid()))).unwrap()
    }

    fn script(&self, name: &str, body: &str) -> PathBuf {
        // A file that this process has written cannot be run while another test forks.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh").args(["-c", write]).arg(self.path(name)).arg(body).status().unwrap().success()
        );
        self.path(name)
    }
}

/// It echoes, so it is neither stopped nor dead.
#[track_caller]
fn assert_runs(job: &mut Job) {
    let line = format!("echo {}", job.read("stdout").len());
    job.type_line(&line);
    job.wait_for_text("stdout", &line);
}

/// Its stdout and stderr.
#[track_caller]
fn ends_with(status: i32, command: &mut Command) -> String {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let said = text(&stdout) + &text(&stderr);
    assert_eq!(found.code(), Some(status), "{said}");
    said
}

#[track_caller]
fn verdict(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output.stderr)))
}

#[track_caller]
fn assert_blames(verdict: &Value, kind: &str, culprits: &[u32]) {
    assert_eq!((&verdict["kind"], &verdict["culprits"]), (&json!(kind), &json!(culprits)), "{verdict:#}");
}

/// Runs the program in a `/dev` of its own, where it has this device open. `None` if that is not allowed.
fn with_device(device: &str, program: &str) -> Option<Command> {
    let unshare = crate::job::unshare("-m")?;
    let mut wrapped = command(unshare[0]);
    let script = format!(r#"mount -t tmpfs none /dev && : >/dev/null && exec "$@" 9>{device}"#);
    wrapped.args(&unshare[1..]).args(["sh", "-c", &script, "sh", program]);
    Some(wrapped)
}
