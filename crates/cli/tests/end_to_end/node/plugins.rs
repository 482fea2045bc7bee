//! Plugins of both ABIs, well behaved and not.

use std::process::Command;

use super::support::*;
use crate::job::{GPUWHY, Job, assert_has, command, run};
use crate::testkit::program;

#[test]
fn the_sdks_example_builds_as_c_and_as_cpp_and_beats() {
    let folder = tempfile::tempdir().unwrap();
    assert!(command(GPUWHY).args(["sdk", "sdk"]).current_dir(&folder).output().unwrap().status.success());
    for (compiler, standard, output) in
        [("cc", "-std=c99", "libheartbeat.so"), ("c++", "-std=c++11", "libplus.so")]
    {
        let flags = "-shared -fPIC -fvisibility=hidden -Wall -Wextra -pedantic -Werror -Isdk/include sdk/examples/heartbeat.c -o";
        let mut compile = Command::new(compiler);
        assert!(
            compile
                .arg(standard)
                .args(flags.split(' '))
                .arg(output)
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
    }
    let mut job = Job::start_in(folder, &mut sample("--plugin libheartbeat.so --plugin libplus.so"));
    await_series(&mut job, "heartbeat-plugin  interval");
    await_series(&mut job, "plus  beats");
    stop(&mut job);
}

#[test]
fn values_arrive_in_base_units_and_without_wraps() {
    let mut job = Job::start(&mut sample(&probe("well", &[])));
    job.wait_for("some wraps", |job| last(job, "well  calls").filter(|calls| *calls > 10.0));
    stop(&mut job);
    let values = values(&job);
    assert_eq!(
        values["well fan \"0\"\n turns"],
        values["well  calls"].iter().map(|n| n * 100.0).collect::<Vec<_>>()
    );
    assert_eq!(values["well fan \"0\"\n power"][0], 1.5);
    assert!(!values.contains_key("well  broken") && are_all_gone(&job));
}

#[test]
fn callbacks_register_and_unregister_and_then_no_thread_is_left() {
    let mut job = Job::start(&mut sample(&probe("relay", &[])));
    job.wait_for_text("relay.log", "unregistered");
    let plugin = job.descendant("source -- relay");
    job.wait_for("the thread's end", |_| {
        let mut threads = std::fs::read_dir(format!("/proc/{plugin}/task")).unwrap().flatten();
        threads
            .all(|thread| std::fs::read(thread.path().join("comm")).is_ok_and(|name| name != b"scheduler\n"))
            .then_some(())
    });
    stop(&mut job);
    let values = values(&job);
    assert_eq!((&values["relay  calls"], &values["relay  second"]), (&vec![1.0, 2.0, 3.0], &vec![1.0]));
}

#[test]
fn a_plugin_for_thapi_runs_unchanged() {
    let theirs = library(
        "plugins/thapi.c",
        "thapi/libThapiSampling.so.1",
        &["-DLIBRARY", "-Wl,-soname,libThapiSampling.so.1"],
    );
    let rpath = format!("-Wl,-rpath,{}", theirs.rsplit_once('/').unwrap().0);
    let plugin = library("plugins/thapi.c", "plugins/libFanSampling.so", &[&theirs, &rpath]);
    let mut job = Job::start(&mut sample(&format!("--plugin {plugin}")));
    await_value(&mut job, "FanSampling  calls", 5.0);
    stop(&mut job);
    assert_eq!(job.read("thapi.log"), "5 calls\n");
}

#[test]
fn each_bad_plugin_gets_one_line_and_the_rest_go_on() {
    let other = library("plugins/thapi.c", "plugins/libother.so", &["-DLIBRARY"]);
    let unlinked =
        library("plugins/thapi.c", "plugins/libunlinked.so", &["-Dthapi_register_sampling=missing_function"]);
    let plugins = [
        probe("future", &["-DABI=2"]),
        probe("half", &["-DWITHOUT_INITIALIZE"]),
        format!("--plugin {other} --plugin {unlinked} --plugin nowhere.so"),
    ];
    let modes = ["refuse", "crash", "exit", "absent", "well"].map(|mode| probe(mode, &[]));
    let script = format!("cat; {} 1; exit 4", program("steps"));
    let mut job = Job::start(&mut run(
        &format!("--stall 10m {} {}", plugins.join(" "), modes.join(" ")),
        &["sh", "-c", &script],
    ));
    job.wait_for("every line", |job| (job.read("stderr").lines().count() >= 8).then_some(()));
    await_series(&mut job, "well  calls");
    assert_eq!((job.end().code(), job.read("stdout").as_str()), (Some(4), "done\n"));
    assert_eq!(job.read("stderr").lines().count(), 8, "{}", job.read("stderr"));
    assert_has(
        job.read("stderr"),
        &[
            "the plugin future is left out, because it is built for ABI version 2, and this gpuwhy has 1",
            "the plugin half is left out, because it does not define gpuwhy_plugin_initialize",
            "libother.so defines neither gpuwhy_plugin_initialize nor thapi_initialize_sampling_plugin",
            "libunlinked.so cannot be loaded: undefined symbol: missing_function",
            "nowhere.so cannot be loaded",
            "the plugin refuse is left out, because gpuwhy_plugin_initialize returned -5",
            "the plugin crash is left out, because it crashed with SIGSEGV",
            "the plugin exit is left out, because it exited with status 0",
        ],
    );
    assert_eq!(["crash", "absent"].map(|mode| job.read(&format!("{mode}.log"))), ["initialised\n"; 2]);
    assert_eq!(last(&job, "crash  calls"), Some(3.0));
}

#[test]
fn slow_and_stuck_plugins_are_named_and_delay_no_other() {
    let mut job =
        Job::start(&mut sample(&["stuck", "slow", "linger", "well"].map(|mode| probe(mode, &[])).join(" ")));
    job.wait_for_text("stderr", "the plugin stuck is stuck: a call has not returned for");
    job.wait_for_text("stderr", "the plugin slow is slow: a call takes");
    for name in ["well  calls", "heartbeat node beats"] {
        let before = last(&job, name).unwrap_or(0.0);
        job.wait_for(name, |job| last(job, name).filter(|now| *now > before + 10.0));
    }
    stop(&mut job);
    assert_has(job.read("stderr"), &["the plugin linger is stuck: it had not been finalised"]);
    assert_eq!(
        (last(&job, "stuck  calls"), job.read("stuck.log").as_str()),
        (Some(3.0), "initialised\nfinalised\n")
    );
    job.wait_for("the helpers' end", |job| are_all_gone(job).then_some(()));
}
