//! What the store keeps within its bound, and how the reader tells runs apart.

use std::path::Path;

use gpuwhy_recording::snapshot::{Gap, Process, Snapshot};
use gpuwhy_recording::{
    Call, Error, FORMAT, Incident, MIN_KEEP, Manifest, Recording, Store, withdraw_status,
};
use gpuwhy_ring::Op;
use serde_json::{Value, json};

fn noise(n: u64) -> u64 {
    n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

fn call(n: u64) -> Call {
    let function = "cuLaunchKernel".into();
    Call { start_ns: n, tid: 1, op: Op::Launch, function, a: noise(n), ..Call::default() }
}

fn store(job: &Path, started_unix_ms: u64, updated_unix_ms: u64) -> Store {
    let mut store = Store::create(job, "watcher", MIN_KEEP).unwrap();
    store.save_manifest(&Manifest { started_unix_ms, updated_unix_ms, ..Manifest::default() }).unwrap();
    store
}

#[test]
fn ended_children_and_incidents_count_against_their_ranks_bound() {
    let job = tempfile::tempdir().unwrap();
    let mut store = store(job.path(), 1, 2);
    let of_rank = |rank| Process { rank: Some(rank), ..Process::default() };
    store.append(0, &[call(0)], &[], &of_rank(1)).unwrap();
    for child in 1..=300 {
        store
            .append(child, &(child * 200..(child + 1) * 200).map(call).collect::<Vec<_>>(), &[], &of_rank(0))
            .unwrap();
        store.close(child);
        let gaps = (0..300).map(|n| Gap::new(noise(child + n).to_string(), "")).collect();
        let snapshot = Snapshot { taken_unix_ms: child, gaps, ..Snapshot::default() };
        store
            .save_incident(child as u32, &Incident { snapshot: snapshot.into(), resumed_after_ms: None })
            .unwrap();
    }
    let files = store
        .folder()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len().next_multiple_of(4096));
    assert!(
        files.sum::<u64>() <= MIN_KEEP + MIN_KEEP / 4,
        "the second rank adds only its share for incidents"
    );

    let (recording, mut gaps, mut kept) = (Recording::open(job.path()).unwrap(), Vec::new(), Vec::new());
    recording.each_call(&mut gaps, |_, call| kept.push(call.start_ns));
    assert_eq!(
        (kept[0], kept[kept.len() - 1]),
        (0, 301 * 200 - 1),
        "a busy rank pushes out no other's calls"
    );
    assert!(kept[1..].windows(2).all(|pair| pair[1] == pair[0] + 1) && kept.len() > 5000);
    let taken: Vec<u64> = recording.incidents(&mut gaps).iter().map(|it| it.snapshot.taken_unix_ms).collect();
    assert_eq!((taken[0], taken[taken.len() - 1]), (1, 300), "the first and the latest stay");
    assert!(taken.len() < 100);
    assert_eq!(gaps, []);
}

#[test]
fn watchers_that_overlap_are_one_run() {
    let job = tempfile::tempdir().unwrap();
    for (started, updated) in [(10, 20), (30, 50), (40, 45), (48, 60)] {
        store(job.path(), started, updated);
    }
    let recording = Recording::open(job.path()).unwrap();
    assert_eq!((recording.watchers.len(), recording.earlier.len()), (3, 1));
    assert_eq!(Recording::open(&recording.earlier[0]).unwrap().watchers[0].manifest.started_unix_ms, 10);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let job = tempfile::tempdir().unwrap();
    std::fs::write(job.path().join("run.json"), format!(r#"{{"format": {}, "host": []}}"#, FORMAT + 1))
        .unwrap();
    assert!(matches!(Recording::open(job.path()), Err(Error::TooNew { found, .. }) if found == FORMAT + 1));
}

#[test]
fn a_damaged_incident_is_never_misread() {
    let job = tempfile::tempdir().unwrap();
    let mut store = store(job.path(), 1, 2);
    let gaps = (0..8).map(|n| Gap::new(noise(n).to_string(), "")).collect();
    let incident =
        Incident { snapshot: Snapshot { gaps, ..Snapshot::default() }.into(), resumed_after_ms: None };
    store.save_incident(1, &incident).unwrap();
    let path = store.folder().join("incident-000001.json.zst");
    let whole = std::fs::read(&path).unwrap();
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        std::fs::write(&path, bytes).unwrap();
        let mut gaps = Vec::new();
        match &Recording::open(job.path()).unwrap().incidents(&mut gaps)[..] {
            [] => assert!(gaps[0].why.contains("damaged"), "{gaps:?}"),
            read => assert_eq!(read, std::slice::from_ref(&incident), "bit {bit}"),
        }
    }
}

/// Its kind and its time.
fn status(job: &Path) -> (String, u64) {
    let status: Value = serde_json::from_slice(&std::fs::read(job.join("status.json")).unwrap()).unwrap();
    (status["kind"].as_str().unwrap().into(), status["updated_unix_ms"].as_u64().unwrap())
}

#[test]
fn a_first_status_replaces_an_earlier_runs_and_not_a_neighbours() {
    let job = tempfile::tempdir().unwrap();
    let mut store = Store::create(job.path(), "own", 1 << 20).unwrap();
    store.save_first_status(&json!({ "kind": "first" }), 1, 0).unwrap();
    let written = std::time::UNIX_EPOCH + std::time::Duration::from_millis(5000);
    std::fs::File::open(job.path().join("status.json")).unwrap().set_modified(written).unwrap();
    for (joined_ms, expected) in [(4000, "first"), (6000, "second")] {
        store.save_first_status(&json!({ "kind": "second" }), 2, joined_ms).unwrap();
        assert_eq!(status(job.path()).0, expected);
    }
    let folder = store.folder().to_owned();
    drop(store);
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn the_status_is_refreshed_by_its_author_and_by_another_once_that_has_gone() {
    let job = tempfile::tempdir().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| store(job.path(), 1, 2));
    first.save_status(&json!({ "kind": "healthy" }), 100).unwrap();
    second.save_status(&json!({ "kind": "gpu-wait" }), 101).unwrap();
    for now in 110..130 {
        second.refresh_status(now);
        first.refresh_status(now + 500);
        assert_eq!(status(job.path()), ("gpu-wait".into(), now));
    }
    (200..=212).for_each(|now| first.refresh_status(now));
    assert_eq!(status(job.path()), ("gpu-wait".into(), 212));
}

#[test]
fn only_a_status_without_trouble_is_withdrawn() {
    let job = tempfile::tempdir().unwrap();
    for (kind, after) in [("healthy", ("unknown".into(), 2)), ("gpu-wait", ("gpu-wait".into(), 1))] {
        store(job.path(), 1, 2).save_status(&json!({ "kind": kind }), 1).unwrap();
        withdraw_status(job.path(), "It was killed", 2).unwrap();
        assert_eq!(status(job.path()), after);
    }
}
