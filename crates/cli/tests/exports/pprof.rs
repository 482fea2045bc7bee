//! The joined stacks, as `go tool pprof` reads them.

use std::path::Path;
use std::process::Command;

use crate::support::{export, gpuwhy, report, skip, succeeded, text};
use crate::synthetic::*;

/// Each stack's value and its frames from the innermost outwards. `None` without Go.
fn traces(profile: &Path, options: &[&str]) -> Option<Vec<(u64, String)>> {
    let output =
        Command::new("go").args(["tool", "pprof", "-traces", "-lines"]).args(options).arg(profile).output();
    let output = succeeded(output.inspect_err(|_| skip("go is not installed")).ok()?);
    assert_eq!(text(&output.stderr), "");
    let trace = |block: &str| {
        let lines: Vec<&str> =
            block.lines().skip(1).map(str::trim).filter(|line| !line.starts_with("stall:")).collect();
        let (value, innermost) = lines.first()?.split_once(' ')?;
        let value = value.trim_end_matches("ns").parse().unwrap();
        (value > 0).then(|| (value, [&[innermost.trim()], &lines[1..]].concat().join(" < ")))
    };
    Some(text(&output.stdout).split("-----------+").skip(1).filter_map(trace).collect())
}

fn called_from(tip: &str, line: u32) -> String {
    let torch = "_call_impl /v/lib/python3.12/site-packages/torch/nn/module.py:1700";
    format!("{tip} < {torch} < step /src/train.py:{line} < main /src/train.py:99")
}

#[test]
fn a_trace_gives_each_site_the_time_of_its_kernels() {
    let folder = record(&[2, 3].map(|steps| Script::steps(steps).with_sites("/src/train.py")));
    assert!(export(folder.path(), "job", "pprof", "profile").contains("among gpu_time, driver_time"));
    let Some(traces) = traces(&folder.path().join("profile"), &["-unit=ns"]) else { return };
    for expected in [(1_500_000, called_from("gemm", 11)), (1_500_000, called_from("gemm", 14))] {
        assert!(traces.contains(&expected), "{traces:#?}");
    }
    assert_eq!(traces.iter().map(|(ns, _)| ns).sum::<u64>(), 5 * 670_000);
}

#[test]
fn the_black_box_alone_gives_waits_and_launches() {
    let folder = record(&[Script { spans: Vec::new(), ..Script::steps(3) }.with_sites("/src/train.py")]);
    assert!(
        export(folder.path(), "job", "pprof", "profile").contains("among driver_time, wait_time, launches\n")
    );
    let profile = folder.path().join("profile");
    let Some(waits) = traces(&profile, &["-unit=ns", "-sample_index=wait_time"]) else { return };
    assert_eq!(waits, [(1_200_000, called_from("cuStreamSynchronize", 15))]);
    assert!(traces(&profile, &["-sample_index=launches"]).unwrap().contains(&(3, called_from("gemm", 14))));

    let empty = gpuwhy(record(&[]).path(), &["export", "job", "--format", "pprof", "-o", "profile"]);
    assert!(empty.status.code() == Some(1) && text(&empty.stderr).contains("nothing to export"));
}

#[test]
fn samples_are_dealt_to_their_kernels_sites_by_time_and_no_total_changes() {
    let folder = record_with_samples();
    export(folder.path(), "job", "pprof", "profile");
    let profile = folder.path().join("profile");
    let Some(samples) = traces(&profile, &[]) else { return };
    let times = traces(&profile, &["-unit=ns", "-sample_index=gpu_time"]).unwrap();
    let sum = |traces: &[(u64, String)], end: &str| -> u64 {
        traces.iter().filter(|(_, stack)| stack.ends_with(end)).map(|(value, _)| value).sum()
    };
    let hot = &report(folder.path(), "job")["pc_sampling"];
    assert_eq!(sum(&samples, ""), hot["samples"].as_u64().unwrap() + hot["unattributed"].as_u64().unwrap());
    assert_eq!([10, 11].map(|line| sum(&times, &called_from("", line))), [300_000, 100_000]);

    let hottest = &hot["kernels"][0]["lines"][0];
    let [first, second] =
        [10, 11].map(|line| called_from("increment /src/bench/gpu/triton_increment.py:10", line));
    assert_eq!(hottest["samples"], sum(&samples, &first) + sum(&samples, &second));
    assert!(sum(&samples, &first).abs_diff(3 * sum(&samples, &second)) < 50);
    assert!((sum(&times, &first) as f64 - 300_000.0 * hottest["share"].as_f64().unwrap()).abs() < 50.0);
}
