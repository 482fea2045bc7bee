//! What the store keeps within its bound, and how the reader tells runs apart.

use std::path::Path;

use gpuwhy_recording::snapshot::{Gap, Process, Snapshot};
use gpuwhy_recording::{Call, Error, FORMAT, Incident, MIN_KEEP, Manifest, Recording, Store};
use gpuwhy_ring::Op;

fn noise(n: u64) -> u64 {
    n.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

fn call(n: u64) -> Call {
    let function = "cuLaunchKernel".into();
    Call { start_ns: n, tid: 1, op: Op::Launch, function, a: noise(n), ..Call::default() }
}

fn store(job: &Path, started_unix_ms: u64, updated_unix_ms: u64) -> Store {
    let store = Store::create(job, "watcher", MIN_KEEP).unwrap();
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
        store.save_incident(child as u32, &Incident { snapshot, resumed_after_ms: None }).unwrap();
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
    assert_eq!(recording.incidents(&mut gaps).last().unwrap().snapshot.taken_unix_ms, 300);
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
fn a_first_status_replaces_an_earlier_runs_and_not_a_neighbours() {
    let job = tempfile::tempdir().unwrap();
    let (store, path) = (Store::create(job.path(), "own", 1 << 20).unwrap(), job.path().join("status.json"));
    store.save_first_status(b"first", 0).unwrap();
    let written = std::time::UNIX_EPOCH + std::time::Duration::from_millis(5000);
    std::fs::File::open(&path).unwrap().set_modified(written).unwrap();
    for (joined_ms, expected) in [(4000, "first"), (6000, "second")] {
        store.save_first_status(b"second", joined_ms).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
    }
    assert_eq!(std::fs::read_dir(store.folder()).unwrap().count(), 0);
}
