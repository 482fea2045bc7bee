//! Dumps by a synthetic driver, `programs/dumper.py`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use gpuwhy_debugger::dump::{cores, environment, is_complete, trigger};

use crate::support::{Job, LONG, path};

fn whole_cores(folder: &Path) -> usize {
    cores(folder).iter().filter(|core| is_complete(core)).count()
}

fn dumper(folder: &Path, mode: &str) -> Job {
    let mut command = Command::new("python3");
    command.arg(path("programs/dumper.py")).arg(mode).envs(environment(folder, Some(&folder.join("dump"))));
    let mut job = Job::spawn(&mut command);
    assert_eq!(job.line(), "ready");
    job
}

#[test]
fn a_request_gives_the_processs_own_new_core() {
    let folder = tempfile::tempdir().unwrap();
    let (other, job) = (dumper(folder.path(), "whole"), dumper(folder.path(), "whole"));
    let others = trigger(other.pid(), LONG).unwrap();
    // An earlier run in a container had the same pid.
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let earlier = folder.path().join(format!("{host}.{}.1.core", job.pid()));
    fs::copy(&others, &earlier).unwrap();

    let core = trigger(job.pid(), LONG).unwrap();
    for (core, pid) in [(&core, job.pid()), (&others, other.pid())] {
        assert!(core.to_string_lossy().contains(&format!("/{host}.{pid}.")), "{core:?}");
    }
    assert_ne!(core, earlier);
    assert_eq!(whole_cores(folder.path()), 3);
}

#[test]
fn each_way_to_get_no_core_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let why = |job: Job, deadline| trigger(job.pid(), deadline).unwrap_err().why;
    assert!(why(Job::start(), LONG).contains("without CUDA_COREDUMP_PIPE"));
    assert!(why(dumper(folder.path(), "deaf"), LONG).contains("not listening"));
    assert!(why(dumper(folder.path(), "nothing"), LONG).contains("ended without writing"));
    assert!(why(dumper(folder.path(), "half"), Duration::from_millis(300)).contains("did not finish"));
    assert_eq!(whole_cores(folder.path()), 0);
}

#[test]
fn a_core_is_complete_only_with_its_last_byte() {
    let folder = tempfile::tempdir().unwrap();
    // The count of sections is in the header, or, as on a full chip, in the first section.
    for count_at in [60, 64 + 32] {
        let mut core = [0; 64 * 4];
        core[..4].copy_from_slice(b"\x7fELF");
        (core[40], core[58], core[count_at]) = (64, 64, 3);
        for length in 0..=core.len() {
            fs::write(folder.path().join("a.core"), &core[..length]).unwrap();
            assert_eq!(whole_cores(folder.path()), usize::from(length == core.len()), "{length}");
        }
    }
}
