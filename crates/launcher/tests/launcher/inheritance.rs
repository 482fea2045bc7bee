//! The job starts with what it would have had alone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use crate::support::*;

#[track_caller]
fn same_output(words: &[impl AsRef<OsStr>], prepare: impl Fn(&mut Command)) -> String {
    let [expected, actual] = [alone(words), launched(words)].map(|mut command| {
        prepare(&mut command);
        command.output().unwrap()
    });
    assert_eq!(actual, expected);
    String::from_utf8_lossy(&actual.stdout).into()
}

/// Runs `script` in a shell whose `$RUN` is nothing, then the launcher.
#[track_caller]
fn same_script(script: &str) -> String {
    let [expected, actual] = [String::new(), format!("{TESTBED} run")]
        .map(|run| alone(&["bash", "-c", script]).env("RUN", run).output().unwrap());
    assert_eq!(actual, expected);
    String::from_utf8_lossy(&actual.stdout).into()
}

#[test]
fn arguments_arrive_byte_for_byte() {
    let words = [&b"printf"[..], b"[%s]", b"", b"a b", b"\xff\xfe", b"--", b"$x\n"].map(OsStr::from_bytes);
    assert_eq!(same_output(&words, |_| {}), "[][a b][\u{fffd}\u{fffd}][--][$x\n]");
}

#[test]
fn environment_keeps_its_order_and_bytes() {
    assert_eq!(same_script(r"env -i Z=1 A=$'\xff' M= $RUN /usr/bin/env"), "Z=1\nA=\u{fffd}\nM=\n");
}

#[test]
fn extra_environment_overrides_ours() {
    let mut command = launched(&["printenv", "TESTBED_VALUE"]);
    command.env("TESTBED_VALUE", "old").env("TESTBED_SET", "new");
    assert_eq!(command.output().unwrap().stdout, b"new\n");
}

#[test]
fn blocked_and_ignored_signals_are_inherited() {
    let words = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"];
    let plain = same_output(&words, |_| {});
    let changed = same_output(&words, |command| {
        before_exec(command, || {
            for signal in [libc::SIGPIPE, libc::SIGCHLD, libc::SIGHUP, 40] {
                set_disposition(signal, libc::SIG_IGN);
            }
            let mask: u64 = 1 << (libc::SIGTERM - 1) | 1 << 49;
            // SAFETY: the set has the size passed.
            unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, 0usize, 8usize) };
        });
    });
    assert_ne!(plain, changed);
    assert!(changed.contains("0002000000004000"), "{changed}");
}

#[test]
fn descriptors_are_inherited_and_none_is_added() {
    assert_eq!(same_script("echo in | $RUN bash -c 'cat; cat <&7' 7<<<seven"), "in\nseven\n");
    assert!(same_script("$RUN ls /proc/self/fd 200</dev/null").contains("200\n"));
}

#[test]
fn closed_standard_descriptors_stay_closed() {
    let list =
        "sh -c 'for n in 0 1 2; do [ -e /proc/self/fd/$n ] && open=$open$n; done; echo $open >&9' 9>&1";
    for (closing, open) in [("<&-", "12\n"), (">&-", "02\n"), ("2>&-", "01\n"), ("<&- >&- 2>&-", "\n")] {
        assert_eq!(same_script(&format!("$RUN {list} {closing}")), open);
    }
}

#[test]
fn a_broken_pipe_ends_the_job() {
    assert_eq!(same_script("$RUN yes | head -1; echo ${PIPESTATUS[0]}"), "y\n141\n");
}

#[test]
fn a_pipe_ends_when_the_job_closes_it() {
    let script = format!("exec {TESTBED} run sh -c 'exec >&- 5>&-; read line; exit $line' 5>&1");
    let mut running = Running::start(alone(&["sh", "-c", &script]));
    assert_eq!(running.stdout.rest(), "");
    running.stdin().write("7\n");
    assert_eq!(running.wait().code(), Some(7));
}

#[test]
fn the_witness_looks_like_the_job_and_holds_none_of_its_pipes() {
    let mut running = Running::start(launched(&["sh", "-c", "echo $$; read line", "an argument"]));
    let (job, witness) = (running.job(), running.witness());
    let command_line = proc_file(witness, "cmdline");
    assert!(command_line.ends_with(&proc_file(job, "cmdline")), "{command_line:?}");
    assert!(!command_line.contains("testbed"), "{command_line:?}");
    assert!(!descriptors(witness).iter().any(|target| target.starts_with("pipe:")));
    let executable = |pid| std::fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    assert_ne!(executable(witness), executable(running.pid));
}
