//! When cuda-gdb may attach, and `--dump`. The job holds a file by the name of NVIDIA's device.

use super::*;
use crate::job::assert_has;

fn debugger_programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../debugger/tests/programs")
}

/// A job with a library of this name, which fetches that many of the driver's tables.
fn job_with(tool: &str, arguments: &[&str]) -> Option<Party> {
    let build = |output: &str, flags: &[&str]| {
        testkit::compile("cc", "attach/tables.c", &format!("tables/{output}"), flags)
    };
    let driver = build("libcuda.so.1", &["-DDRIVER", "-shared", "-fPIC"]);
    let library = build(tool, &["-DTOOL", "-shared", "-fPIC", "-ldl"]);
    let mut party = Party::of(build(&format!("job-{tool}"), &[library.to_str().unwrap(), "-ldl"]));
    let mut job = with_device("/dev/nvidia0", &party.program())?;
    let mut job = Job::start(job.args(arguments).env("LD_LIBRARY_PATH", driver.parent().unwrap()));
    job.wait_for_text("stdout", "ready");
    party.ranks.push(job);
    std::os::unix::fs::symlink(debugger_programs().join("stand_in.py"), party.path("cuda-gdb")).unwrap();
    fs::write(party.path("plan"), "replay 1.txt\nreplay 2.txt\n").unwrap();
    Some(party)
}

/// Also says whether a debugger was started.
fn attach(party: &Party, options: &str) -> (Value, bool) {
    let verdict = verdict(party.attach(options).env("GPUWHY_CUDA_GDB", party.path("cuda-gdb")));
    (verdict, party.path("log").exists())
}

#[test]
fn cuda_gdb_attaches_only_where_cupti_has_not_started() {
    for (tool, tables, options, gap) in [
        ("libcupti.so.13", "0", "--gpu", None),
        ("libcudart.so.13", "1", "--gpu", None),
        ("libcupti.so.13", "40", "--gpu", Some("a profiler has started CUPTI")),
        ("libcupti.so.13", "40", "--assume-no-cupti", Some("a profiler has started CUPTI")),
        ("libcupti.so.13", "1", "--gpu", Some("add --assume-no-cupti")),
        ("libframework.so", "40", "--gpu", Some("libframework.so looks as if CUPTI were linked into it")),
        ("libframework.so", "40", "--assume-no-cupti", None),
        ("libcupti.so.13", "0", "", Some("gpuwhy attach --gpu job-with-a-long-name-")),
        ("libcupti.so.13", "0", "--no-gpu", Some("--no-gpu")),
    ] {
        let Some(mut party) = job_with(tool, &[tables]) else { return };
        let (verdict, was_started) = attach(&party, options);
        assert_eq!(
            (was_started, verdict["gpu_groups"][0].is_object()),
            (gap.is_none(), gap.is_none()),
            "{tool} {tables}: {verdict:#}"
        );
        assert_has(&verdict["gaps"], gap.as_slice());
        assert_runs(&mut party.ranks[0]);
    }
}

#[test]
fn a_launch_that_is_blocked_keeps_the_debugger_out() {
    let Some(party) = job_with("libcupti.so.13", &["0", "launch"]) else { return };
    let (verdict, was_started) = attach(&party, "--gpu --stall 0.5s");
    assert_has(&verdict, &["room in its queue", "waits for its GPU in cudaLaunchKernel"]);
    assert!(!was_started);
}

#[test]
fn a_thread_that_spins_has_a_stack_and_is_stopped_only_for_a_debugger() {
    let Some(mut party) = job_with("libcupti.so.13", &["40", "600"]) else { return };
    // The thread never sleeps, so it gives up its core only when it is stopped.
    let status = format!("/proc/{}/status", party.ranks[0].pid());
    let sleeps = || {
        let status = fs::read_to_string(&status).unwrap();
        status.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()
    };
    for (options, stops) in [("--stall 0.5s", false), ("--stall 0.5s --gpu", true)] {
        let before = sleeps();
        let (verdict, _) = attach(&party, options);
        assert_has(&verdict["host_groups"][0]["frames"], &["cuCtxSynchronize", "main"]);
        assert_eq!(sleeps() != before, stops, "{options}");
    }
    assert_runs(&mut party.ranks[0]);
}

#[test]
fn a_dump_is_taken_only_where_armed_and_after_a_warning() {
    let Some(mut party) = job_with("libcupti.so.13", &["40"]) else { return };
    let said = text(&party.attach("--dump").output().unwrap().stdout);
    assert_has(said, &["dumps were not armed", "CUDA_ENABLE_USER_TRIGGERED_COREDUMP=1"]);
    assert_runs(&mut party.ranks[0]);

    let party = Party::of("/bin/sh");
    let driver =
        r#"mkfifo pipe.$$; exec 3<>pipe.$$; echo ready; head -c 1 <&3 >asked; cp "$0" part; mv part core.$$"#;
    let mut job = with_device("/dev/nvidia0", &party.program()).unwrap();
    job.args(["-c", driver])
        .arg(testkit::fixture("cores/flag-spin.core.xz"))
        .env("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1");
    let mut job = Job::start(job.env("CUDA_COREDUMP_PIPE", "pipe.%p").env("CUDA_COREDUMP_FILE", "core.%p"));
    job.wait_for_text("stdout", "ready");
    assert_has(
        ends_with(3, &mut party.attach("--dump")),
        &["warning: dumping 1 process, which ends the job", "left the core dump", "ernel "],
    );
    job.exit();
}

#[test]
fn a_job_that_is_always_in_a_synchronize_is_stuck_only_if_it_is_the_same_one() {
    for (step, stall, status) in [("3", "50s", 0), ("600", "1s", 3)] {
        let Some(party) = job_with("libcupti.so.13", &["0", step]) else { return };
        let said = ends_with(status, &mut party.attach(&format!("--stall {stall}")));
        assert_eq!(said.contains("GPU warps"), status == 3, "{said}");
    }
}

#[test]
fn rocshmems_timeout_is_not_cuda_gdbs() {
    let Some(party) = job_with("libcupti.so.13", &["0"]) else { return };
    let mut attach = party.attach("--gpu");
    attach.env("GPUWHY_CUDA_GDB", party.path("cuda-gdb")).env("ROCSHMEM_GDB_TIMEOUT", "0.1");
    let verdict = verdict(&mut attach);
    // The job runs for longer than that between the two attaches.
    assert!(
        verdict["gpu_groups"][0].is_object() && !verdict.to_string().contains("did not finish"),
        "{verdict:#}"
    );
}

#[test]
fn under_the_black_box_a_wait_is_a_hang_only_once_it_has_lasted() {
    let mut job = Job::start(&mut crate::job::run("--stall 60s", &[&testkit::program("hang"), "sync"]));
    job.wait_for_text("stdout", "hanging");
    let party = Party::of("/bin/true");
    let said =
        ends_with(3, &mut party.gpuwhy(&format!("attach --pid {} --stall 3s", job.descendant("hang sync"))));
    assert_has(said, &["await_reply has not finished"]);
}

#[test]
fn the_progress_counters_tell_a_long_queue_from_a_stuck_kernel() {
    // In the last, another thread keeps writing to a variable on the stuck thread's stack.
    for (how, kind) in [("endless", "healthy"), ("hang", "gpu-wait"), ("heartbeat", "gpu-wait")] {
        let mut party = Party::of(testkit::program("progress"));
        let Some(mut job) = with_device("/dev/nvidia0", &party.program()) else { return };
        let mut job = Job::start(job.arg(how).env("STANDIN_COUNTERS", "true"));
        job.wait_for_text("stdout", "ready");
        party.ranks.push(job);
        let verdict = verdict(&mut party.attach("--stall 1s"));
        assert_eq!(verdict["kind"], kind, "{verdict:#}");
    }
}
