//! Programs built against `gpuwhy sdk`, alone and under `gpuwhy run`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use gpuwhy_recording::SpanKind;
use serde_json::{Value, json};

use crate::job::{GPUWHY, Job, assert_has, command, run};
use crate::testkit::{compile, cupti, driver};
use crate::tracer::traced;

static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    let sdk = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdk");
    assert!(command(GPUWHY).arg("sdk").arg(&sdk).output().unwrap().status.success());
    sdk
});

fn build(source: &str, output: &str) -> String {
    let (sdk, driver) = (SDK.display(), driver().join("libcuda.so.1"));
    let flags = format!(
        "-I{sdk}/include -L{sdk}/lib -Wl,--as-needed,-rpath,{sdk}/lib -lcupti_collector {}",
        driver.display()
    );
    compile("cc", source, output, &flags.split(' ').collect::<Vec<_>>()).to_str().unwrap().into()
}

fn collect(command: &mut Command) -> (Job, Value) {
    let (job, status) = Job::complete(command.env("GPUWHY_CUPTI", cupti()));
    assert!(status.success(), "{}", job.read("stderr"));
    let json = serde_json::from_str(&job.read("collected.json")).unwrap();
    (job, json)
}

fn column(json: &Value, list: &str, key: &str) -> Vec<Value> {
    json[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn work_counts_towards_the_phase_that_launched_it_however_the_program_is_run() {
    let program = build("programs/collected.c", "collected");
    for (mut command, recorded) in
        [(command(&program), None), (run("", &[&program]), Some(0)), (traced("", &[&program]), Some(26))]
    {
        let (job, json) = collect(&mut command);
        assert_eq!(job.read("stderr"), "");
        assert_eq!(
            column(&json, "phases", "name")[..5],
            ["outer", "in \"quotes\"\\\n\x1b", "own thread", "waits", "many"]
        );
        assert_eq!(column(&json, "phases", "kernel_count"), [&[3, 1, 1, 0][..], &[1; 20]].concat());
        assert_eq!(json["phases"][3]["memcpy_bytes"], 12);
        assert_eq!((&json["platform"], &json["hw_coherent_uma"]), (&json!("standard"), &json!(false)));
        assert_eq!(column(&json, "kinds", "status")[12..], ["enabled", "disabled", "enabled", "disabled"]);
        let stdout = job.read("stdout");
        assert_has(
            &stdout,
            &[
                "=== CUPTI Collector — Kind Status ===\nPlatform : standard",
                "KERNEL                         OK               25",
                "=== Phase Summary ===",
            ],
        );
        assert!(
            stdout.contains("\n  kernels=0  memcpy_bytes=12  runtime=0  driver=1  sync=0  memory2=0\n")
                && !stdout.contains('\x1b')
        );
        if let Some(kernels) = recorded {
            let count = |kind| {
                job.tracks().iter().flat_map(|(_, _, spans)| spans).filter(|span| span.kind == kind).count()
            };
            assert_eq!((count(SpanKind::Phase), count(SpanKind::Kernel)), (24, kernels));
        }
    }
}

#[test]
fn on_gb10_three_kinds_are_skipped() {
    let mut command = command(&build("programs/collected.c", "collected"));
    let (job, json) = collect(command.env("STANDIN_GB10", "13000").env("STANDIN_REFUSES", ",10,46,"));
    assert_eq!(
        (&json["platform"], &json["hw_coherent_uma"]),
        (&json!("HARDWARE_COHERENT_UMA"), &json!(true))
    );
    assert_eq!(
        column(&json, "kinds", "status")[10..],
        ["enabled", "failed", "enabled", "skipped", "skipped", "skipped"]
    );
    assert_has(
        job.read("stdout"),
        &["HARDWARE_COHERENT_UMA (GB10)", "CONCURRENT_KERNEL              SKIPPED           0"],
    );
    assert_has(job.read("stderr"), &["kernels now run one at a time", "no PCIE records"]);
}

#[test]
fn without_a_gpu_init_fails_and_the_rest_is_harmless() {
    let mut command = command(&build("programs/collected_nothing.c", "collected_nothing"));
    let (job, status) = Job::complete(command.env_remove("LD_LIBRARY_PATH").env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(
        (status.code(), job.read("stdout").as_str(), job.read("stderr").lines().count()),
        (Some(0), "", 1)
    );
}

#[test]
fn the_c_example_runs() {
    let example = build(SDK.join("examples/phases.c").to_str().unwrap(), "example");
    let (job, status) = Job::complete(command(&example).env("GPUWHY_CUPTI", cupti()));
    assert!(status.success());
    assert_has(job.read("stdout"), &["Phase: fill", "memset=1", "read back copied 4096 bytes"]);
}
