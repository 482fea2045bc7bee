//! Watches processes that use the driver without the black box, such as a child with a clean environment.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpuwhy_inspect::proc::{self, Mapping};
use gpuwhy_inspect::{StackInCall, is_black_box, is_libc};
use gpuwhy_recording::snapshot::{Frame, HostProcess, Thread};

use crate::recorder::namespace::threads;
use crate::tree::thread_cpu;
use crate::worker::Worker;

/// Readings are spaced out so that they take this small a part of a core.
const SHARE: u32 = 100;

#[derive(Default)]
struct Found {
    /// The names of the programs that lack the black box.
    programs: Vec<String>,
    /// By pid and tid, the threads that have the driver on their stacks, and since when these have stood still.
    still: HashMap<(u32, u32), Instant>,
}

pub struct Unrecorded {
    /// A process's memory cannot be read while it holds its lock.
    reader: Worker<(Vec<u32>, HashSet<u32>)>,
    found: Arc<Mutex<Found>>,
    /// The still threads that a stack sample has found in no call. What was on their stacks is left from an earlier one.
    elsewhere: HashSet<(u32, Instant)>,
    /// The processes that a stack sample has found in a call. Some have the black box, and have got past it.
    callers: HashSet<u32>,
}

impl Unrecorded {
    pub fn start() -> Self {
        let (found, mut reader) = (Arc::<Mutex<Found>>::default(), Reader::default());
        let shared = found.clone();
        let read = move |(pids, callers): (Vec<u32>, HashSet<u32>)| {
            let before = thread_cpu();
            let now = reader.read(&pids, &callers);
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = now;
            std::thread::sleep(thread_cpu().saturating_sub(before) * SHARE);
        };
        Self { reader: Worker::start(1, read), found, elsewhere: HashSet::new(), callers: HashSet::new() }
    }

    /// Takes the job's processes that have no ring.
    pub fn read_again(&mut self, pids: Vec<u32>) {
        self.callers.retain(|pid| pids.contains(pid));
        self.reader.offer((pids, self.callers.clone()));
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn programs(&self) -> Vec<String> {
        self.found().programs.clone()
    }

    /// For each thread that may be inside a driver call, its process and since when.
    pub fn still(&self) -> Vec<(u32, Instant)> {
        let found = self.found();
        let still = found.still.iter().filter(|((_, tid), since)| !self.elsewhere.contains(&(*tid, **since)));
        still.map(|((pid, _), since)| (*pid, *since)).collect()
    }

    /// Takes note of a stack sample, and gives the beginning of the oldest driver call that it shows.
    pub fn in_call_since(&mut self, process: &HostProcess) -> Option<Instant> {
        let still = self.found().still.clone();
        let current: HashSet<_> = still.iter().map(|((_, tid), since)| (*tid, *since)).collect();
        self.elsewhere.retain(|known| current.contains(known));
        let mut oldest = None;
        for thread in process.threads.iter().filter(|thread| !thread.native.is_empty()) {
            let since = still.get(&(process.pid, thread.tid)).copied().unwrap_or_else(Instant::now);
            if is_in_call(thread) {
                self.callers.insert(process.pid);
                oldest = Some(since.min(oldest.unwrap_or(since)));
            } else {
                self.elsewhere.insert((thread.tid, since));
            }
        }
        oldest
    }
}

fn is_driver(file_name: &str) -> bool {
    file_name.starts_with("libcuda.so")
}

/// The driver's own threads are started by the C library, in functions without a public name.
fn is_in_call(thread: &Thread) -> bool {
    let is_in = |frame: &Frame, library: fn(&str) -> bool| frame.module.as_deref().is_some_and(library);
    let Some(entry) = thread.native.iter().rposition(|frame| is_in(frame, is_driver)) else { return false };
    thread.native[entry].function.as_deref().is_some_and(|name| name.starts_with("cu"))
        || thread.native.get(entry + 1).is_some_and(|caller| !is_in(caller, is_libc))
}

#[derive(Default)]
struct Reader {
    /// The processes that have the black box, each with its auxiliary vector, which is new after an `exec`.
    preloaded: HashMap<u32, Vec<u8>>,
    /// By pid and tid, each with the beginning of its call.
    stacks: HashMap<(u32, u32), (StackInCall, Instant)>,
}

impl Reader {
    fn read(&mut self, pids: &[u32], callers: &HashSet<u32>) -> Found {
        let (mut found, mut before) = (Found::default(), std::mem::take(self));
        for &pid in pids {
            let Ok(program) = fs::read(format!("/proc/{pid}/auxv")) else { continue };
            let is_known = before.preloaded.get(&pid) == Some(&program) && !callers.contains(&pid);
            let mappings = if is_known { Vec::new() } else { Mapping::all(pid).unwrap_or_default() };
            let has = |is_it: fn(&str) -> bool| mappings.iter().any(|mapping| is_it(mapping.file_name()));
            if is_known || has(is_black_box) {
                self.preloaded.insert(pid, program);
            } else if has(is_driver) {
                let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                found.programs.push(proc::program(pid, name.trim_end()));
            }
            if !has(is_driver) || (has(is_black_box) && !callers.contains(&pid)) {
                continue;
            }
            for tid in threads(pid) {
                let Some(stack) = StackInCall::read(pid, tid, &mappings, is_driver) else {
                    continue;
                };
                let last = before.stacks.remove(&(pid, tid)).filter(|(last, _)| stack.continues(last));
                let since = last.map_or_else(Instant::now, |(_, since)| since);
                found.still.insert((pid, tid), since);
                self.stacks.insert((pid, tid), (stack, since));
            }
        }
        found
    }
}
