//! The continuous tier.

use gpuwhy_recording::{Recording, samples};
use serde_json::{Value, json};

use super::{complete, list, report_of, sampled};
use crate::job::{Job, assert_has};

#[test]
fn every_sample_reaches_its_line_once_in_each_release_and_however_the_context_ends() {
    for (release, steps) in [("130001", "briefly fork"), ("21", "briefly"), ("130001", "briefly release")] {
        let (job, report, counters) =
            complete(sampled("continuous", steps).env("STANDIN_CUPTI_VERSION", release));
        assert_has(
            counters,
            &[" pc_sampling=continuous nvperf=pinned ", " ctx_enabled=1 ", " pcs=30 ", " samples=1000 "],
        );
        let [kernel] = list(&report["pc_sampling"]["kernels"]) else { panic!("{report}") };
        let row = |line: &Value| {
            json!([line["function"], line["line"], line["samples"], line["stalls"][0]["reason"]])
        };
        let lines: Vec<_> = list(&kernel["lines"]).iter().map(row).collect();
        assert_eq!(lines[1], json!(["wait_until_set", 8, 240, "long_scoreboard"]));
        assert_eq!((&kernel["name"], &kernel["samples"]), (&json!("gather_tiles"), &json!(1000)));
        assert_eq!((&kernel["lines"][0]["barrier"]["line"], &lines[0][2]), (&json!(19), &json!(750)));
        assert_eq!(list(&kernel["lines"][1]["frames"]).len(), 3);
        assert!(steps.ends_with("release") || job.read("stderr").is_empty(), "{}", job.read("stderr"));
    }
}

#[test]
fn modules_that_take_turns_at_one_address_keep_their_own_samples() {
    let (job, _, counters) = complete(&mut sampled("continuous", "reload"));
    assert_has(
        counters,
        &[" module_unload_drains=1000 ", " getdata_failed=0 ", " cupti_flush_under_guard=0 "],
    );
    let mut found = Vec::new();
    samples::each(&Recording::open(&job.path("out")).unwrap(), &mut Vec::new(), |samples, cubins| {
        for (function, index) in samples.functions.iter().zip(0..) {
            let count: u64 = samples.rows.iter().filter(|row| row.0 == index).map(|row| row.3).sum();
            found.push((
                function.symbol == "other",
                cubins.read(function.cubin).unwrap().unwrap()[15],
                count,
            ));
        }
    });
    found.sort();
    assert_eq!(found, [(false, 0, 50_000), (true, 1, 50_000)]);
    assert_eq!(job.path("out/cubins").read_dir().unwrap().count(), 2, "each cubin is kept once");
}

#[test]
fn a_hang_is_explained_with_shares_in_place_of_counts() {
    let mut job = Job::start(&mut sampled("continuous --stall 2s", "hang"));
    let verdict = job.event("stall");
    job.wait_for_text("stderr", "More:");
    assert_has(
        job.read("stderr"),
        &["is stuck: 25% of the sampled warps spin in wait_until_set", "callers that are"],
    );
    let row =
        |group: &Value| json!([group["wait"], group["frames"][0]["line"], group["share"], group["warps"]]);
    let groups: Vec<_> = list(&verdict["gpu_groups"]).iter().map(row).collect();
    assert_eq!(groups, [json!(["spin", 8, 0.25, null]), json!(["barrier", 19, 0.75, null])]);
    assert!(job.end().success());
    assert_eq!(job.explain_json("--json")["gpu_groups"], verdict["gpu_groups"]);
}

#[test]
fn a_report_without_the_cubins_still_has_functions_and_offsets() {
    let (job, ..) = complete(&mut sampled("continuous", "briefly"));
    let cubin = job.path("out/cubins").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&cubin, "torn").unwrap();
    assert_has(&report_of(job.path("out"))["pc_sampling"]["gaps"], &[".cubin.zst is damaged"]);
    std::fs::remove_file(cubin).unwrap();
    let hot = &report_of(job.path("out"))["pc_sampling"];
    assert_has(&hot["gaps"], &["the recording lacks their cubins"]);
    let line = &hot["kernels"][0]["lines"][0];
    assert_eq!(json!([line["function"], line["offset"], line["line"]]), json!(["gather_tiles", 0x160, null]));
}

#[test]
fn the_jobs_own_profiler_can_subscribe() {
    let (job, _, counters) = complete(&mut sampled("continuous", "briefly subscribe briefly"));
    assert_has(counters, &[" tracer=yielded ", " samples=1000 "]);
    assert_has(job.read("stderr"), &["from when the job's own profiler started"]);
}
