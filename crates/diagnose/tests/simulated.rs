//! Runs random SYNTHETIC jobs of threads, locks, pipes and children, and diagnoses each of their states.

use gpuwhy_diagnose::diagnosis::Cause;
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::job::Job;
use gpuwhy_diagnose::{diagnose, reduce};
use gpuwhy_recording::snapshot::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PROCESSES: usize = 3;
const THREADS: usize = 2;
const ALL: usize = PROCESSES * THREADS;
const OBJECTS: usize = 2;

/// Thread 0 of each process is its main one, and process 0 is the parent of the others. All share the pipes.
#[derive(Clone, Copy, Debug)]
enum Step {
    Lock(usize),
    Unlock(usize),
    Read(usize),
    Write(usize),
    Get,
    Put,
    Join,
    WaitForChild(usize),
}

#[derive(Clone, Default)]
struct State {
    programs: [Vec<Step>; ALL],
    /// By process and lock.
    holders: [[Option<usize>; OBJECTS]; PROCESSES],
    /// A pipe holds one message.
    is_full: [bool; OBJECTS],
    items: [u32; PROCESSES],
}

fn tid(thread: usize) -> u32 {
    100 + thread as u32
}

impl State {
    fn has_ended(&self, thread: usize) -> bool {
        match thread % THREADS {
            0 => self.programs[thread].is_empty(),
            _ => self.programs[thread].is_empty() || self.has_ended(thread - 1),
        }
    }

    /// What its next step waits for.
    fn wait(&self, thread: usize) -> Option<Result<Resource, LockWait>> {
        let process = thread / THREADS;
        let lock = |kind, address, owner| Err(LockWait { kind, address, owner: Some(tid(owner)) });
        let pipe = |pipe: usize, direction| Ok(Resource::Pipe { inode: pipe as u64, direction });
        match *self.programs[thread].last()? {
            Step::Lock(at) => self.holders[process][at].map(|owner| lock(LockKind::Mutex, at as u64, owner)),
            Step::Read(at) => (!self.is_full[at]).then(|| pipe(at, Direction::Read)),
            Step::Write(at) => self.is_full[at].then(|| pipe(at, Direction::Write)),
            Step::Get => (self.items[process] == 0)
                .then_some(Ok(Resource::Python { object: PythonObject::EmptyQueue, address: 9 })),
            Step::Join => (thread.is_multiple_of(THREADS) && !self.has_ended(thread + 1))
                .then(|| lock(LockKind::Join, 8, thread + 1)),
            Step::WaitForChild(child) => (process == 0 && !self.has_ended(child * THREADS))
                .then(|| Ok(Resource::Child(Some(tid(child * THREADS))))),
            Step::Unlock(_) | Step::Put => None,
        }
    }

    fn step(&mut self, thread: usize) {
        let process = thread / THREADS;
        match self.programs[thread].pop() {
            Some(Step::Lock(at)) => self.holders[process][at] = Some(thread),
            Some(Step::Unlock(at)) => self.holders[process][at] = None,
            Some(Step::Read(at) | Step::Write(at)) => self.is_full[at] ^= true,
            Some(Step::Get) => self.items[process] -= 1,
            Some(Step::Put) => self.items[process] += 1,
            _ => {}
        }
    }

    /// A thread that could go on sleeps on a timer, so only the graph can tell that the job is not stuck.
    fn snapshot(&self) -> Snapshot {
        let thread = |thread: usize| {
            let frame = Frame {
                function: Some("work".into()),
                file: Some("/src/job.py".into()),
                line: Some(tid(thread)),
                ..Frame::default()
            };
            let wait = self.wait(thread).unwrap_or(Ok(Resource::Timer));
            let blocked =
                wait.clone().ok().map(|resource| Blocked { on: vec![resource], has_timeout: false });
            Thread { tid: tid(thread), python: vec![frame], blocked, lock: wait.err(), ..Thread::default() }
        };
        let process = |main: usize| {
            let pipes: Vec<u64> = (0..OBJECTS as u64).collect();
            let host = HostProcess {
                pid: tid(main),
                parent: if main == 0 { 1 } else { tid(0) },
                threads: (main..main + THREADS).filter(|one| !self.has_ended(*one)).map(thread).collect(),
                handles: Some(Handles { reads: pipes.clone(), writes: pipes, ..Handles::default() }),
                ..HostProcess::default()
            };
            Process { rank: Some(0), silent_ms: 20_000, host, ..Process::default() }
        };
        let processes =
            (0..ALL).step_by(THREADS).filter(|main| !self.has_ended(*main)).map(process).collect();
        Snapshot { stall_ms: 10_000, processes, ..Snapshot::default() }
    }
}

/// The threads that a deadlock is said to hold. A reduced snapshot must give the same.
fn deadlocked(snapshot: &Snapshot, hints: &Hints) -> Vec<u32> {
    let of = |snapshot: &Snapshot| match diagnose(&Job::new(snapshot, hints)).finding.cause {
        Cause::Deadlock(deadlock) => deadlock.parties.iter().map(|party| party.thread.thread.tid).collect(),
        _ => Vec::new(),
    };
    let mut reduced = snapshot.clone();
    reduce(&mut reduced, hints);
    assert_eq!(of(snapshot), of(&reduced));
    of(snapshot)
}

fn programs() -> impl Strategy<Value = [Vec<Step>; ALL]> {
    let object = || 0..OBJECTS;
    let simple = prop_oneof![
        2 => object().prop_map(Step::Read),
        3 => object().prop_map(Step::Write),
        1 => Just(Step::Get),
        3 => Just(Step::Put),
        1 => Just(Step::Join),
        1 => (1..PROCESSES).prop_map(Step::WaitForChild),
    ];
    // Steps run from the last, each under up to two locks.
    let locked =
        (simple, prop::sample::subsequence(vec![0, 1], 0..=2).prop_shuffle()).prop_map(|(step, locks)| {
            let (unlock, lock) =
                (locks.iter().copied().map(Step::Unlock), locks.iter().copied().map(Step::Lock));
            unlock.chain([step]).chain(lock).collect::<Vec<_>>()
        });
    prop::array::uniform(prop::collection::vec(locked, 1..4).prop_map(|parts| parts.concat()))
}

#[test]
fn every_job_that_is_stuck_is_found_and_no_thread_that_goes_on_is_blamed() {
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(16),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let (hints, outcomes) = (Hints::built_in(), std::cell::Cell::new([0; 2]));
    proptest!(config, |(programs in programs(), order in prop::collection::vec(any::<prop::sample::Index>(), 100))| {
        let (mut state, mut blamed) = (State { programs, ..State::default() }, Vec::new());
        for pick in order {
            let ready: Vec<usize> = (0..ALL).filter(|one| !state.has_ended(*one) && state.wait(*one).is_none()).collect();
            let found = deadlocked(&state.snapshot(), &hints);
            if state.has_ended(0) || ready.is_empty() {
                prop_assert!(state.has_ended(0) || !found.is_empty());
                let mut counts = outcomes.get();
                counts[usize::from(state.has_ended(0))] += 1;
                outcomes.set(counts);
                break;
            }
            blamed.extend(found);
            prop_assert!(ready.iter().all(|one| !blamed.contains(&tid(*one))));
            state.step(*pick.get(&ready));
        }
    });
    assert!(outcomes.get().iter().all(|count| *count > 50), "{outcomes:?} jobs were stuck and finished");
}
