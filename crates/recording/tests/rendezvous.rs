//! The rendezvous's files, as several watchers use them at once.

use std::sync::Barrier;

use gpuwhy_recording::rendezvous::{Files, Notice};
use gpuwhy_recording::snapshot::Snapshot;

fn watchers(job: &tempfile::TempDir, count: usize) -> Vec<Files> {
    (0..count).map(|number| Files::join(job.path(), None, &format!("node-{number}")).unwrap()).collect()
}

/// How many succeed when all try at the same moment.
fn race(watchers: &[Files], attempt: impl Fn(&Files) -> bool + Sync) -> usize {
    let start = Barrier::new(watchers.len());
    let (start, attempt) = (&start, &attempt);
    std::thread::scope(|scope| {
        let run = |files| {
            scope.spawn(move || {
                start.wait();
                attempt(files)
            })
        };
        let threads: Vec<_> = watchers.iter().map(run).collect();
        threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum()
    })
}

#[test]
fn exactly_one_wins_each_round_and_exactly_one_is_the_last_to_leave() {
    let job = tempfile::tempdir().unwrap();
    let watchers = watchers(&job, 8);
    for round in 1..=20 {
        assert_eq!(race(&watchers, |files| files.claim(round, &Notice::default()).unwrap()), 1);
    }
    assert!(!watchers[0].claim(3, &Notice::default()).unwrap(), "a round that is long over is not won again");
    assert_eq!(race(&watchers, |files| files.leave(&Snapshot::default()).unwrap().is_some()), 1);
}

#[test]
fn stray_and_damaged_files_are_no_answers() {
    let job = tempfile::tempdir().unwrap();
    let mut watchers = watchers(&job, 2);
    let answer = Snapshot { host: "far".into(), ..Snapshot::default() };
    watchers[1].answer(4, &answer).unwrap();
    for name in [".nfs0001", "a.b.c.d", "cut.1.4.answered"] {
        std::fs::write(job.path().join("rendezvous/members").join(name), "x").unwrap();
    }
    let answers: Vec<_> =
        watchers[0].others().unwrap().filter_map(|member| watchers[0].read(&member).ok()).collect();
    assert_eq!(answers, [answer]);
}
