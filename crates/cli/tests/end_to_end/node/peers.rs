//! Prometheus's own tools judge what the sampler reads and what it writes.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::support::*;
use crate::job::{Job, assert_has, run, text};
use crate::testkit::program;

fn metric(page: &str, name: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn node_exporter_reads_the_same_tree_the_same_way_and_serves_our_file() {
    let Some(exporter) = tool("bin/prometheus-node-exporter") else { return };
    let mut job = Job::start_in(node(), &mut sample("--sysfs sys --prometheus gpuwhy.prom"));
    ["infiniband mlx5_0:1 rate", "amdgpu card0 power"].iter().for_each(|name| await_series(&mut job, name));
    stop(&mut job);

    let mut command = Command::new(exporter);
    command.args(["--web.listen-address=127.0.0.1:0", "--collector.disable-defaults"]);
    command.args(["infiniband", "drm", "hwmon", "textfile"].map(|name| format!("--collector.{name}")));
    command.arg("--path.sysfs").arg(job.path("sys")).arg("--collector.textfile.directory").arg(job.path(""));
    let mut exporter = Job::start(&mut command);
    let port = exporter.wait_for("its port", |exporter| {
        let log = exporter.read("stderr");
        log.split_once("address=127.0.0.1:")?.1.split_once('\n')?.0.parse::<u16>().ok()
    });
    let (mut socket, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut page).unwrap();

    let port = |name| format!(r#"node_infiniband_{name}{{device="mlx5_0",port="1"}}"#);
    let hwmon = |name: &str| {
        page.lines().find(|line| line.starts_with(name)).unwrap().rsplit_once(' ').unwrap().0.to_owned()
    };
    for (ours, theirs) in [
        ("infiniband mlx5_0:1 port_xmit_data", port("port_data_transmitted_bytes_total")),
        ("infiniband mlx5_0:1 port_rcv_data", port("port_data_received_bytes_total")),
        ("infiniband mlx5_0:1 port_xmit_packets", port("port_packets_transmitted_total")),
        ("infiniband mlx5_0:1 port_xmit_wait", port("port_transmit_wait_total")),
        ("infiniband mlx5_0:1 link_downed", port("link_downed_total")),
        ("infiniband mlx5_0:1 rate", port("rate_bytes_per_second")),
        ("amdgpu card0 memory_used", r#"node_drm_memory_vram_used_bytes{card="card0"}"#.into()),
        ("amdgpu card0 memory_total", r#"node_drm_memory_vram_size_bytes{card="card0"}"#.into()),
        ("amdgpu card0 power", hwmon("node_hwmon_power_watt{")),
        ("amdgpu card0 temperature", hwmon("node_hwmon_temp_celsius{")),
        ("amdgpu card0 power", r#"gpuwhy_amdgpu_power_watts{device="card0"}"#.into()),
    ] {
        assert_eq!(metric(&page, &theirs), Some(last(&job, ours).unwrap()), "{theirs} in\n{page}");
    }
    let busy = metric(&page, r#"node_drm_gpu_busy_percent{card="card0"}"#);
    assert_eq!(busy.map(|percent| percent / 100.0), last(&job, "amdgpu card0 utilization"));
    assert_eq!(
        metric(&page, r#"node_infiniband_port_data_transmitted_bytes_total{device="mlx5_1",port="1"}"#),
        None
    );
    assert_eq!(metric(&page, "node_textfile_scrape_error"), Some(0.0));
}

#[test]
fn the_prometheus_file_follows_a_stall_and_passes_promtool() {
    let options = format!("--sysfs sys --prometheus gpuwhy.prom {}", probe("well", &[]));
    let mut job = Job::start_in(node(), with_nvml(&mut run(&options, &[&program("hang"), "sync"])));
    await_series(&mut job, "nvml gpu0 power");
    put(job.path("nvml/0.xid"), 13);
    job.wait_for_text("gpuwhy.prom", r#"gpuwhy_nvml_xids_total{device="gpu0",xid="13"} 1"#);
    job.wait_for("a stall", |job| {
        metric(&job.read("gpuwhy.prom"), "gpuwhy_stall_seconds").filter(|seconds| *seconds >= 1.0)
    });
    assert!(job.end().success());
    let page = job.read("gpuwhy.prom");
    assert_eq!(["gpuwhy_stall_seconds", "gpuwhy_running"].map(|name| metric(&page, name)), [Some(0.0); 2]);
    assert_has(
        &page,
        &[r#"gpuwhy_plugin_value{source="well",device="fan \"0\"\n",metric="power",unit="watts"} 1.5"#],
    );
    assert_eq!(job.path("gpuwhy.prom").metadata().unwrap().permissions().mode() & 0o777, 0o644);

    let Some(promtool) = tool("bin/promtool") else { return };
    let file = File::open(job.path("gpuwhy.prom")).unwrap();
    let checked = Command::new(promtool).args(["check", "metrics"]).stdin(file).output().unwrap();
    assert!(checked.status.success(), "{}{}", text(&checked.stdout), text(&checked.stderr));
}

#[test]
fn a_prometheus_file_that_cannot_be_written_gets_one_line() {
    let (job, status) =
        Job::complete(&mut run("--prometheus missing/gpuwhy.prom", &[&program("steps"), "1"]));
    assert!(status.success() && job.read("stderr").lines().count() == 1);
    assert_has(job.read("stderr"), &["cannot write", "missing/gpuwhy.prom", "No such file"]);
}
