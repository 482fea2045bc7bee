//! Watches processes that use the driver without the black box, such as a child with a clean environment.
//!
//! A healthy job can be inside a wait at every look, and a stuck one may spin. What tells them apart is the stack's
//! memory: within one call, only the few innermost frames change.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use gpuwhy_inspect::is_black_box;
use gpuwhy_inspect::proc::{self, Mapping};
use gpuwhy_recording::snapshot::{Frame, HostProcess, Thread};

use crate::recorder::namespace::threads;
use crate::tree::thread_cpu;
use crate::worker::Worker;

/// This much of a stack is read, from its top.
const REACH: u64 = 256 << 10;
/// The frames in which a wait spins take less than this. Changes that lie further apart are another call's.
const SPINNING_WORDS: usize = 256;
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
    /// The still threads that a look has found in no call. What was on their stacks is left from an earlier one.
    elsewhere: HashSet<(u32, Instant)>,
    /// The processes that a look has found in a call. Some have the black box, and have got past it.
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

    /// Takes note of a look, and gives the beginning of the oldest driver call that it shows.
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

fn is_libc(file_name: &str) -> bool {
    ["libc.so", "libc-", "libpthread"].iter().any(|start| file_name.starts_with(start))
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
    stacks: HashMap<(u32, u32), Stack>,
}

struct Stack {
    range: Range<u64>,
    /// Empty unless one of them is in the driver's code.
    words: Vec<u64>,
    still_since: Instant,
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
            let Ok(memory) = File::open(format!("/proc/{pid}/mem")) else { continue };
            for tid in threads(pid) {
                let last = before.stacks.remove(&(pid, tid));
                let Some(stack) = Stack::read(pid, tid, &memory, &mappings, last) else { continue };
                found.still.extend((!stack.words.is_empty()).then_some(((pid, tid), stack.still_since)));
                self.stacks.insert((pid, tid), stack);
            }
        }
        found
    }
}

impl Stack {
    fn read(pid: u32, tid: u32, memory: &File, mappings: &[Mapping], last: Option<Self>) -> Option<Self> {
        let top = proc::stack_top(pid, tid)?;
        let bottom = mappings.iter().find(|mapping| mapping.range.contains(&top))?.range.start;
        let range = bottom.max(top.saturating_sub(REACH))..top;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read_exact_at(&mut bytes, range.start).ok()?;
        let mut words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        let outermost = |words: &[u64], is_it: fn(&str) -> bool| {
            let code = mappings.iter().filter(|mapping| mapping.executable && is_it(mapping.file_name()));
            let code: Vec<_> = code.map(|mapping| mapping.range.clone()).collect();
            // Arm signs return addresses in their upper bits.
            words.iter().rposition(|word| code.iter().any(|code| code.contains(&(word << 16 >> 16))))
        };
        // Above a thread's first frame lies its local storage.
        words.truncate(outermost(&words, is_libc).unwrap_or(words.len()));
        let Some(entry) = outermost(&words, is_driver) else {
            return Some(Self { range, words: Vec::new(), still_since: Instant::now() });
        };
        let last = last.filter(|last| last.range == range && is_same_call(&last.words, &words, entry));
        Some(Self { range, words, still_since: last.map_or_else(Instant::now, |last| last.still_since) })
    }
}

/// `entry` is the outermost return address into the driver.
fn is_same_call(before: &[u64], now: &[u64], entry: usize) -> bool {
    let changes = || before.iter().zip(now).map(|(before, now)| before != now);
    let changed = changes().position(|differs| differs).zip(changes().rposition(|differs| differs));
    before.len() == now.len() && changed.is_none_or(|(low, high)| high < entry && high - low < SPINNING_WORDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_in_a_few_of_the_drivers_frames_are_one_call() {
        let is_same = |changed: &[usize]| {
            let now: Vec<u64> = (0..2000).map(|index| changed.contains(&index).into()).collect();
            is_same_call(&[0; 2000], &now, 1000)
        };
        assert!(is_same(&[]) && is_same(&[900, 950]));
        assert!(!is_same(&[1200]) && !is_same(&[100, 950]));
    }
}
