//! The report and the exports of two PyTorch training steps that were recorded on an H100.

use std::path::Path;

use serde_json::{Value, json};

use crate::perfetto::FLOWS;
use crate::support::{Checkers, export, report};

const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn the_report_has_what_the_job_counted() {
    let report = report(Path::new(JOB), ".");
    let kinds = list(&report["processes"][0]["trace"]["kinds"]);
    for (kind, total, count) in
        [("KERNEL", "kernels", 1008), ("MEMCPY", "copies", 148), ("MEMSET", "sets", 36)]
    {
        let counted = &kinds.iter().find(|row| row["kind"] == kind).unwrap()["records"];
        assert_eq!([counted, &report["totals"][total]], [count, count]);
    }
    assert_eq!(report["gaps"], json!([]));

    // The backward pass is launched by autograd's thread, which has no range of its own.
    let phases = list(&report["phases"])
        .iter()
        .filter(|phase| phase["path"].as_str().unwrap().starts_with("measured"));
    assert_eq!(
        phases.map(|phase| json!([phase["path"], phase["kernels"], phase["launches"]])).collect::<Value>(),
        json!([
            ["measured", 408, 408],
            ["measured/forward", 138, 138],
            ["measured/backward", 258, 258],
            ["measured/optimizer", 12, 12]
        ])
    );

    let names: Vec<&str> =
        list(&report["kernels"]).iter().map(|kernel| kernel["name"].as_str().unwrap()).collect();
    assert!(names.iter().all(|name| !name.contains(['…', '#']) && !name.starts_with("_Z")), "{names:#?}");
    for name in [
        "vectorized_elementwise_kernel[FillFunctor, BFloat16]",
        "vectorized_elementwise_kernel[pow_tensor_scalar_kernel_impl, BFloat16]",
        "multi_tensor_apply_kernel[UnaryOpFunctor, Sqrt, BFloat16]",
    ] {
        assert!(names.contains(&name), "{names:#?}");
    }
}

#[test]
fn perfetto_finds_every_kernel_and_its_launch() {
    let Some(checkers) = Checkers::find() else { return };
    let folder = tempfile::tempdir().unwrap();
    let report = report(folder.path(), JOB);
    export(folder.path(), JOB, "perfetto", "trace");
    let [kernels, categories, flows, misnamed] = checkers.query(
        &folder.path().join("trace"),
        [
            ("name, count(*), sum(dur)", "from slice where category = 'kernel' group by name order by sum(dur) desc"),
            ("category, count(*)", "from slice where category in ('phase', 'cupti_runtime', 'cupti_driver') group by category"),
            ("a.category, b.category, count(*)", &format!("{FLOWS} group by a.category, b.category")),
            ("count(*)", &format!("{FLOWS} where b.category = 'kernel' and b.name is not extract_arg(a.arg_set_id, 'debug.kernel')")),
        ],
    );
    let reported =
        list(&report["kernels"]).iter().map(|row| json!([row["name"], row["count"], row["total_ns"]]));
    assert_eq!(kernels, reported.collect::<Value>());
    assert_eq!(categories, json!([["cupti_driver", 9946], ["cupti_runtime", 18_107], ["phase", 8]]));
    assert_eq!(flows, json!([["call", "copy", 148], ["call", "kernel", 1008], ["call", "set", 36]]));
    assert_eq!(misnamed, json!([[0]]));
}

#[test]
fn holistic_trace_analysis_agrees_on_the_busy_time() {
    let Some(checkers) = Checkers::find() else { return };
    let folder = tempfile::tempdir().unwrap();
    let device = &report(folder.path(), JOB)["processes"][0]["devices"][0];
    export(folder.path(), JOB, "kineto", "trace.json");
    let found = &checkers.analyse(folder.path(), false)["0"];
    assert_eq!([&found["categories"]["kernel"], &found["linked"]], [1008, 1008 + 148 + 36]);
    let [span_us, idle_us, span_ns, busy_ns] =
        [&found["span_us"], &found["idle_us"], &device["span_ns"], &device["busy_ns"]]
            .map(|value| value.as_u64().unwrap());
    assert!(
        span_us.abs_diff(span_ns / 1000) <= 1 && (span_us - idle_us).abs_diff(busy_ns / 1000) <= 2,
        "{found} {device}"
    );
}
