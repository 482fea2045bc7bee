//! What HolisticTraceAnalysis and Perfetto find in the Kineto exports of synthetic recordings.

use std::fs;

use gpuwhy_ring::Op;
use serde_json::{Value, json};

use crate::perfetto::FLOWS;
use crate::support::{Checkers, export};
use crate::synthetic::*;

#[test]
fn holistic_trace_analysis_finds_each_ranks_times_and_launches() {
    let Some(checkers) = Checkers::find() else { return };
    let folder = record(&[Script::steps(30), Script::steps(20)]);
    export(folder.path(), "job", "kineto", "traces/");
    let found = checkers.analyse(&folder.path().join("traces"), true);
    for (rank, steps) in [("0", 30), ("1", 20)] {
        let found = &found[rank];
        assert_eq!(
            found["categories"],
            json!({"kernel": 4 * steps, "gpu_memcpy": steps, "cuda_runtime": 6 * steps, "user_annotation": 3 * steps})
        );
        let kernels = found["kernel_us"].as_object().unwrap();
        let time =
            |part| kernels.iter().find(|(name, _)| name.contains(part)).and_then(|(_, us)| us.as_f64());
        let times = ["gemm", "at::native::CUDAFunctor_add<float>", "FillFunctor", UPLOAD].map(time);
        assert_eq!(times, [600, 20, 10, 40].map(|us| Some(f64::from(us * steps))));
        let span = 1000 * steps - 250;
        assert_eq!([&found["span_us"], &found["idle_us"]], [span, span - 560 * steps]);
        assert_eq!(found["linked"], 5 * steps);
        assert_eq!(found["launch_delays_us"], json!([5.0, 135.0, 245.0, 355.0, 425.0]));
        assert_eq!(found["longest_queue"], 3);
    }
}

#[test]
fn perfetto_opens_it_too() {
    let Some(checkers) = Checkers::find() else { return };
    let mut script = Script::steps(30);
    script.call(MAIN, Op::PollEvent, "cuEventQuery", [150, 250]);
    let folder = record(&[script]);
    export(folder.path(), "job", "kineto", "trace.json");
    let [slices, flows] = checkers.query(
        &folder.path().join("trace.json"),
        [
            ("category, count(*), sum(dur)", "from slice group by category order by category"),
            ("b.ts - a.ts, count(*)", &format!("{FLOWS} group by b.ts - a.ts order by min(a.ts)")),
        ],
    );
    assert_eq!(
        slices,
        json!([
            ["cuda_driver", 1, 0],
            ["cuda_runtime", 180, 12_750_000],
            ["gpu_memcpy", 30, 1_200_000],
            ["kernel", 120, 18_900_000],
            ["user_annotation", 90, 36_000_000],
        ])
    );
    assert_eq!(flows, json!([[10_000, 30], [140_000, 30], [430_000, 30], [360_000, 30], [250_000, 30]]));
}

#[test]
fn names_are_escaped_and_nanoseconds_kept() {
    let (mut script, name) = (Script::default(), "a \"kernel\"\\\n\u{1b}");
    let kernel = script.kernel(MAIN, 10, name, [20, 30]);
    (kernel.start_ns, kernel.duration_ns) = (ns(20) + 7, 1234);
    script.phase(name, [0, 50]);
    let folder = record(&[script]);
    export(folder.path(), "job", "kineto", "trace.json");
    let trace: Value = serde_json::from_slice(&fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    let named = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name);
    let named: Value = named.map(|event| json!([event["cat"], event["ts"], event["dur"]])).collect();
    assert_eq!(named, json!([["user_annotation", 0.0, 50.0], ["kernel", 20.007, 1.234]]));
    assert_eq!(trace["baseTimeNanoseconds"], ns(0));
}
