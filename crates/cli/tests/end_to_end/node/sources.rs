//! The built-in sources, against stand-ins and synthetic trees.

use gpuwhy_recording::snapshot::{NodeEventKind, SourceState};

use super::support::*;
use crate::job::{Job, assert_has};

const GIB: f64 = (1u64 << 30) as f64;

#[track_caller]
fn assert_last(job: &Job, under: &str, expected: &[(&str, Option<f64>)]) {
    let values = values(job);
    for (name, value) in expected {
        assert_eq!(
            values.get(&format!("{under} {name}")).and_then(|all| all.last().copied()),
            *value,
            "{name}"
        );
    }
}

#[test]
fn sysfs_is_read_in_base_units_and_what_is_unsupported_is_absent() {
    let mut job = Job::start_in(node(), &mut sample("--sysfs sys"));
    for name in [
        "infiniband mlx5_0:1 link_up",
        "infiniband mlx5_1:1 link_up",
        "cxi cxi0 link_up",
        "amdgpu card0 power",
    ] {
        await_series(&mut job, name);
    }
    stop(&mut job);
    assert_last(
        &job,
        "infiniband",
        &[
            ("mlx5_0:1 port_xmit_data", Some(4000.0)),
            ("mlx5_0:1 port_xmit_packets", Some(77.0)),
            ("mlx5_0:1 local_ack_timeout_err", Some(40.0)),
            ("mlx5_0:1 rate", Some(50e9)),
            ("mlx5_0:1 link_up", Some(1.0)),
            ("mlx5_0:1 VL15_dropped", None),
            ("mlx5_1:1 link_up", Some(0.0)),
            ("mlx5_1:1 port_xmit_data", None),
        ],
    );
    let cxi = [
        ("pct_sct_timeouts", Some(17.0)),
        ("rh:nacks", Some(5.0)),
        ("link_up", Some(1.0)),
        ("pct_spt_timeouts", None),
    ];
    assert_last(&job, "cxi cxi0", &cxi);
    let amd = [
        ("utilization", Some(0.37)),
        ("memory_used", Some(GIB)),
        ("power", Some(212.5)),
        ("temperature", Some(54.5)),
    ];
    assert_last(&job, "amdgpu card0", &[&amd[..], &[("ecc_corrected", Some(6.0)), ("clock", None)]].concat());
    assert!(values(&job).keys().all(|name| !name.starts_with("amdgpu") || name.starts_with("amdgpu card0 ")));
    // The port that is down, and the errors that are counted, were so before.
    assert_eq!(job.explain_json("--json")["kind"], "healthy");
}

#[test]
fn counters_that_wrap_or_are_reset_never_fall() {
    let folder = node();
    let (name, file) =
        ("infiniband mlx5_0:1 port_xmit_packets", format!("{PORT}/counters/port_xmit_packets"));
    put(folder.path().join(&file), u32::MAX - 5);
    let mut job = Job::start_in(folder, &mut sample("--sysfs sys"));
    await_series(&mut job, name);
    for (raw, total) in [(100, 100.0), (7, 107.0)] {
        put(job.path(&file), raw);
        await_value(&mut job, name, 4.0 * GIB + total);
    }
    stop(&mut job);
}

#[test]
fn periods_and_counter_lists_can_be_set() {
    let folder = node();
    put(folder.path().join("list"), "# Ours\r\nhni_sts_tx_ok_octets\r\nrh:nacks");
    let options = "--sysfs sys --period 50ms,amdgpu=never --period heartbeat=1h --counters cxi=@list \
                   --counters infiniband=VL15_dropped --counters host=memory_total";
    let mut job = Job::start_in(folder, &mut sample(options));
    job.wait_for("many samples", |job| {
        values(job).get("cxi cxi0 rh:nacks").filter(|all| all.len() > 20).map(drop)
    });
    stop(&mut job);
    let values = values(&job);
    let of = |prefix: &str| values.keys().filter_map(|name| name.strip_prefix(prefix)).collect::<Vec<_>>();
    assert_eq!(of("cxi cxi0 "), ["hni_sts_tx_ok_octets", "link_up", "rh:nacks"]);
    assert_eq!(of("infiniband mlx5_0:1 "), ["VL15_dropped", "link_up", "rate"]);
    assert_eq!((of("host "), of("amdgpu")), (vec!["node memory_total"], vec![]));
    // One at the start, and one at the end.
    assert_eq!(values["heartbeat node beats"], [1.0, 2.0]);
}

#[test]
fn the_host_and_its_cgroup_are_read() {
    let folder = folder_with(&[
        ("sys/fs/cgroup/cpu.stat", "usage_usec 2500000\nnr_periods 10\nnr_throttled 4\nthrottled_usec 1500"),
        ("sys/fs/cgroup/memory.events", "oom 3\noom_kill 2\noom_group_kill 0"),
        ("sys/fs/cgroup/memory.max", "max"),
        (
            "sys/fs/cgroup/memory.pressure",
            "some avg10=0.00 avg60=0.00 avg300=0.00 total=250000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=1",
        ),
    ]);
    let mut job = Job::start_in(folder, &mut sample("--sysfs sys"));
    await_series(&mut job, "host node cpu_utilization");
    stop(&mut job);
    let cgroup = [
        ("cpu_time", Some(2.5)),
        ("cpu_throttled", Some(0.0015)),
        ("oom_kills", Some(2.0)),
        ("memory_pressure", Some(0.25)),
    ];
    assert_last(&job, "host cgroup", &[&cgroup[..], &[("memory_limit", None)]].concat());
    let system = rustix::system::sysinfo();
    assert_last(
        &job,
        "host node",
        &[("memory_total", Some(system.totalram as f64 * f64::from(system.mem_unit)))],
    );
}

#[test]
fn nvml_is_read_in_base_units() {
    let folder = folder_with(&[
        ("nvml/0.temperature", "unsupported"),
        ("nvml/0.throttle", "64"),
        ("nvml/0.energy", "2185424"),
    ]);
    let mut job = Job::start_in(folder, with_nvml(&mut sample("")));
    await_series(&mut job, "nvml gpu0 pcie_sent");
    stop(&mut job);
    assert_last(
        &job,
        "nvml gpu0",
        &[
            ("utilization", Some(1.0)),
            ("memory_used", Some(3.0 * GIB)),
            ("power", Some(125.075)),
            ("energy", Some(2185.424)),
            ("clock", Some(1.98e9)),
            ("throttled_thermal", Some(1.0)),
            ("throttled_power_cap", Some(0.0)),
            ("ecc_uncorrected", Some(2.0)),
            ("pcie_sent", Some(10240.0)),
            ("nvlinks_up", Some(2.0)),
            ("nvlink_replays", Some(6.0)),
            ("nvlink_received", Some(139.0 * 1024.0)),
            ("temperature", None),
            ("memory_clock", None),
            ("pcie_width", None),
        ],
    );
}

#[test]
fn a_gpu_that_blocks_nvml_delays_no_other_and_its_xids_still_come() {
    let folder = folder_with(&[("nvml/count", "2"), ("nvml/0.block", "")]);
    let mut job = Job::start_in(folder, with_nvml(&mut sample("")));
    job.wait_for_text("stderr", "the source nvml is stuck");
    put(job.path("nvml/1.power"), 5000);
    put(job.path("nvml/0.xid"), 119);
    await_value(&mut job, "nvml gpu1 power", 5.0);
    job.wait_for_text("stderr", "raised Xid 119: its firmware does not answer");
    assert_eq!(last(&job, "nvml gpu0 power"), None);
    stop(&mut job);
    assert_eq!(job.explain("").status.code(), Some(3));
    job.wait_for("the helpers' end", |job| are_all_gone(job).then_some(()));
}

#[test]
fn a_lost_gpu_new_ecc_errors_and_a_fallen_nvlink_are_events_and_a_crash_costs_only_nvml() {
    let mut job = Job::start_in(folder_with(&[("nvml/count", "2")]), with_nvml(&mut sample("")));
    ["nvml gpu0 nvlinks_up", "nvml gpu1 nvlinks_up"].iter().for_each(|name| await_series(&mut job, name));
    [("0.lost", 1), ("1.uncorrected", 3), ("1.link1", 0)]
        .iter()
        .for_each(|(file, value)| put(job.path("nvml").join(file), value));
    await_node(&mut job, "three events", |node| {
        let has = |kind, device: &str| {
            node.events.iter().any(|event| (event.kind, &*event.device, event.count) == (kind, device, 1))
        };
        has(NodeEventKind::GpuLost, "gpu0")
            && has(NodeEventKind::Ecc, "gpu1")
            && has(NodeEventKind::LinkDown, "gpu1")
    });
    let sampler = the_sampler(&mut job);
    put(job.path("nvml/1.crash"), "");
    await_node(&mut job, "the crash", |node| {
        node.sources.iter().any(|source| source.state == SourceState::Crashed)
    });
    assert_eq!(the_sampler(&mut job), sampler);
    stop(&mut job);
    assert_has(job.read("stderr"), &["the source nvml is left out, because it crashed with SIGABRT"]);
}

#[test]
fn level_zero_is_read_through_the_real_loader() {
    let Some(loader) = tool("level-zero/lib") else { return };
    let driver = library("libze_driver.c", "level-zero/libze_stand_in.so", &[]);
    let mut job = Job::start(sample("").env("LD_LIBRARY_PATH", loader).env("ZE_ENABLE_ALT_DRIVERS", driver));
    await_series(&mut job, "level-zero gpu0.1 power");
    put(job.path("port-failed"), "");
    job.wait_for_text("stderr", "The link of GPU 0, port 0 of");
    stop(&mut job);
    assert_last(
        &job,
        "level-zero",
        &[
            ("gpu0 power", Some(300.0)),
            ("gpu0.1 power", Some(100.0)),
            ("gpu0 utilization", Some(0.25)),
            ("gpu0.0 clock", Some(1.6e9)),
            ("gpu0.1 clock", Some(0.9e9)),
            ("gpu0.1 clock_max", Some(1.6e9)),
            ("gpu0.1 throttled_thermal", Some(1.0)),
            ("gpu0 memory_used", Some(8.0 * GIB)),
            ("gpu0 memory_read", Some(2000.0)),
            ("gpu0:port0 sent", Some(222.0)),
            ("gpu0:port0 link_up", Some(0.0)),
            ("gpu0 memory_clock", None),
            ("gpu0 temperature", None),
        ],
    );
}
