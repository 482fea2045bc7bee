//! A user's own profiler plugin is told just what it is told alone.

use gpuwhy_recording::snapshot::Communicator;

use super::{VERSIONS, snapshot};
use crate::job::{Job, command, run, text};
use crate::testkit::{program_with, rank};

const STEPS: [&str; 11] = [
    "comm=0",
    "comm=1",
    "use=0",
    "all_reduce",
    "use=1",
    "group",
    "send=0",
    "recv=0",
    "end",
    "broadcast",
    "destroy",
];

fn plugin(version: &str, file: &str) -> String {
    let define = format!("-DVERSION={version}");
    program_with("nccl_plugin", &format!("plugin-{version}/{file}"), &["-shared", "-fPIC", &define])
}

/// Gives how many events the plugin was told of.
#[track_caller]
fn same_as_alone(before: &[&str], variables: &[(&str, &str)]) -> usize {
    let rank = rank();
    let words = [before, &[&rank], &STEPS].concat();
    let variables = [variables, &[("STANDIN_RANK", "0"), ("STANDIN_SIZE", "1")]].concat();
    let folder = tempfile::tempdir().unwrap();
    let alone =
        command(words[0]).args(&words[1..]).envs(variables.clone()).current_dir(&folder).output().unwrap();
    let (job, status) = Job::complete(run("", &words).envs(variables.clone()));
    assert!(status.success() && text(&alone.stdout).contains("plugin: end of 1"), "{alone:?}");
    assert_eq!(job.read("stdout"), text(&alone.stdout), "{variables:?}");
    let communicators = snapshot(&job).processes.remove(0).activity.unwrap().communicators;
    let counts = |each: &Communicator| each.recent.iter().map(|collective| collective.count).collect();
    assert_eq!(
        communicators.iter().map(counts).collect::<Vec<Vec<_>>>(),
        [vec![1024], vec![1024; 3]],
        "{variables:?}"
    );
    job.read("stdout").matches("start").count()
}

#[test]
fn in_every_version_and_whatever_it_wants() {
    for version in VERSIONS {
        let plugin = plugin(version, "libtheirs.so");
        // Nothing, collectives, and the proxy's operations with all that they lie within.
        let told = ["0", "2", "8"].map(|mask| {
            same_as_alone(
                &[],
                &[
                    ("NCCL_PROFILER_PLUGIN", &plugin),
                    ("PLUGIN_MASK", mask),
                    ("STANDIN_NCCL_PLUGIN_VERSION", "8"),
                ],
            )
        });
        assert!(told[0] == 0 && told[0] < told[1] && told[1] < told[2], "{told:?}");
    }
}

#[test]
fn as_one_of_a_list() {
    let list = [plugin("8", "libtheirs.so"), plugin("8", "libsecond.so")].join(",");
    assert!(same_as_alone(&[], &[("NCCL_PROFILER_PLUGIN", &list), ("STANDIN_NCCL_PLUGIN_VERSION", "8")]) > 0);
}

#[test]
fn when_it_changes_its_mind() {
    for version in ["4", "5"] {
        let plugin = plugin(version, "libtheirs.so");
        let later =
            |mask| same_as_alone(&[], &[("NCCL_PROFILER_PLUGIN", &plugin), ("PLUGIN_LATER_MASK", mask)]);
        assert!(later("0") < later("8"));
    }
}

#[test]
fn wherever_it_is_named() {
    let named = plugin("5", "libtheirs.so");
    assert!(same_as_alone(&["env", &format!("NCCL_PROFILER_PLUGIN={named}")], &[]) > 0);

    let unnamed = plugin("4", "libnccl-profiler.so");
    assert!(same_as_alone(&[], &[("LD_LIBRARY_PATH", unnamed.rsplit_once('/').unwrap().0)]) > 0);

    // NCCL reads the file itself, but a variable would win.
    let settings = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&settings, format!("NCCL_DEBUG=WARN\r\nNCCL_PROFILER_PLUGIN={named}\n")).unwrap();
    let script = ["sh", "-c", "echo ${NCCL_PROFILER_PLUGIN-unset}"];
    assert_eq!(
        Job::complete(run("", &script).env("NCCL_CONF_FILE", settings.path())).0.read("stdout"),
        "unset\n"
    );
}
