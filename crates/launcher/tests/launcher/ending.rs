//! The launcher ends as the job ends.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

#[test]
fn exit_codes_and_fatal_signals_are_the_jobs() {
    let exits = [0, 1, 127, 255].map(|code| format!("exit {code}"));
    let kills = [1, 2, 6, 9, 11, 13, 15, 40].map(|signal| format!("ulimit -c 0; kill -{signal} $$"));
    for script in exits.iter().chain(&kills) {
        let words = ["sh", "-c", script];
        let (expected, actual) = (alone(&words).output().unwrap(), launched(&words).output().unwrap());
        assert_eq!(actual.status.code(), expected.status.code(), "{script}");
        assert_eq!(actual.status.signal(), expected.status.signal(), "{script}");
        assert_eq!(actual.stderr, b"");
    }
}

#[test]
fn the_launcher_dumps_no_core_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("ulimit -c $(ulimit -Hc); exec {TESTBED} run sh -c 'ulimit -c 0; kill -SEGV $$'");
    let status = alone(&["bash", "-c", &script]).current_dir(&folder).status().unwrap();
    assert_eq!((status.signal(), status.core_dumped()), (Some(libc::SIGSEGV), false));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_command_that_cannot_run_gets_one_line() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text, mode) in [("plain", "", 0o644), ("orphan", "#!/no/such/shell\n", 0o755)] {
        fs::write(folder.path().join(name), text).unwrap();
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode)).unwrap();
    }
    for (program, code, why) in [
        ("no-such-command", 127, "command not found"),
        ("", 127, "command not found"),
        ("./missing", 127, "no such file"),
        ("./plain", 126, "no permission to execute it"),
        ("./", 126, "it is a directory"),
        ("./orphan", 127, "its interpreter or loader does not exist"),
    ] {
        let mut output = None;
        // Another test's fork may hold the new script open for writing for a moment.
        eventually(|| {
            let attempt = output
                .insert(launched(&[program]).env("PATH", "/bin").current_dir(&folder).output().unwrap());
            !String::from_utf8_lossy(&attempt.stderr).contains("busy")
        });
        let output = output.unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stderr),
            format!("gpuwhy: cannot run {program:?}: {why}\n")
        );
        assert_eq!(output.status.code(), Some(code));
    }
}

#[test]
fn a_broken_stderr_changes_nothing() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(launched(&["./missing"]).stderr(writer).status().unwrap().code(), Some(127));
}

#[test]
fn killing_the_launcher_kills_the_job_and_the_witness() {
    let mut running = Running::start(launched(&[TESTBED, "listen"]));
    let (job, witness) = (running.job(), running.witness());
    kill(running.pid, libc::SIGKILL);
    eventually(|| is_dead(job) && is_dead(witness));
}

#[test]
fn the_witness_is_reaped_before_the_launcher_ends() {
    let mut running = Running::start(launched(&["cat"]));
    let witness = running.witness();
    drop(running.stdin());
    assert!(running.wait().success());
    assert_eq!(proc_file(witness, "comm"), "");
}

#[test]
fn daemons_stay_in_the_tree_and_are_reaped() {
    let script = "exec 3<&0; (setsid cat <&3 & echo $!); echo orphaned; read line";
    let mut running = Running::start(launched(&["sh", "-c", script]));
    let daemon = running.job();
    assert_eq!(running.stdout.line(), "orphaned");
    assert!(children(running.pid).contains(&daemon));
    kill(daemon, libc::SIGKILL);
    eventually(|| proc_file(daemon, "comm").is_empty());
    assert!(!running.has_ended());
}

#[test]
fn a_daemon_is_not_waited_for() {
    let mut running = Running::start(launched(&["sh", "-c", "exec 3<&0; cat <&3 & exit 3"]));
    let mut stdin = running.stdin();
    assert_eq!(running.wait().code(), Some(3));
    stdin.write("still here\n");
    assert_eq!(running.stdout.line(), "still here");
}
