//! Whether a job that waits for its GPU is stuck at all. A GPU-bound one is nearly always inside a synchronize,
//! though not the same one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuwhy_diagnose::hints::{HintRole, Hints, Side};
use gpuwhy_inspect::parallel;
use gpuwhy_recording::snapshot::{Process, Snapshot, Thread};
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use crate::request::CANCEL;
use crate::stacks;

/// The host's part of a step can be a few milliseconds.
const SAMPLE_EVERY: Duration = Duration::from_millis(2);
const MOST_AT_ONCE: usize = 64;

/// Watches those that wait for up to `stall`, notes in the snapshot which got on, and gives their pids.
pub fn find(
    snapshot: &mut Snapshot,
    stall: Duration,
    hints: &Hints,
    again: impl Fn() -> Snapshot,
) -> Vec<u32> {
    let deadline = Instant::now() + stall;
    let mut advancing = await_recorded_waits(snapshot, stall, again);
    let waits = |process: &&Process| {
        process.activity.is_none() && main(process).is_some_and(|main| synchronizes(main, hints))
    };
    let waiting: Vec<&Process> = snapshot.processes.iter().filter(waits).collect();
    let moved = parallel::map_on(MOST_AT_ONCE, waiting, |process| {
        let (pid, main) = (process.host.pid, main(process)?);
        let moves = match main.python.is_empty() {
            _ if main.moved => true,
            true => native_moves(pid, main, deadline, hints),
            false => catch_unwind(AssertUnwindSafe(|| python_moves(pid, deadline))).is_ok_and(|moves| moves),
        };
        moves.then_some(pid)
    });
    advancing.extend(moved.into_iter().flatten());
    for process in snapshot.processes.iter_mut().filter(|process| advancing.contains(&process.host.pid)) {
        let pid = process.host.pid;
        process.host.threads.iter_mut().filter(|thread| thread.tid == pid).for_each(|main| main.moved = true);
    }
    advancing
}

fn main(process: &Process) -> Option<&Thread> {
    process.host.threads.iter().find(|thread| thread.tid == process.host.pid)
}

fn synchronizes(thread: &Thread, hints: &Hints) -> bool {
    let mut frames = thread.native.iter().chain(thread.python.first());
    frames.any(|frame| hints.marked(Side::Host, HintRole::Synchronize, frame).is_some())
}

fn pause(until: Instant) -> bool {
    std::thread::sleep(SAMPLE_EVERY);
    Instant::now() < until && !CANCEL.load(Relaxed)
}

/// The black box knows how long each wait has lasted, so it is enough to ask again when that would be `stall`.
fn await_recorded_waits(snapshot: &mut Snapshot, stall: Duration, again: impl Fn() -> Snapshot) -> Vec<u32> {
    let lasted =
        |process: &Process| Some(Duration::from_millis(process.activity.as_ref()?.waits.first()?.lasted_ms));
    let young = snapshot.processes.iter().filter_map(|process| Some((process.host.pid, lasted(process)?)));
    let young: Vec<_> = young.filter(|(_, lasted)| *lasted < stall).collect();
    let Some(left) = young.iter().map(|(_, lasted)| stall - *lasted).max() else { return Vec::new() };
    let until = Instant::now() + left;
    while pause(until) {}
    *snapshot = again();
    let mut advancing = Vec::new();
    for process in &mut snapshot.processes {
        let was_young = young.iter().any(|(pid, _)| *pid == process.host.pid);
        if was_young && lasted(process).is_none_or(|lasted| lasted < stall) {
            process.activity.iter_mut().for_each(|activity| activity.waits.clear());
            process.silent_ms = 0;
            advancing.push(process.host.pid);
        }
    }
    advancing
}

/// Whether the main thread's lines change, or what its variables refer to, as a loop's counter does. Nothing is stopped.
fn python_moves(pid: u32, deadline: Instant) -> bool {
    let config = Config { blocking: LockingStrategy::NonBlocking, dump_locals: 1, ..Config::default() };
    let Ok(mut spy) = PythonSpy::new(pid as py_spy::Pid, &config) else { return false };
    let mut place = || {
        // The interpreter lists its oldest thread last.
        let frames = spy.get_stack_traces().ok()?.pop()?.frames.into_iter();
        let place = |frame: py_spy::Frame| {
            (
                frame.name,
                frame.line,
                frame.locals.into_iter().flatten().map(|local| local.addr).collect::<Vec<_>>(),
            )
        };
        Some(frames.map(place).collect::<Vec<_>>())
    };
    let mut first = None;
    loop {
        if place().is_some_and(|now| *first.get_or_insert_with(|| now.clone()) != now) {
            return true;
        }
        if !pause(deadline) {
            return false;
        }
    }
}

/// Whether the main thread is ever outside its synchronize, or has called it from elsewhere.
fn native_moves(pid: u32, before: &Thread, deadline: Instant, hints: &Hints) -> bool {
    let callers = |thread: &Thread| {
        let is_wait = |frame| hints.marked(Side::Host, HintRole::Synchronize, frame).is_some();
        thread.native.iter().rev().take_while(|frame| !is_wait(*frame)).cloned().collect::<Vec<_>>()
    };
    // A stack that could not be unwound to its end says nothing.
    let differs = |now: &Thread| now.native.last() == before.native.last() && callers(now) != callers(before);
    while pause(deadline) {
        let look = stacks::sample(&[pid]);
        if look
            .processes
            .iter()
            .flat_map(|process| &process.threads)
            .any(|now| now.tid == pid && differs(now))
        {
            return true;
        }
    }
    false
}
