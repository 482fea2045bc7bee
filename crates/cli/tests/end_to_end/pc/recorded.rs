//! Reports and exports of what an H200 sampled. None of the source files is at its recorded path.

use serde_json::json;

use super::{list, report_of};
use crate::job::{GPUWHY, assert_has, command, skip, text};
use crate::testkit::fixture;

fn screen(name: &str) -> String {
    text(&command(GPUWHY).args(["report", &fixture(name)]).output().unwrap().stdout)
}

/// The lines and reasons are those that Nsight Compute gave for the same program.
#[test]
fn kernels_bound_by_memory_arithmetic_and_a_barrier_show_their_lines() {
    for name in ["sampled-continuous", "sampled-serialized"] {
        let report = report_of(fixture(name));
        let top = |kernel: &str| {
            let kernel = list(&report["pc_sampling"]["kernels"]).iter().find(|each| each["name"] == kernel);
            let line = &kernel.unwrap()["lines"][0];
            let chain: Vec<_> = list(&line["frames"]).iter().map(|frame| &frame["line"]).collect();
            let telling = list(&line["stalls"]).iter().filter(|stall| stall["share"].as_f64() > Some(0.4));
            let mut reasons: Vec<_> = telling.map(|stall| stall["reason"].as_str()).collect();
            reasons.sort();
            json!([chain, reasons])
        };
        assert_eq!(top("by_memory"), json!([[13], ["long_scoreboard"]]));
        assert_eq!(top("by_arithmetic"), json!([[19, 25], ["math_pipe_throttle", "not_selected"]]));
        assert_eq!(top("by_barrier"), json!([[39], ["barrier"]]));
        assert_has(
            screen(name),
            &["sum = sum * 31 + entry;", "wait at the barrier in line 38", "(long_scoreboard): "],
        );
    }
}

#[test]
fn each_serialized_launch_has_the_samples_that_its_duration_allows() {
    let report = report_of(fixture("sampled-serialized"));
    let launches =
        list(&report["pc_sampling"]["kernels"]).iter().flat_map(|kernel| list(&kernel["launches"]));
    assert_eq!(launches.clone().count(), 10);
    for launch in launches {
        // 132 multiprocessors at 1.98 GHz, each sampled once in 2^14 cycles.
        let most = launch["duration_ns"].as_f64().unwrap() * 132.0 * 1.98 / 16384.0;
        assert!((0.8..1.02).contains(&(launch["samples"].as_f64().unwrap() / most)), "{launch}");
        assert!(launch["start_ns"].is_u64());
    }
}

#[test]
fn triton_and_compiled_kernels_have_python_lines() {
    assert_has(
        screen("sampled-triton"),
        &["triton_increment.py:10", "tl.store(slots", "tmp1 = tl_math.sin(tmp0)"],
    );
}

#[test]
fn go_tool_pprof_reads_the_export() {
    let folder = tempfile::tempdir().unwrap();
    let export = |name, file: &str| {
        let mut export = command(GPUWHY);
        export.args(["export", &fixture(name), "--format", "pprof", "-o"]).arg(folder.path().join(file));
        export.output().unwrap()
    };
    assert!(export("sampled-continuous", "gpu.pb.gz").status.success());

    let pprof = |options: &[&str]| {
        let mut go = command("go");
        go.current_dir(&folder).args(["tool", "pprof", "-top"]).args(options).arg("gpu.pb.gz").output()
    };
    let Ok(all) = pprof(&["-lines"]) else { return skip("go is not installed") };
    let hot = &report_of(fixture("sampled-continuous"))["pc_sampling"];
    let total = hot["samples"].as_u64().unwrap() + hot["unattributed"].as_u64().unwrap();
    assert_has(
        text(&all.stdout),
        &[&format!("of {total} total"), "step /src/bench/gpu/pc_bound.cu:19 (inline)"],
    );
    assert_eq!(text(&all.stderr), "");
    let waiting = text(&pprof(&["-tagfocus", "stall=barrier"]).unwrap().stdout);
    assert!(waiting.contains("by_barrier") && !waiting.contains("by_memory"), "{waiting}");
}
