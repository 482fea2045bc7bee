//! Synthetic telemetry in the report and in the exports.

use std::sync::Arc;

use gpuwhy_recording::SpanKind;
use gpuwhy_recording::snapshot::{Node, NodeEvent, NodeEventKind, NodeGpu, Usage};
use gpuwhy_recording::telemetry::{Kind, Manifest, Point, Series, TelemetryStore};
use gpuwhy_ring::Op;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Checkers, export, gpuwhy, query, report, succeeded, text};
use crate::synthetic::*;

const SECOND: u64 = 1_000_000;

/// The job's GPU draws 100 W for a second and then 500 W for two, by its counter a tenth more. Its ranks
/// warm up in the first second, and train in the next two. Another job's GPU draws 700 W.
pub fn job(ranks: usize, pids: &[u32]) -> TempDir {
    let script = || {
        let mut script = Script::default();
        script.call(MAIN, Op::WaitStream, "cuStreamSynchronize", [0, 3 * SECOND]);
        script.phase("warm-up", [0, SECOND]);
        script.phase("train", [SECOND, 3 * SECOND]);
        script.span(SpanKind::Phase, AUTOGRAD, "train", [SECOND, 2 * SECOND]);
        script
    };
    let folder = record(&(0..ranks).map(|_| script()).collect::<Vec<_>>());
    let mut store = TelemetryStore::open(&folder.path().join("job"), "sampler", 1 << 20).unwrap();
    for (device, metric, unit, kind, points) in [
        ("gpu0", "power", "watts", Kind::Gauge, &[(0, 90.0), (1, 100.0), (2, 500.0), (3, 500.0)][..]),
        ("gpu0", "energy", "joules", Kind::Counter, &[(0, 5000.0), (3, 6210.0)]),
        ("gpu1", "power", "watts", Kind::Gauge, &[(0, 700.0), (3, 700.0)]),
        ("gpu1", "xid", "", Kind::Event, &[(2, 31.0)]),
        ("'; drop table samples; --\x1b[2J", "odd", "\x1b", Kind::Gauge, &[(1, -0.5)]),
    ] {
        let series = Arc::new(Series {
            source: "nvml".into(),
            device: device.into(),
            metric: metric.into(),
            unit: unit.into(),
            kind,
        });
        let point = |&(second, value): &(u64, f64)| {
            (series.clone(), Point { unix_us: ns(second * SECOND) / 1000, value })
        };
        store.append(&points.iter().map(point).collect::<Vec<_>>()).unwrap();
    }
    let gpu = |device: &str, usage, pids: &[u32]| NodeGpu {
        source: "nvml".into(),
        device: device.into(),
        usage,
        pids: pids.into(),
        ..NodeGpu::default()
    };
    let (source, device, first_unix_ms) = ("nvml".into(), "gpu1".into(), START_MS + 2000);
    let xid = NodeEvent {
        kind: NodeEventKind::Xid,
        source,
        device,
        code: Some(31),
        count: 1,
        first_unix_ms,
        usage: Usage::Unused,
        ..NodeEvent::default()
    };
    let gpus = vec![gpu("gpu0", Usage::Used, pids), gpu("gpu1", Usage::Unused, &[])];
    let node = Node {
        host: "node".into(),
        started_unix_ms: START_MS,
        updated_unix_ms: START_MS + 3000,
        gpus,
        events: vec![xid],
        ..Node::default()
    };
    store.save_manifest(&Manifest { node, gaps: Vec::new() }).unwrap();
    folder
}

#[test]
fn phases_get_the_energy_of_the_jobs_gpus_however_many_ranks_share_them() {
    for (ranks, pids) in [(1, &[4000][..]), (2, &[4000]), (3, &[])] {
        let report = report(job(ranks, pids).path(), "job");
        let joules =
            |phase: &Value| (phase["name"].clone(), phase["energy_joules"].as_f64().unwrap().round());
        let phases: Vec<_> = report["phases"].as_array().unwrap().iter().map(joules).collect();
        assert_eq!(phases, [(json!("warm-up"), 110.0), (json!("train"), 1100.0)]);
        assert_eq!(report["telemetry"]["energy_joules"], 1210.0);
        assert_eq!(report["telemetry"]["nodes"][0]["gpus"][1]["energy_joules"], 2100.0);
    }
    assert_eq!(report(record(&[Script::steps(1)]).path(), "job")["telemetry"], Value::Null);
}

#[test]
fn a_window_has_its_own_samples_and_events_and_its_phases_their_energy() {
    let arguments = ["report", "job", "--json", "--from", "0.5", "--to", "1.5"];
    let report: Value =
        serde_json::from_slice(&succeeded(gpuwhy(job(1, &[4000]).path(), &arguments)).stdout).unwrap();
    let node = &report["telemetry"]["nodes"][0];
    let power = node["series"].as_array().unwrap().iter().find(|series| series["metric"] == "power").unwrap();
    assert_eq!([&power["samples"], &power["max"], &node["events"]], [&json!(1), &json!(100.0), &json!([])]);
    assert_eq!(
        [0, 1].map(|phase| report["phases"][phase]["energy_joules"].as_f64().unwrap().round()),
        [55.0, 275.0]
    );
}

#[test]
fn the_report_shows_the_jobs_gpus_and_the_nodes_events() {
    let folder = job(1, &[4000]);
    let screen = |words: &[&str]| text(&succeeded(gpuwhy(folder.path(), words)).stdout);
    let (short, all) = (screen(&["report", "job"]), screen(&["report", "job", "--all"]));
    let rows: Vec<String> =
        short.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "GPUs, 1.21 kJ in all Power Energy",
        "GPU 0 367 W 1.21 kJ",
        "warm-up 1 1.00 s 3.00 s 110 J",
        "After 2 s: GPU 1 of node raised Xid 31: a page fault. The job does not use it.",
    ] {
        assert!(rows.contains(&row.to_owned()), "{row:?} is not in\n{short}");
    }
    assert!(
        !short.contains("700 W") && all.contains("GPU 1, not the job's") && !all.contains('\x1b'),
        "{all}"
    );
}

#[test]
fn sqlite_has_the_view_and_every_sample() {
    let folder = job(1, &[4000]);
    let database = folder.path().join("job.db");
    std::fs::write(&database, "an older export").unwrap();
    assert!(export(folder.path(), "job", "sqlite", "job.db").contains("10 samples"));
    let columns = query(&database, "select name from pragma_table_info('telemetry')");
    assert_eq!(columns, json!([["time_ns"], ["host"], ["source"], ["device"], ["metric"], ["value"]]));
    assert_eq!(
        query(&database, "select * from telemetry where metric in ('energy', 'xid') order by time_ns"),
        json!([
            [ns(0), "node", "nvml", "gpu0", "energy", 5000.0],
            [ns(2 * SECOND), "node", "nvml", "gpu1", "xid", 31.0],
            [ns(3 * SECOND), "node", "nvml", "gpu0", "energy", 6210.0],
        ])
    );
    assert_eq!(
        query(&database, "select unit, kind from metrics where metric = 'energy'"),
        json!([["joules", "counter"]])
    );
    assert_eq!(query(&database, "select kind, code, device from node_events"), json!([["xid", 31, "gpu1"]]));
    assert_eq!(query(&database, "pragma integrity_check"), json!([["ok"]]));
    let piped =
        succeeded(gpuwhy(folder.path(), &["export", "job", "--format", "sqlite", "-o", "/dev/stdout"]));
    assert_eq!(piped.stdout, std::fs::read(&database).unwrap());

    let bare = record(&[Script::steps(1)]);
    assert!(export(bare.path(), "job", "sqlite", "db").contains("has no telemetry"));
    assert_eq!(query(&bare.path().join("db"), "select count(*) from telemetry"), json!([[0]]));
}

#[test]
fn perfetto_has_a_counter_track_for_each_series() {
    let Some(checkers) = Checkers::find() else { return };
    let folder = job(1, &[4000]);
    export(folder.path(), "job", "perfetto", "trace");
    let [counters, events] = checkers.query(
        &folder.path().join("trace"),
        [
            (
                "t.name, t.unit, count(*), sum(value), max(ts) - min(ts)",
                "from counter join counter_track t on t.id = track_id where t.name like 'nvml gpu%' group by t.name order by t.name",
            ),
            ("name, ts", "from slice where category = 'node'"),
        ],
    );
    let span = 3_000_000_000u64;
    assert_eq!(
        counters,
        json!([
            ["nvml gpu0 energy", "joules", 2, 11210.0, span],
            ["nvml gpu0 power", "watts", 4, 1190.0, span],
            ["nvml gpu1 power", "watts", 2, 1400.0, span]
        ])
    );
    assert_eq!(events, json!([["xid 31", ns(2 * SECOND)]]));
}
