//! Whether a job that waits for its GPU is stuck at all. A GPU-bound one is nearly always inside a synchronize,
//! though not the same one, or else its GPU is working through a long queue.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use gpuwhy_diagnose::hints::{HintRole, Hints, Side};
use gpuwhy_inspect::driver::Driver;
use gpuwhy_inspect::proc::Mapping;
use gpuwhy_inspect::{StackInCall, parallel};
use gpuwhy_recording::is_gpu_library;
use gpuwhy_recording::snapshot::{Process, Snapshot, Thread};

use crate::request::CANCEL;

const TICK: Duration = Duration::from_millis(50);
const MOST_AT_ONCE: usize = 64;

/// Watches those that wait for up to `stall`, notes in the snapshot which got on, and gives their pids.
pub fn find(
    snapshot: &mut Snapshot,
    stall: Duration,
    hints: &Hints,
    again: impl Fn() -> Snapshot,
) -> Vec<u32> {
    let deadline = Instant::now() + stall;
    let advancing = await_recorded_waits(snapshot, stall, again);
    let waits = |process: &&Process| {
        process.activity.is_none() && main(process).is_some_and(|main| synchronizes(main, hints))
    };
    let waiting: Vec<&Process> = snapshot.processes.iter().filter(waits).collect();
    let moved = parallel::map_on(MOST_AT_ONCE, waiting, |process| {
        let (pid, main) = (process.host.pid, main(process)?);
        // A native stack also differs between two samples if one of them missed where the thread spins.
        let has_moved = main.moved && !main.python.is_empty();
        let gpu_gets_on = watch_gpu(pid);
        Some((pid, has_moved || gpu_gets_on(leaves_its_call(pid, deadline).unwrap_or(main.moved), deadline)))
    });
    let mut moved: BTreeMap<u32, bool> = moved.into_iter().flatten().collect();
    moved.extend(advancing.into_iter().map(|pid| (pid, true)));
    for process in &mut snapshot.processes {
        let (pid, Some(&has_moved)) = (process.host.pid, moved.get(&process.host.pid)) else { continue };
        process
            .host
            .threads
            .iter_mut()
            .filter(|thread| thread.tid == pid)
            .for_each(|main| main.moved = has_moved);
    }
    moved.into_iter().filter_map(|(pid, has_moved)| has_moved.then_some(pid)).collect()
}

fn main(process: &Process) -> Option<&Thread> {
    process.host.threads.iter().find(|thread| thread.tid == process.host.pid)
}

fn synchronizes(thread: &Thread, hints: &Hints) -> bool {
    let mut frames = thread.native.iter().chain(thread.python.first());
    frames.any(|frame| hints.marked(Side::Host, HintRole::Synchronize, frame).is_some())
}

fn pause(until: Instant) -> bool {
    std::thread::sleep(TICK);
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

/// Gives what tells, by a deadline, whether the process has got on since now.
///
/// Other threads can write to the variables on a stuck thread's stack. So a stack that has changed counts only if the
/// GPU has moved too. Without that, the GPU must have started new work, and finished all that it had.
fn watch_gpu(pid: u32) -> impl FnOnce(bool, Instant) -> bool {
    let mut driver = Driver::open(pid).ok();
    let mut pulse = move || driver.as_mut()?.pulse(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_nanos() as u64);
    let before = pulse();
    move |stack_changed, until| {
        let Some(before) = before else { return stack_changed };
        let mut gets_on = || match pulse() {
            Some(now) if stack_changed => now != before,
            Some(now) => now.started != before.started && now.running.is_disjoint(&before.running),
            None => stack_changed,
        };
        while !gets_on() {
            if !pause(until) {
                return gets_on();
            }
        }
        true
    }
}

/// Whether the main thread leaves its call, however soon it makes the next.
fn leaves_its_call(pid: u32, deadline: Instant) -> Option<bool> {
    let mappings = Mapping::all(pid).ok()?;
    let goes_on = || Instant::now() < deadline && !CANCEL.load(Relaxed);
    StackInCall::read(pid, pid, &mappings, is_gpu_library)?.is_left(pid, &mappings, is_gpu_library, goes_on)
}
