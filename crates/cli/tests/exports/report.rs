//! What `gpuwhy report` says of synthetic recordings.

use std::fs;
use std::path::Path;

use gpuwhy_recording::snapshot::{Gap, OpenPhase};
use gpuwhy_recording::{MIN_KEEP, SpanKind};
use gpuwhy_ring::Op;
use serde_json::json;

use crate::support::{columns, export, gpuwhy, report, succeeded, text};
use crate::synthetic::*;

fn screen(folder: &Path) -> String {
    text(&succeeded(gpuwhy(folder, &["report", "job"])).stdout)
}

#[test]
fn the_screen_of_a_traced_job() {
    let folder = record_with(1 << 30, &[Script::steps(3), Script::steps(2)], |activity| {
        activity.trace.as_mut().unwrap().gaps.push(Gap::new("concurrency", "kernels ran one at a time"));
    });
    assert_eq!(screen(folder.path()), include_str!("screens/traced.txt"));
}

#[test]
fn without_a_trace_the_screen_has_launches_and_waits() {
    let mut script = Script::steps(3);
    script.spans.retain(|span| !span.kind.is_work());
    assert_eq!(screen(record(&[script]).path()), include_str!("screens/untraced.txt"));
}

#[test]
fn json_has_the_sums() {
    let report = report(record(&[Script::steps(3), Script::steps(2)]).path(), ".");
    let totals =
        ["kernels", "kernel_ns", "graphs", "copies", "copy_bytes", "sets", "untied", "launches", "wait_ns"];
    assert_eq!(
        totals.map(|key| report["totals"][key].as_u64().unwrap()),
        [20, 3_150_000, 0, 5, 5 << 20, 0, 0, 20, 2_000_000]
    );
    assert_eq!(
        columns(&report["kernels"], &["symbol", "count", "total_ns", "mean_ns", "launches"]),
        json!([
            ["gemm", 10, 3_000_000, 300_000, 10],
            [ADD, 5, 100_000, 20_000, 5],
            [FILL, 5, 50_000, 10_000, 5]
        ])
    );
    assert_eq!(
        columns(&report["copies"], &["name", "bytes", "bytes_per_second"]),
        json!([[UPLOAD, 5 << 20, 26_214_400_000.0]])
    );
    assert_eq!(
        columns(
            &report["phases"],
            &["path", "name", "parent", "count", "kernels", "launches", "gpu_ns", "copy_bytes"]
        ),
        json!([
            ["step", "step", null, 5, 20, 20, 3_350_000, 5 << 20],
            ["step/forward", "forward", 0, 5, 10, 10, 1_600_000, 0],
            ["step/backward", "backward", 0, 5, 10, 10, 1_550_000, 0],
        ])
    );
    let process = &report["processes"][1];
    assert_eq!(
        columns(&process["devices"], &["device", "busy_ns", "span_ns"]),
        json!([[0, 1_120_000, 1_750_000]])
    );
    let parts = &process["devices"][0]["parts_ns"];
    assert_eq!([0, 1, 2, 3, 19].map(|part| &parts[part]), [40_000, 0, 32_500, 87_500, 87_500]);
    assert_eq!(process["trace"]["kinds"][3]["reason"], "the device refuses it");
    assert_eq!(report["gaps"], json!([]));
}

#[test]
fn a_phase_that_never_ended_has_its_work() {
    let mut script = Script::steps(1);
    script.kernel(MAIN, 2000, "gemm", [2010, 2020]);
    let folder = record_with(1 << 30, &[script], |activity| {
        // The state is older than the end of `step`.
        let open = |name: &str, us| OpenPhase { tid: MAIN, name: name.into(), start_ns: ns(us) };
        activity.phases = vec![open("step", 0), open("eval", 1500)];
    });
    let phases = columns(&report(folder.path(), "job")["phases"], &["path", "count", "kernels"]);
    assert_eq!(
        phases,
        json!([["step", 1, 4], ["step/forward", 1, 2], ["step/backward", 1, 2], ["eval", 1, 1]])
    );
}

#[test]
fn graphs_are_counted_whole_or_by_their_nodes() {
    let mut script = Script::default();
    script.call(MAIN, Op::GraphLaunch, "cuGraphLaunch", [10, 15]);
    script.work(SpanKind::Graph, "", [20, 120]).name = None;
    script.call(MAIN, Op::GraphLaunch, "cuGraphLaunch", [30, 35]);
    script.work(SpanKind::Kernel, "node", [120, 130]).in_graph = true;
    script.work(SpanKind::Kernel, "node", [130, 140]).in_graph = true;
    script.work(SpanKind::Kernel, "stray", [150, 160]).origin = None;
    script.phase("replay", [0, 200]);
    let folder = record(&[script]);
    let report = report(folder.path(), "job");
    assert_eq!(
        columns(&report["phases"], &["graph_launches", "graphs", "kernels", "gpu_ns"]),
        json!([[2, 1, 2, 120_000]])
    );
    assert_eq!(columns(&json!([report["totals"]]), &["graphs", "kernels", "untied"]), json!([[1, 3, 1]]));
    let screen = screen(folder.path());
    assert!(
        screen.contains("CUDA graphs, traced whole") && screen.contains("1 piece of GPU work"),
        "{screen}"
    );
}

#[test]
fn thousands_of_names_and_ranks_fit_the_screen_and_are_all_in_json() {
    let mut script = Script::default();
    for n in 0..3000 {
        let word: String = format!("{n}").bytes().map(|digit| char::from(digit + 49)).collect();
        script.kernel(MAIN, n * 100 + 10, &word, [n * 100 + 20, n * 100 + 30]);
        script.phase(&word, [n * 100 + 5, n * 100 + 50]);
        script.phase(&format!("step {n}"), [n * 100, n * 100 + 90]);
    }
    let folder = record(&[vec![script], vec![Script::steps(1); 100]].concat());
    let screen = screen(folder.path());
    assert!(
        screen.lines().count() < 70 && screen.lines().all(|line| line.chars().count() <= 110),
        "{screen}"
    );
    let steps = screen.lines().find(|line| line.starts_with("  step #")).unwrap();
    assert_eq!(steps.split_whitespace().nth(2), Some("3,000"));
    let report = report(folder.path(), "job");
    let lengths = ["phases", "kernels", "processes"].map(|key| report[key].as_array().unwrap().len());
    assert_eq!(lengths, [6003, 3003, 101]);
}

#[test]
fn kernels_that_differ_only_in_numbers_get_different_names() {
    let mut script = Script::default();
    script.kernel(MAIN, 0, ADD, [10, 30]);
    script.kernel(MAIN, 10, &ADD.replace("ILi4E", "ILi2E"), [30, 40]);
    let name = "vectorized_elementwise_kernel[CUDAFunctor_add, float]";
    let names = columns(&report(record(&[script]).path(), "job")["kernels"], &["name"]);
    assert_eq!(names, json!([[name], [format!("{name} #2")]]));
}

#[test]
fn names_from_the_job_stay_text() {
    let mut script = Script::default();
    script.kernel(MAIN, 10, "evil\u{1b}[2J\nkernel", [20, 30]);
    script.phase("phase\u{7}\u{202e}", [0, 50]);
    let screen = screen(record(&[script]).path());
    assert!(screen.contains(r"evil\u{1b}[2J\nkernel") && screen.contains(r"phase\u{7}\u{202e}"), "{screen}");
}

#[test]
fn what_keep_deleted_is_named() {
    let mut script = Script::steps(10_000);
    for (n, call) in (0u64..).zip(&mut script.calls) {
        call.duration_ns = n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(n | 1) >> 20;
    }
    let folder = record_with(MIN_KEEP, &[script], |_| {});
    let report = report(folder.path(), "job");
    let kept = report["totals"]["calls"].as_u64().unwrap();
    assert!(kept > 0 && kept < 60_000);
    let gap = &report["gaps"][0];
    let what = gap["what"].as_str().unwrap().replace(',', "");
    assert_eq!(what, format!("{} of the 60000 driver calls of rank 0 (pid 4000)", 60_000 - kept));
    assert_eq!(gap["fix"], "run with a larger --keep");
    assert!(export(folder.path(), "job", "perfetto", "out").contains("--keep"));
}

#[test]
fn a_gap_that_every_rank_has_is_said_once() {
    let folder = record_with(1 << 30, &vec![Script::steps(1); 50], |activity| activity.totals.calls += 100);
    let screen = screen(folder.path());
    assert_eq!(screen.matches("Not seen").count(), 1);
    assert!(
        screen.contains("100 of the 106 driver calls of rank 0 (pid 4000), and 49 more like it"),
        "{screen}"
    );
    assert_eq!(report(folder.path(), "job")["gaps"].as_array().unwrap().len(), 50);
}

#[test]
fn a_damaged_recording_gives_what_can_be_read() {
    let folder = record(&[Script::steps(1000), Script::steps(1), Script::steps(1)]);
    let segments = segments(folder.path());
    let bytes = fs::read(&segments[0]).unwrap();
    fs::write(&segments[0], &bytes[..bytes.len() * 3 / 4]).unwrap();
    fs::write(&segments[1], "rubbish").unwrap();
    fs::remove_file(folder.path().join("job/watcher/run.json")).unwrap();
    let report = report(folder.path(), "job");
    assert_eq!(columns(&report["processes"], &["rank"]), json!([[0], [2]]));
    assert!((5..4000).contains(&report["totals"]["kernels"].as_u64().unwrap()));
    for said in [screen(folder.path()), export(folder.path(), "job", "kineto", "out/")] {
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(said.matches("is cut short or damaged").count(), 2, "{said}");
        assert!(said.contains("of the 4,000 kernels of rank 0") && said.contains("run.json"), "{said}");
    }
}

#[test]
fn a_job_without_a_gpu_and_a_wrong_folder_are_told_apart() {
    let folder = record(&[]);
    assert!(screen(folder.path()).contains("No process is recorded to have used a GPU."));
    fs::create_dir(folder.path().join("empty")).unwrap();
    let output = gpuwhy(folder.path(), &["report", "empty"]);
    assert_eq!(
        (output.status.code(), &*text(&output.stderr)),
        (Some(1), "gpuwhy: empty is not a gpuwhy recording\n")
    );
}
