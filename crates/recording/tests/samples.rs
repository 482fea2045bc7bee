//! Samples and cubins within `--keep`. The data is synthetic.

use std::path::Path;

use gpuwhy_recording::samples::{self, Function, Row, SampleStore, Samples};
use gpuwhy_recording::{Manifest, Recording, Store};

const KEEP: u64 = 1 << 20;

fn noise(n: u64) -> u64 {
    (n ^ n >> 7).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// Two fit, and three do not.
fn cubin(hash: u64) -> Vec<u8> {
    (0..10_000).flat_map(|at| noise(hash << 32 | at).to_le_bytes()).collect()
}

fn open(job: &Path) -> SampleStore {
    let mut store = Store::create(job, "watcher", KEEP).unwrap();
    store.save_manifest(&Manifest::default()).unwrap();
    SampleStore::new(store.folder(), KEEP)
}

fn in_cubins(counts: &[u64]) -> Samples {
    Samples {
        functions: (0..counts.len() as u64)
            .map(|cubin| Function { cubin, symbol: format!("k{cubin}") })
            .collect(),
        rows: counts.iter().zip(0..).map(|(count, function)| Row(function, 0, 0, *count)).collect(),
        ..Samples::default()
    }
}

fn bytes(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

#[test]
fn the_most_sampled_cubins_are_kept_and_a_second_watcher_writes_none_again() {
    let job = tempfile::tempdir().unwrap();
    let mut store = open(job.path());
    for (counts, expected) in [([9, 5, 1], [true, true, false]), ([9, 5, 70], [true, false, true])] {
        store.save(1, &mut in_cubins(&counts)).unwrap();
        store.keep_cubins(|hash| Some((cubin(hash), Default::default()))).unwrap();
        let mut kept = Vec::new();
        samples::each(&Recording::open(job.path()).unwrap(), &mut Vec::new(), |_, cubins| {
            kept.extend(
                [0, 1, 2].map(|hash| cubins.read(hash).is_some_and(|read| read.unwrap() == cubin(hash))),
            );
        });
        assert_eq!(kept, expected);
        assert!(bytes(job.path()) <= KEEP / 4);
    }
    let mut second = open(job.path());
    second.save(1, &mut in_cubins(&[3])).unwrap();
    second.keep_cubins(|hash| panic!("cubin {hash} was asked for again")).unwrap();
}

#[test]
fn the_rarest_rows_go_and_are_counted_and_so_do_old_processes() {
    let job = tempfile::tempdir().unwrap();
    let mut store = open(job.path());
    let rows: Vec<Row> =
        (0..40_000).map(|at| Row(at as u32 % 3, 16 * at as u32, 0, 1 + noise(at) % 9999)).collect();
    let whole = Samples { rows, ..in_cubins(&[0; 3]) };
    for pid in 1..6 {
        store.save(pid.into(), &mut Samples { pid, ..whole.clone() }).unwrap();
    }
    assert!(bytes(job.path()) <= KEEP / 16 + 4096);
    let mut kept = Vec::new();
    samples::each(&Recording::open(job.path()).unwrap(), &mut Vec::new(), |samples, _| kept.push(samples));
    let last = kept.last().unwrap();
    let total = |samples: &Samples| samples.rows.iter().map(|row| row.3).sum::<u64>() + samples.thinned;
    assert_eq!((last.pid, total(last)), (5, total(&whole)));
    assert!(kept.len() < 5 && last.rows.len() > 1000);
    assert!(
        last.rows
            .iter()
            .all(|row| row.3 > 4000 && last.functions[row.0 as usize].cubin == u64::from(row.1 / 16 % 3))
    );
}
