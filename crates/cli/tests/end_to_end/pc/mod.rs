//! `--pc`, against the stand-in CUPTI and on what a GPU has recorded.

mod continuous;
mod recorded;
mod refusals;
mod serialized;

use std::process::Command;

use serde_json::Value;

use crate::job::{GPUWHY, Job, command, run};
use crate::testkit::{cupti, fixture, program};

/// The stand-in CUPTI, with a stand-in for the library that belongs beside it.
pub fn whole_cupti() -> std::path::PathBuf {
    nvperf("cupti");
    cupti()
}

fn nvperf(folder: &str) -> std::path::PathBuf {
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libnvperf_host.so"];
    crate::testkit::compile("cc", "programs/plain.c", &format!("{folder}/libnvperf_host.so"), &flags)
}

/// `options` begin with the tier.
fn sampled(options: &str, steps: &str) -> Command {
    let (program, cubin) = (program("sampled"), fixture("flag_spin.cubin"));
    let words: Vec<&str> = [&*program, &cubin].into_iter().chain(steps.split(' ')).collect();
    let mut command = run(&format!("--pc {options}"), &words);
    command.env("GPUWHY_CUPTI", whole_cupti());
    command
}

fn report_of(folder: impl AsRef<std::ffi::OsStr>) -> Value {
    let output = command(GPUWHY).args(["report", "--json"]).arg(folder).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The job must end well. Gives its report, and its exit report with a space at each end.
#[track_caller]
fn complete(command: &mut Command) -> (Job, Value, String) {
    let (job, status) = Job::complete(command);
    assert_eq!(status.code(), Some(0), "{}", job.read("stderr"));
    let report = report_of(job.path("out"));
    let counters = format!(" {} ", report["processes"][0]["trace"]["exit_report"].as_str().unwrap());
    (job, report, counters)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
