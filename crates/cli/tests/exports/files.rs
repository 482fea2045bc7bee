//! Where `gpuwhy export` writes, and where it must not.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{export, gpuwhy, succeeded, text};
use crate::synthetic::*;

fn listing(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
fn refusal(folder: &Path, format: &str, output: &str) -> String {
    let output = gpuwhy(folder, &["export", "job", "--format", format, "-o", output]);
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

#[test]
fn an_export_is_private_and_says_how_to_open_it() {
    let folder = record(&[Script::steps(2)]);
    let path = folder.path().join("trace.pftrace");
    fs::write(&path, "an older export").unwrap();
    assert_eq!(
        export(folder.path(), "job", "perfetto", "trace.pftrace"),
        "gpuwhy: wrote trace.pftrace: 8 kernels, 2 copies, 12 driver calls, 6 phases\n\
         gpuwhy: open it at https://ui.perfetto.dev\n"
    );
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(listing(folder.path()), ["job", "trace.pftrace"]);
    let piped =
        succeeded(gpuwhy(folder.path(), &["export", "job", "--format", "perfetto", "-o", "/dev/stdout"]));
    assert_eq!(piped.stdout, fs::read(path).unwrap());
}

#[test]
fn kineto_gives_each_rank_a_file() {
    let folder = record(&[Script::steps(1), Script::steps(2)]);
    assert!(export(folder.path(), "job", "kineto", "t.json.gz").contains(r#"TraceAnalysis(trace_dir=".")"#));
    export(folder.path(), "job", "kineto", "traces/");
    assert_eq!(listing(folder.path()), ["job", "t.rank-0.json.gz", "t.rank-1.json.gz", "traces"]);
    assert_eq!(listing(&folder.path().join("traces")), ["rank-0.json", "rank-1.json"]);
    let (packed, mut json) = (fs::File::open(folder.path().join("t.rank-1.json.gz")).unwrap(), String::new());
    flate2::read::GzDecoder::new(packed).read_to_string(&mut json).unwrap();
    assert_eq!(json, fs::read_to_string(folder.path().join("traces/rank-1.json")).unwrap());
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["distributedInfo"]["rank"], 1);
    assert!(refusal(folder.path(), "kineto", "/dev/stdout").contains("a kineto file is one rank"));
}

#[test]
fn the_recording_is_never_overwritten() {
    let folder = record(&[Script::steps(1)]);
    let segment = segments(folder.path()).remove(0);
    symlink(&segment, folder.path().join("link")).unwrap();
    let before = (fs::read(&segment).unwrap(), listing(&folder.path().join("job/watcher")));
    for output in [
        segment.to_str().unwrap(),
        "link",
        "job/status.json",
        "job/../job/watcher/run.json",
        "job/watcher/new",
    ] {
        assert!(refusal(folder.path(), "perfetto", output).contains("a part of the recording"), "{output}");
    }
    assert!(refusal(folder.path(), "kineto", "job/watcher/new/").contains("a part of the recording"));
    assert_eq!((fs::read(&segment).unwrap(), listing(&folder.path().join("job/watcher"))), before);
    export(folder.path(), "job", "perfetto", "job/trace.pftrace");
}

#[test]
fn an_export_that_fails_or_is_killed_leaves_the_older_file() {
    let folder = record(&[Script::steps(1000)]);
    fs::write(folder.path().join("out.json"), "older").unwrap();
    for (trap, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        let script =
            format!(r#"{trap} ulimit -c 0; ulimit -f 8; exec "$0" export job --format kineto -o out.json"#);
        let mut shell = Command::new("sh");
        let output =
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_gpuwhy")]).current_dir(&folder).output().unwrap();
        assert_eq!(output.status.code(), status);
        assert_eq!(fs::read(folder.path().join("out.json")).unwrap(), b"older");
        if status.is_some() {
            assert!(text(&output.stderr).starts_with("gpuwhy: cannot write out.json: File too large"));
            assert_eq!(listing(folder.path()), ["job", "out.json"]);
        }
    }
}

#[test]
fn bad_requests_name_their_cause() {
    let folder = record(&[Script::steps(1)]);
    assert!(refusal(folder.path(), "perfetto", "job").contains("job is a folder"));
    assert!(refusal(folder.path(), "perfetto", "no/where").contains("cannot write no/where: No such file"));
    assert!(refusal(record(&[]).path(), "perfetto", "out").contains("there is nothing to export"));
}
