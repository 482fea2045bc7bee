//! Where sampling cannot work, one line says why, and tracing goes on.

use std::process::Command;

use super::{complete, nvperf, sampled, whole_cupti};
use crate::job::{Job, assert_has};

#[track_caller]
fn assert_refused(command: &mut Command, counted: &[&str], said: &[&str]) {
    let (job, report, counters) = complete(command);
    assert_eq!(report["totals"]["kernels"], 10);
    assert_has(counters, counted);
    assert_has(job.read("stderr"), said);
    assert_eq!(job.read("stderr").lines().count(), 1, "{}", job.read("stderr"));
}

#[test]
fn without_permission_for_counters() {
    for tier in ["continuous", "serialized"] {
        assert_refused(
            sampled(tier, "briefly").env("STANDIN_ENABLE_ERROR", "35"),
            &[" pc_sampling=off ", " tier_refused=1 ", " ctx_enabled=0 "],
            &["ERR_NVGPUCTRPERM", "NVreg_RestrictProfilingToAdminUsers=0"],
        );
    }
}

#[test]
fn beside_another_job_that_samples_the_gpu_until_that_has_ended() {
    let on_one_gpu = |steps| {
        let mut command = sampled("continuous", steps);
        command.env("STANDIN_UUID", format!("{:016x}", std::process::id()));
        command
    };
    let mut first = Job::start(&mut on_one_gpu("say hang"));
    first.wait_for_text("stdout", "there");
    let counted = [" pc_sampling=off ", " tier_refused=1 ", " ctx_enabled=0 "];
    assert_refused(&mut on_one_gpu("briefly"), &counted, &["already samples this GPU", "Fix: give --pc"]);
    assert!(first.end().success());
    assert_has(complete(&mut on_one_gpu("briefly")).2, &[" samples=1000 "]);
}

#[test]
fn beside_another_profiler() {
    let mut command = sampled("continuous", "briefly");
    assert_refused(
        command.env("STANDIN_DRAIN_ERROR", "999"),
        &[" pcs=0 "],
        &["another program", "Fix: end the other"],
    );
}

#[test]
fn with_a_foreign_nvperf_loaded() {
    let (own, foreign) = (nvperf("cupti").display().to_string(), nvperf("foreign").display().to_string());
    assert_refused(
        sampled("continuous", "briefly").env("LD_PRELOAD", &foreign),
        &[" pc_sampling=off nvperf=mismatched ", " tier_refused=1 "],
        &[&format!("{foreign} is loaded"), &format!("LD_PRELOAD={own}")],
    );
    let (_, _, counters) = complete(sampled("continuous", "briefly").env("LD_PRELOAD", &own));
    assert_has(counters, &[" pc_sampling=continuous nvperf=matched ", " tier_refused=0 "]);
}

#[test]
fn a_broken_nvperf_turns_sampling_off_and_a_missing_one_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let cupti = folder.path().join("libcupti.so.13");
    std::fs::copy(whole_cupti(), &cupti).unwrap();
    let mut command = sampled("continuous", "briefly");
    command.env("GPUWHY_CUPTI", &cupti);
    assert_refused(
        &mut command,
        &[" pc_sampling=continuous nvperf=no-sibling ", " pcs=30 "],
        &["there is none beside"],
    );
    std::fs::write(folder.path().join("libnvperf_host.so"), "").unwrap();
    assert_refused(
        sampled("continuous", "briefly").env("GPUWHY_CUPTI", &cupti),
        &[" pc_sampling=off nvperf=pin-failed ", " tier_refused=1 "],
        &["does not load", "libnvperf_host.so: file too short"],
    );
}

#[test]
fn a_core_dump_cannot_be_asked_for_beside_it() {
    let (job, status) = Job::complete(&mut sampled("continuous --dump-on-fault", "briefly"));
    assert_eq!(status.code(), Some(2));
    assert_has(job.read("stderr"), &["cannot be combined with --trace or --pc"]);
}
