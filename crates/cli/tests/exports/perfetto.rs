//! What Perfetto's trace processor finds in the exports of synthetic recordings.

use gpuwhy_recording::SpanKind;
use gpuwhy_ring::Op;
use serde_json::{Value, json};

use crate::support::{Checkers, export};
use crate::synthetic::*;

pub const FLOWS: &str = "from flow join slice a on a.id = slice_out join slice b on b.id = slice_in";

#[test]
fn ranks_have_their_threads_streams_and_flows() {
    let Some(checkers) = Checkers::find() else { return };
    let folder = record(&[Script::steps(300), Script::steps(200)]);
    export(folder.path(), "job", "perfetto", "trace.gz");
    let [streams, nesting, flows, arguments, first] = checkers.query(
        &folder.path().join("trace.gz"),
        [
            (
                "p.name, t.name, count(*), sum(dur)",
                "from slice join process_track t on t.id = track_id join process p using (upid) group by upid, t.name order by p.name, t.name",
            ),
            (
                "tid, parent.name, s.name, count(*), sum(s.dur)",
                "from slice s join thread_track t on t.id = s.track_id join thread using (utid)
                 left join slice parent on parent.id = s.parent_id group by tid, parent.name, s.name order by tid, min(s.ts)",
            ),
            ("a.name, b.name, b.ts - a.ts, count(*)", &format!("{FLOWS} group by a.name, b.name, b.ts - a.ts order by min(a.ts)")),
            (
                "key, display_value",
                "from args where key like 'debug.%'
                 and arg_set_id = (select arg_set_id from slice where name like '%Fill%') order by key",
            ),
            ("min(ts)", "from slice"),
        ],
    );
    let [zero, one] = [0, 1].map(|rank| format!("rank {rank} (pid 4000), python train.py, node"));
    assert_eq!(
        streams,
        json!([
            [zero, "GPU 0 stream 13", 300, 90_000_000],
            [zero, "GPU 0 stream 7", 1200, 111_000_000],
            [one, "GPU 0 stream 13", 200, 60_000_000],
            [one, "GPU 0 stream 7", 800, 74_000_000],
        ])
    );
    assert_eq!(
        nesting,
        json!([
            [MAIN, null, "step", 500, 500_000_000],
            [MAIN, "step", "cuMemcpyHtoDAsync", 500, 2_500_000],
            [MAIN, "step", "forward", 500, 50_000_000],
            [MAIN, "forward", "cuLaunchKernel", 1000, 5_000_000],
            [MAIN, "step", "backward", 500, 50_000_000],
            [MAIN, "step", "cuStreamSynchronize", 500, 200_000_000],
            [AUTOGRAD, null, "cuLaunchKernel", 1000, 5_000_000],
        ])
    );
    assert_eq!(
        flows,
        json!([
            ["cuMemcpyHtoDAsync", UPLOAD, 10_000, 500],
            ["cuLaunchKernel", "gemm", 140_000, 500],
            ["cuLaunchKernel", "vectorized_elementwise_kernel[CUDAFunctor_add, float]", 430_000, 500],
            ["cuLaunchKernel", "vectorized_elementwise_kernel[FillFunctor, float]", 360_000, 500],
            ["cuLaunchKernel", "gemm", 250_000, 500],
        ])
    );
    assert_eq!(
        [&arguments[0], &arguments[1]],
        [&json!(["debug.block", "[128, 1, 1]"]), &json!(["debug.grid", "[96, 2, 1]"])]
    );
    let signature = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>";
    assert!(arguments[2][1].as_str().unwrap().starts_with(signature), "{arguments}");
    assert_eq!(first, json!([[ns(0)]]));
}

/// Times are drawn from few values, so that slices overlap, touch, coincide and are empty in every way.
#[test]
fn slices_that_overlap_keep_their_times() {
    let Some(checkers) = Checkers::find() else { return };
    let (mut script, mut expected, mut state) = (Script::default(), Vec::new(), 1u64);
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    for n in 0..6000 {
        let (name, start, longest) = (format!("{n:04}"), random(1500), [2, 4, 40][random(3) as usize]);
        let times = [start, start + random(longest)];
        match n % 6 {
            0 => drop(script.call(MAIN, Op::Alloc, &name, times)),
            1 => drop(script.call(MAIN, Op::PollEvent, &name, times)),
            2 => script.work(SpanKind::Kernel, &name, times).origin = None,
            3 => drop(script.span(SpanKind::Runtime, MAIN, &name, times)),
            _ => script.phase(&name, times),
        }
        expected.push(json!([name, ns(start), ns(times[1]) - ns(start)]));
    }
    let folder = record(&[script]);
    export(folder.path(), "job", "perfetto", "trace");
    let [slices] =
        checkers.query(&folder.path().join("trace"), [("name, ts, dur", "from slice order by name")]);
    assert_eq!(slices.as_array().unwrap().len(), expected.len());
    slices
        .as_array()
        .unwrap()
        .iter()
        .zip(expected)
        .for_each(|(found, expected): (&Value, _)| assert_eq!(*found, expected));
}

#[test]
fn a_graphs_nodes_are_chained_and_work_without_a_launch_has_no_flow() {
    let Some(checkers) = Checkers::find() else { return };
    let mut script = Script::default();
    script.kernel(MAIN, 0, "launch deleted", [10, 20]);
    script.calls.clear();
    script.call(MAIN, Op::GraphLaunch, "cuGraphLaunch", [30, 35]);
    script.work(SpanKind::Kernel, "second \"node\"", [50, 60]).in_graph = true;
    script.work(SpanKind::Kernel, "first", [40, 50]).in_graph = true;
    script.call(MAIN, Op::GraphLaunch, "cuGraphLaunch", [70, 75]);
    script.work(SpanKind::Graph, "", [80, 90]).name = None;
    let folder = record(&[script]);
    export(folder.path(), "job", "perfetto", "trace");
    let [flows, slices] = checkers.query(
        &folder.path().join("trace"),
        [("a.name, b.name", &format!("{FLOWS} order by b.ts")), ("count(*)", "from slice")],
    );
    assert_eq!(
        flows,
        json!([["cuGraphLaunch", "first"], ["first", "second \"node\""], ["cuGraphLaunch", "CUDA graph"]])
    );
    assert_eq!(slices, json!([[6]]));
}
