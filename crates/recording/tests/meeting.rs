//! The meeting's files, as several watchers use them at once.

use std::sync::Barrier;

use gpuwhy_recording::meeting::{Notice, Room};
use gpuwhy_recording::snapshot::Snapshot;

fn rooms(job: &tempfile::TempDir, count: usize) -> Vec<Room> {
    (0..count).map(|number| Room::join(job.path(), None, &format!("node-{number}")).unwrap()).collect()
}

/// How many succeed when all try at the same moment.
fn race(rooms: &[Room], attempt: impl Fn(&Room) -> bool + Sync) -> usize {
    let start = Barrier::new(rooms.len());
    let (start, attempt) = (&start, &attempt);
    std::thread::scope(|scope| {
        let run = |room| {
            scope.spawn(move || {
                start.wait();
                attempt(room)
            })
        };
        let threads: Vec<_> = rooms.iter().map(run).collect();
        threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum()
    })
}

#[test]
fn exactly_one_wins_each_round_and_exactly_one_is_the_last_to_leave() {
    let job = tempfile::tempdir().unwrap();
    let rooms = rooms(&job, 8);
    for round in 1..=20 {
        assert_eq!(race(&rooms, |room| room.claim(round, &Notice::default()).unwrap()), 1);
    }
    assert!(!rooms[0].claim(3, &Notice::default()).unwrap(), "a round that is long over is not won again");
    assert_eq!(race(&rooms, |room| room.leave(&Snapshot::default()).unwrap().is_some()), 1);
}

#[test]
fn stray_and_damaged_files_are_no_answers() {
    let job = tempfile::tempdir().unwrap();
    let mut rooms = rooms(&job, 2);
    let answer = Snapshot { host: "far".into(), ..Snapshot::default() };
    rooms[1].answer(4, &answer).unwrap();
    for name in [".nfs0001", "a.b.c.d", "cut.1.4.answered"] {
        std::fs::write(job.path().join("meeting/seats").join(name), "x").unwrap();
    }
    let answers: Vec<_> = rooms[0].others().unwrap().filter_map(|seat| rooms[0].read(&seat).ok()).collect();
    assert_eq!(answers, [answer]);
}
