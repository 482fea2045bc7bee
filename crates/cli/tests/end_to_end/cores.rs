//! Real GPU core dumps: explained by themselves, and picked up by the watcher.

use std::os::unix::process::ExitStatusExt;
use std::process::Output;

use serde_json::{Value, json};

use crate::job::{GPUWHY, Job, assert_has, command, run, text};
use crate::testkit::{fixture, source};

fn core(name: &str) -> String {
    fixture(&format!("cores/{name}.core.xz"))
}

fn explain(words: &[&str]) -> Output {
    command(GPUWHY).arg("explain").args(words).output().unwrap()
}

#[test]
fn each_core_names_its_line() {
    for (name, summary) in [
        ("assert", "Failed assertion in kernel count_labels at device_assert.cu:10"),
        ("trap", "Trap in kernel sum_lengths at trap.cu:8"),
        ("address-in-graph", "Illegal address in kernel mark_rows at illegal_address.cu:"),
        ("flag-spin", "warp 0 of block 7 spins in wait_until_set (flag_spin.cu:8)"),
        ("oversized-barrier", "barrier 1 in swap_halves (oversized_barrier.cu:10) can never fill"),
    ] {
        let explained = explain(&[&core(name)]);
        assert_eq!(explained.status.code(), Some(3));
        assert_has(text(&explained.stdout), &["H100", summary]);
    }
}

#[test]
fn several_cores_are_ranks_and_one_that_cannot_be_read_is_a_gap() {
    let explained = explain(&[&core("flag-spin"), "/dev/null", &core("flag-spin"), "--json"]);
    let verdict: Value = serde_json::from_slice(&explained.stdout).unwrap();
    let first = &verdict["gpu_groups"][0];
    assert_eq!(
        [&first["ranks"], &first["threads"], &first["wait"]],
        [&json!([0, 2]), &json!(64), &json!("spin")]
    );
    assert_has(&verdict["gaps"], &["/dev/null", "not a GPU core dump"]);
}

fn dumping(options: &str, job: &str, core: &str) -> Job {
    Job::start(&mut run(options, &["python3", source("programs/job.py").to_str().unwrap(), job, core]))
}

#[test]
fn a_faults_dump_gives_the_verdict() {
    let mut job = dumping("--dump-on-fault --stall 60s", "dump_on_fault", &core("assert"));
    assert_eq!(job.exit().signal(), Some(libc::SIGABRT));
    assert_has(job.event("fault"), &["device_assert.cu:10", "thread 42 of block 2", "out/cores/"]);
    assert_eq!(job.explain_json("--json")["gpu_groups"][0]["wait"], "fault");
}

#[test]
fn a_fault_whose_dump_is_damaged_is_not_swallowed() {
    let cut = tempfile::NamedTempFile::new().unwrap();
    let script =
        "import lzma, sys; open(sys.argv[2], 'wb').write(lzma.compress(lzma.open(sys.argv[1]).read(9999)))";
    assert!(
        command("python3").args(["-c", script, &core("assert")]).arg(cut.path()).status().unwrap().success()
    );
    let mut job = dumping("--dump-on-fault --stall 60s", "dump_on_fault", cut.path().to_str().unwrap());
    assert_has(job.event("fault"), &["gpu-fault", "A kernel faulted", "cut short"]);
}

#[test]
fn a_dump_that_someone_else_asked_for_is_no_fault() {
    for (name, kind) in [("flag-spin", "crash"), ("assert", "gpu-fault")] {
        let mut job = dumping("--kill-after 9m --stall 5m --dump-on-fault", "dump_on_fault", &core(name));
        assert_eq!(job.exit().signal(), Some(libc::SIGABRT));
        assert_eq!(job.explain_json("--json")["kind"], kind, "{name}");
    }
}

#[test]
fn kill_after_asks_for_a_dump_and_shows_its_warps() {
    let mut job = dumping("--kill-after 2s --dump-on-fault", "dump_on_request", &core("flag-spin"));
    assert_eq!(job.exit().code(), Some(124));
    assert_has(
        job.read("stderr"),
        &["was ended by --kill-after", "spins in wait_until_set (flag_spin.cu:8)"],
    );
    assert_eq!(job.explain_json("--json")["gpu_groups"][1]["wait"], "barrier");
    assert!(!std::path::Path::new(job.read("stdout").trim()).exists(), "its FIFO is cleared away");
}
