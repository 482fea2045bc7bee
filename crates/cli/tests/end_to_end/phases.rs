//! NVTX ranges become phases, with or without the tracer.

use crate::job::{Job, run, skip};
use crate::testkit::program_with;

fn ranges() -> Option<String> {
    let headers = std::env::var("GPUWHY_TEST_HEADERS");
    let headers = headers.inspect_err(|_| skip("GPUWHY_TEST_HEADERS does not name NVTX's headers"));
    Some(program_with("ranges", "ranges", &["-isystem", &headers.ok()?]))
}

#[test]
fn every_kind_of_range_is_recorded() {
    let Some(ranges) = ranges() else { return };
    let (job, status) = Job::complete(&mut run("", &[&ranges]));
    assert!(status.success(), "{}", job.read("stderr"));
    let [(_, calls, phases)] = &job.tracks()[..] else { panic!("one process") };
    let names: Vec<&str> = phases.iter().filter_map(|phase| phase.name.as_deref()).collect();
    assert_eq!(names[..4], ["wïde €", "registered", "ended by another thread", "step 0"]);
    assert_eq!(names[3002..], ["step 2999", "before the GPU", "never ended"]);
    let launch = calls.iter().find(|call| call.kernel.is_some()).unwrap();
    assert!(phases[1].start_ns < launch.start_ns && launch.end_ns() < phases[1].end_ns());
    assert!(phases[3003].start_ns < calls[0].start_ns);
    assert_eq!(job.explain_json("--json")["phases"], serde_json::json!(["never ended"]));
}

#[test]
fn a_range_alone_makes_no_ring() {
    let Some(ranges) = ranges() else { return };
    assert_eq!(Job::complete(&mut run("", &[&ranges, "no GPU"])).0.read("stdout"), "0\n");
}

#[test]
fn another_tools_hook_is_left_alone() {
    let (job, _) = Job::complete(
        run("", &["printenv", "NVTX_INJECTION64_PATH"]).env("NVTX_INJECTION64_PATH", "/nsys.so"),
    );
    assert_eq!(job.read("stdout"), "/nsys.so\n");
}
