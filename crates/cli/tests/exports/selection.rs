//! `--from`, `--to` and `--rank`.

use std::path::Path;

use gpuwhy_recording::snapshot::OpenPhase;
use serde_json::{Value, json};

use crate::support::{columns, gpuwhy, succeeded, text};
use crate::synthetic::*;

fn report(folder: &Path, options: &str) -> Value {
    let arguments: Vec<&str> = ["report", "job", "--json"].into_iter().chain(options.split(' ')).collect();
    serde_json::from_slice(&succeeded(gpuwhy(folder, &arguments)).stdout).unwrap()
}

#[test]
fn windows_that_touch_add_up_to_the_whole_and_make_no_gap() {
    let folder = record(&[Script::steps(5)]);
    // The cut falls between a launch and its kernel, inside `forward`.
    let [whole, early, late] =
        ["--from 0", "--to 2115us", "--from 2115us"].map(|options| report(folder.path(), options));
    for (key, all) in whole["totals"].as_object().unwrap() {
        let sum = early["totals"][key].as_u64().unwrap() + late["totals"][key].as_u64().unwrap();
        assert_eq!(all, sum, "{key}");
    }
    assert_eq!(
        columns(&late["phases"], &["path", "count", "host_ns", "kernels"]),
        json!([
            ["step", 3, 2_885_000, 11],
            ["step/forward", 3, 285_000, 5],
            ["step/backward", 3, 300_000, 6]
        ])
    );
    assert_eq!([&early["gaps"], &late["gaps"]], [&whole["gaps"]; 2]);
    assert_eq!(late["selection"], json!({"from_ns": ns(2115), "to_ns": null, "ranks": null}));
    assert_eq!(report(folder.path(), "--from -2997885us")["totals"], late["totals"]);
}

#[test]
fn a_phase_that_never_ended_fills_the_window() {
    let open = OpenPhase { tid: MAIN, name: "epoch".into(), start_ns: ns(0) };
    let folder = record_with(1 << 30, &[Script::steps(5)], |activity| activity.phases = vec![open.clone()]);
    let phases = &report(folder.path(), "--from 1ms --to 2ms")["phases"];
    assert_eq!(columns(phases, &["path", "host_ns"])[0], json!(["epoch", 1_000_000]));
    assert_eq!(phases[1]["path"], "epoch/step");
}

#[test]
fn ranks_are_chosen_for_reports_and_exports() {
    let folder = record(&[1, 2, 3, 4].map(Script::steps));
    let some = report(folder.path(), "--rank 0,2-9");
    assert_eq!(columns(&some["processes"], &["rank"]), json!([[0], [2], [3]]));
    assert_eq!([&some["totals"]["kernels"], &some["selection"]["ranks"]], [&json!(32), &json!([0, 2, 3])]);
    assert_eq!(some["gaps"], report(folder.path(), "--from 0")["gaps"]);

    let screen = text(&succeeded(gpuwhy(folder.path(), &["report", "job", "--rank=1", "--to=1ms"])).stdout);
    assert!(screen.contains("Only rank 1, up to 0.001 s after the start.\n"), "{screen}");
    assert!(screen.contains("gpuwhy export job --to 0.001s --rank 1 --format"), "{screen}");
    for format in ["perfetto", "kineto"] {
        let arguments = ["export", "job", "--format", format, "-o", "out", "--rank", "3", "--from", "3ms"];
        let said = text(&succeeded(gpuwhy(folder.path(), &arguments)).stderr);
        assert!(said.contains("wrote out: 4 kernels, 1 copy, 6 driver calls, 3 phases"), "{said}");
    }
}

#[test]
fn a_selection_of_nothing_is_refused_with_its_cause() {
    let folder = record(&[1, 1].map(Script::steps));
    for (options, status, cause) in [
        (&["--rank", "1,5"][..], 1, "there is no rank 5: job has ranks 0-1"),
        (&["--from", "2s", "--to", "1s"], 1, "--from must be earlier than --to"),
        (&["--from", "1h"], 1, "after the job's end: it lasted 3 s"),
        (&["--to", "-1h"], 1, "not after the job's start"),
        (&["--from", "noon"], 2, "expected a time such as 90s"),
    ] {
        let output = gpuwhy(folder.path(), &[&["report", "job"], options].concat());
        assert_eq!(output.status.code(), Some(status));
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
}
