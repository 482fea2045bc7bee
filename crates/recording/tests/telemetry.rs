//! The sampler's folder: its bound, its thinning, and what survives a kill. The samples are synthetic.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuwhy_recording::snapshot::{Gap, Node};
use gpuwhy_recording::telemetry::{Kind, Manifest, Point, Series, Telemetry, TelemetryStore};
use gpuwhy_recording::{Recording, Store};

const WEEK: u64 = 7 * 86_400;
const START_US: u64 = 1_800_000_000_000_000;

fn series(metric: &str, kind: Kind) -> Arc<Series> {
    Series { source: "s".into(), device: "d".into(), metric: metric.into(), unit: String::new(), kind }.into()
}

fn at(second: u64, value: f64) -> Point {
    Point { unix_us: START_US + second * 1_000_000, value }
}

fn store(job: &Path, room: u64) -> TelemetryStore {
    let watcher = gpuwhy_recording::Manifest { host: "n".into(), updated_unix_ms: 1, ..Default::default() };
    Store::create(job, "watcher", 1 << 20).unwrap().save_manifest(&watcher).unwrap();
    let mut store = TelemetryStore::open(job, "sampler", room).unwrap();
    store
        .save_manifest(&Manifest { node: Node { host: "n".into(), ..Node::default() }, gaps: Vec::new() })
        .unwrap();
    store
}

fn read(job: &Path) -> (BTreeMap<String, Vec<Point>>, Vec<Gap>) {
    let (mut all, mut gaps) = (BTreeMap::<String, Vec<Point>>::new(), Vec::new());
    let each =
        |series: &Series, points: &[Point]| all.entry(series.metric.clone()).or_default().extend(points);
    Telemetry::of(&Recording::open(job).unwrap()).read("n", &mut gaps, each);
    (all, gaps)
}

fn files(job: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        job.join("telemetry/sampler").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

fn noise(second: u64) -> f64 {
    (second.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 54)
        as f64
}

#[test]
fn a_week_stays_within_its_room_and_only_gets_thinner_with_age() {
    const ROOM: u64 = 128 << 10;
    let job = tempfile::tempdir().unwrap();
    let (mut store, mut energy) = (store(job.path(), ROOM), 0.0);
    let [power, joules, xid] =
        [("power", Kind::Gauge), ("energy", Kind::Counter), ("xid", Kind::Event)].map(|(m, k)| series(m, k));
    let seconds: Vec<u64> = (0..=WEEK).step_by(5).collect();
    for batch in seconds.chunks(200) {
        let mut samples = Vec::new();
        for &second in batch {
            energy += if second > 0 { 5.0 * noise(second) } else { 0.0 };
            samples
                .extend([(power.clone(), at(second, noise(second))), (joules.clone(), at(second, energy))]);
            samples.extend(
                [(100, 13.0), (105, 79.0), (200_000, 48.0)]
                    .iter()
                    .filter(|x| x.0 == second)
                    .map(|x| (xid.clone(), at(x.0, x.1))),
            );
        }
        store.append(&samples).unwrap();
        let on_disk: u64 =
            files(job.path()).iter().map(|file| file.metadata().unwrap().size().next_multiple_of(4096)).sum();
        assert!(on_disk + 2 * 4096 <= ROOM, "{on_disk}");
    }
    store.close().unwrap();

    let (all, gaps) = read(job.path());
    assert_eq!((&all["xid"], gaps), (&vec![at(100, 13.0), at(105, 79.0), at(200_000, 48.0)], vec![]));
    assert_eq!((all["energy"][0], all["energy"].last()), (at(0, 0.0), Some(&at(WEEK, energy))));
    let steps =
        || all["power"].windows(2).map(|pair| ((pair[1].unix_us - pair[0].unix_us) as f64 / 1e6, pair[1]));
    let integral: f64 = steps().map(|(step, point)| step * point.value).sum();
    assert!((integral / energy - 1.0).abs() < 1e-3, "{integral} {energy}");
    for (step, point) in steps() {
        let age = (at(WEEK, 0.0).unix_us - point.unix_us) as f64 / 1e6;
        assert!(step > 0.0 && step <= 10f64.max(age / 100.0), "a step of {step} s at an age of {age} s");
    }
    assert_eq!(all["power"].last(), Some(&at(WEEK, noise(WEEK))));
}

#[test]
fn a_successor_takes_over_after_a_kill_and_its_counters_go_on() {
    let (job, count) = (tempfile::tempdir().unwrap(), series("count", Kind::Counter));
    let mut first = store(job.path(), 1 << 20);
    (0..3).for_each(|second| first.append(&[(count.clone(), at(second, 10.0 * second as f64))]).unwrap());
    drop(first);
    let torn = fs::File::options().write(true).open(&files(job.path())[0]).unwrap();
    torn.set_len(torn.metadata().unwrap().len() - 1).unwrap();

    let mut second = TelemetryStore::open(job.path(), "sampler", 1 << 20).unwrap();
    second.append(&[(count.clone(), at(5, 1.0)), (count, at(6, 3.0))]).unwrap();
    let (all, gaps) = read(job.path());
    assert_eq!(all["count"], [at(0, 0.0), at(1, 10.0), at(5, 10.0), at(6, 12.0)]);
    assert!(gaps.len() == 1 && gaps[0].why.contains("cut short"));
}

#[test]
fn files_that_a_merge_had_not_yet_removed_are_read_once() {
    let (job, gauge) = (tempfile::tempdir().unwrap(), series("gauge", Kind::Gauge));
    store(job.path(), 1 << 20).append(&[(gauge.clone(), at(0, 1.0)), (gauge, at(1, 2.0))]).unwrap();
    let file = &files(job.path())[0];
    for name in ["00000000-00000001.samples", "00000001-00000001.samples"] {
        fs::copy(file, file.with_file_name(name)).unwrap();
    }
    assert_eq!(read(job.path()).0["gauge"], [at(0, 1.0), at(1, 2.0)]);
}
