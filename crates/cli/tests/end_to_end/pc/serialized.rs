//! The serialized tier.

use super::{complete, list, sampled};
use crate::job::{Job, assert_has};

#[test]
fn bursts_take_few_launches_and_each_sample_has_its_own() {
    for release in ["130001", "21"] {
        let (job, report, counters) =
            complete(sampled("serialized", "steadily").env("STANDIN_CUPTI_VERSION", release));
        assert_has(
            &counters,
            &[" pc_sampling=serialized ", " start_failed=0 ", " stop_failed=0 ", " untied=0 "],
        );
        let kernel = &report["pc_sampling"]["kernels"][0];
        let launches = list(&kernel["launches"]);
        assert!((2..500).contains(&launches.len()), "{counters}");
        assert_eq!(kernel["samples"], 100 * launches.len());
        let [(_, _, spans)] = &job.tracks()[..] else { panic!("one process") };
        for launch in launches {
            let span = spans.iter().find(|span| launch["correlation"] == span.correlation).unwrap();
            assert_eq!(launch["start_ns"], span.origin.unwrap().ns);
            assert_eq!(launch["lines"].to_string(), "[[0,75],[1,24],[2,1]]");
        }
    }
}

#[test]
fn it_stands_down_for_collectives_and_graphs_and_says_so() {
    for (first, why) in
        [("collective", "launches collectives (ncclDevKernel_AllReduce"), ("graph", "uses CUDA graphs")]
    {
        let (job, _, counters) = complete(&mut sampled("serialized", &format!("briefly {first} steadily")));
        assert_has(counters, &[" bursts=0 ", " tracer=tracing "]);
        assert_has(job.read("stderr"), &["--pc serialized has stood down", why, "Fix: use --pc continuous"]);
        assert_eq!(job.read("stderr").lines().count(), 1, "{}", job.read("stderr"));
    }
}

#[test]
fn no_launch_waits_for_a_kernel_that_has_never_been_seen_to_end() {
    let mut job = Job::start(&mut sampled("serialized -v", "briefly persistent steadily steadily say"));
    job.wait_for_text("stdout", "there");
    assert!(job.end().success());
    assert_has(job.read("stderr"), &[" bursts=0 ", "have been seen to end alone"]);
}

#[test]
fn samples_in_a_cubin_that_was_unloaded_before_are_not_trusted() {
    let (job, report, counters) = complete(&mut sampled("serialized", "again steadily"));
    let hot = &report["pc_sampling"];
    assert!(hot["samples"] == 0 && hot["unattributed"].as_u64() > Some(0), "{counters}");
    assert_has(job.read("stderr"), &["the place of an unloaded one", "Fix: use --pc continuous"]);
}
