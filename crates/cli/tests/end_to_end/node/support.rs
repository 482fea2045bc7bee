//! Stand-ins for the sampler's sources, and ways to see what it has recorded.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::Node;
use gpuwhy_recording::telemetry::Telemetry;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::job::{GPUWHY, Job, command, signal, skip};
use crate::testkit::{compile, driver};

const SHARED: [&str; 2] = ["-shared", "-fPIC"];

/// `gpuwhy sample`, reading ten times a second. `options` are split at spaces.
pub fn sample(options: &str) -> Command {
    let mut sample = command(GPUWHY);
    sample.args(["sample", "-o", "out"]).args(options.split_whitespace()).env("GPUWHY_PERIOD", "100ms");
    sample
}

#[track_caller]
pub fn stop(job: &mut Job) {
    signal(job.pid(), Signal::TERM);
    assert!(job.exit().success(), "{}", job.read("stderr"));
}

pub fn library(source: &str, output: &str, flags: &[&str]) -> String {
    compile("cc", source, output, &[&SHARED, flags].concat()).to_str().unwrap().into()
}

/// The option that loads `plugins/probe.c` under this name.
pub fn probe(mode: &str, flags: &[&str]) -> String {
    let define = format!("-DMODE=\"{mode}\"");
    let flags = [&[&define, "-Wno-unused-function"], flags].concat();
    format!("--plugin {}", library("plugins/probe.c", &format!("plugins/lib{mode}.so"), &flags))
}

pub fn with_nvml(command: &mut Command) -> &mut Command {
    let nvml = PathBuf::from(library("libnvidia-ml.c", "nvml/libnvidia-ml.so.1", &[]));
    let folders = std::env::join_paths([nvml.parent().unwrap(), &driver()]).unwrap();
    command.env("LD_LIBRARY_PATH", folders).env("GPUWHY_PERIOD", "100ms")
}

/// What `scripts/setup-telemetry` installs, or `None` after saying that the test is skipped.
pub fn tool(name: &str) -> Option<PathBuf> {
    let tools = std::env::var_os("GPUWHY_TEST_TOOLS").map(PathBuf::from);
    let found = tools.map(|tools| tools.join("telemetry").join(name)).filter(|path| path.exists());
    if found.is_none() {
        skip(&format!(
            "{name} is not under $GPUWHY_TEST_TOOLS/telemetry; scripts/setup-telemetry installs it"
        ));
    }
    found
}

/// No reader sees the file empty.
pub fn put(path: impl AsRef<Path>, content: impl ToString) {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    fs::write(&draft, content.to_string() + "\n").unwrap();
    draft.persist(path).unwrap();
}

pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(path, content)| put(folder.path().join(path), content));
    folder
}

pub const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";
pub const CARD: &str = "sys/class/drm/card0/device";

/// A synthetic node with two InfiniBand adapters, a Slingshot adapter, and an AMD GPU beside another maker's.
pub fn node() -> TempDir {
    let folder = folder_with(&[
        ("run/cxi/cxi0/nacks", "5"),
        ("sys/class/drm/card0-DP-1/device/uevent", "DRIVER=amdgpu"),
    ]);
    let files = |under: &str, files: &[(&str, &str)]| {
        files.iter().for_each(|(name, content)| put(folder.path().join(under).join(name), content));
    };
    for (adapter, state, data) in [("mlx5_0", "4: ACTIVE", "1000"), ("mlx5_1", "1: DOWN", "N/A (no PMA)")] {
        files(
            &format!("sys/class/infiniband/{adapter}"),
            &[("fw_ver", "28.39.1002"), ("board_id", "MT_0"), ("hca_type", "MT4129")],
        );
        files(
            &format!("sys/class/infiniband/{adapter}/ports/1"),
            &[
                ("state", state),
                ("phys_state", "5: LinkUp"),
                ("rate", "400 Gb/sec (4X NDR)"),
                ("counters/port_xmit_data", data),
                ("counters/port_rcv_data", "2500"),
                ("counters/port_xmit_packets", "77"),
                ("counters/port_xmit_wait", "12"),
                ("counters/link_downed", "3"),
                ("counters/VL15_dropped", "9"),
                ("hw_counters/local_ack_timeout_err", "40"),
            ],
        );
    }
    let telemetry = [
        ("telemetry/pct_sct_timeouts", "17@1712345678.123456789"),
        ("telemetry/hni_sts_tx_ok_octets", "8@1.0"),
    ];
    files("sys/devices/cxi0/device", &[telemetry[0], telemetry[1], ("port/0/link/state", "up")]);
    fs::create_dir(folder.path().join("sys/class/cxi")).unwrap();
    std::os::unix::fs::symlink("../../devices/cxi0", folder.path().join("sys/class/cxi/cxi0")).unwrap();
    files(
        CARD,
        &[
            ("uevent", "DRIVER=amdgpu\nPCI_CLASS=38000"),
            ("gpu_busy_percent", "37"),
            ("mem_info_vram_used", "1073741824"),
            ("mem_info_vram_total", "68702699520"),
            ("hwmon/hwmon3/name", "amdgpu"),
            ("hwmon/hwmon3/power1_input", "212500000"),
            ("hwmon/hwmon3/temp1_input", "54500"),
            ("ras/umc_err_count", "ue: 1\nce: 6"),
        ],
    );
    files("sys/class/drm/card1/device", &[("uevent", "DRIVER=ast")]);
    fs::create_dir(folder.path().join("sys/class/hwmon")).unwrap();
    std::os::unix::fs::symlink(
        "../drm/card0/device/hwmon/hwmon3",
        folder.path().join("sys/class/hwmon/hwmon3"),
    )
    .unwrap();
    folder
}

fn telemetry(job: &Job) -> Telemetry {
    Recording::open(&job.path("out")).map(|recording| Telemetry::of(&recording)).unwrap_or_default()
}

/// By "source device metric".
pub fn values(job: &Job) -> BTreeMap<String, Vec<f64>> {
    let (telemetry, mut all) = (telemetry(job), BTreeMap::<String, Vec<f64>>::new());
    for node in telemetry.nodes() {
        telemetry.read(&node.host, &mut Vec::new(), |series, points| {
            let name = format!("{} {} {}", series.source, series.device, series.metric);
            all.entry(name).or_default().extend(points.iter().map(|point| point.value));
        });
    }
    all
}

pub fn last(job: &Job, name: &str) -> Option<f64> {
    values(job).get(name)?.last().copied()
}

#[track_caller]
pub fn await_series(job: &mut Job, name: &str) {
    job.wait_for(name, |job| last(job, name));
}

#[track_caller]
pub fn await_value(job: &mut Job, name: &str, value: f64) {
    job.wait_for(&format!("{name} = {value}"), |job| last(job, name).filter(|last| *last == value));
}

#[track_caller]
pub fn await_node(job: &mut Job, what: &str, is_so: impl Fn(&Node) -> bool) {
    job.wait_for(what, |job| telemetry(job).nodes().into_iter().any(&is_so).then_some(()));
}

/// The live processes in the job's folder that run this hidden command.
pub fn helpers(job: &Job, hidden: &str) -> Vec<u32> {
    let (folder, start) = (job.path("").canonicalize().unwrap(), format!("gpuwhy\0{hidden}\0"));
    let is_it = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| words.starts_with(start.as_bytes()))
            && fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == folder)
    };
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(is_it).collect()
}

/// One that is just starting a source has a twin for a moment.
#[track_caller]
pub fn the_sampler(job: &mut Job) -> u32 {
    job.wait_for("one sampler", |job| <[u32; 1]>::try_from(helpers(job, "sampler")).ok())[0]
}

pub fn are_all_gone(job: &Job) -> bool {
    helpers(job, "sampler").is_empty() && helpers(job, "source").is_empty()
}
