//! One thread's ring. The thread writes and never waits; the watcher reads and notices what it has missed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::nccl::Inside;
use crate::site::MAX_NATIVE_FRAMES;
use crate::{FUNCTION_COUNT, NOT_READY, Record, Slot};

pub const RING_RECORDS: usize = 16384;
const POLLS: usize = 4;

/// Where a call came from, so that its stack can be unwound while its thread runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenCall {
    /// Differs from call to call in one ring.
    pub sequence: u64,
    pub record: Record,
    pub caller: Caller,
}

/// All zeros is an empty ring. Only its owner writes, so no write needs a locked instruction.
#[repr(C)]
pub struct Ring<const N: usize = RING_RECORDS> {
    tid: AtomicU64,
    /// Odd while the thread is inside a call.
    sequence: AtomicU64,
    head: AtomicU64,
    /// Counts the calls that [are progress](crate::Op::is_progress).
    progress: AtomicU64,
    /// How many nested phases the thread is in.
    depth: AtomicU64,
    /// Not 0 in one of PyTorch's autograd threads.
    autograd: AtomicU64,
    inside_nccl: AtomicU64,
    /// The id of that call's communicator, or 0.
    communicator: AtomicU64,
    /// The peers of that call's next send and next receive.
    peers: [AtomicU32; 2],
    open: Slot,
    caller: [AtomicU64; 3],
    polls: [Poll; POLLS],
    /// The owner's own notes: each frame of its last native stack, and how to unwind it.
    pub last_stack: [[AtomicU64; 2]; MAX_NATIVE_FRAMES],
    /// The owner's own notes: how far down its stack is known to reach, and not 0 if it ends there.
    pub stack_bottom: [AtomicU64; 2],
    calls: [AtomicU64; FUNCTION_COUNT],
    records: [Slot; N],
}

/// A run of failed polls of one stream or event, with no progress by this thread in between.
#[derive(Default)]
#[repr(C)]
struct Poll {
    /// `start` is the first failure, `end` the latest, and `b` their number: 0 in a free entry.
    run: Slot,
    progress: AtomicU64,
}

impl<const N: usize> Default for Ring<N> {
    fn default() -> Self {
        Self {
            tid: AtomicU64::new(0),
            sequence: AtomicU64::new(0),
            head: AtomicU64::new(0),
            progress: AtomicU64::new(0),
            depth: AtomicU64::new(0),
            autograd: AtomicU64::new(0),
            inside_nccl: AtomicU64::new(0),
            communicator: AtomicU64::new(0),
            last_stack: Default::default(),
            stack_bottom: Default::default(),
            peers: Default::default(),
            open: Slot::default(),
            caller: Default::default(),
            polls: Default::default(),
            calls: core::array::from_fn(|_| AtomicU64::new(0)),
            records: core::array::from_fn(|_| Slot::default()),
        }
    }
}

#[inline(always)]
fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Release);
}

/// The owner's side.
impl<const N: usize> Ring<N> {
    /// Hands the ring to a thread, or with 0 to none. The previous owner's records stay.
    pub fn set_owner(&self, tid: u32) {
        if self.in_call() {
            bump(&self.sequence);
        }
        self.polls.iter().for_each(|poll| poll.run.store(&Record::default()));
        self.set_depth(0);
        self.stack_bottom.iter().for_each(|word| word.store(0, Relaxed));
        self.set_inside_nccl(Inside { sequence: self.inside_nccl().sequence, ..Inside::default() });
        self.tid.store(tid.into(), Relaxed);
    }

    pub fn depth(&self) -> u64 {
        self.depth.load(Relaxed)
    }

    pub(crate) fn set_depth(&self, depth: u64) {
        self.depth.store(depth, Relaxed);
    }

    #[inline(always)]
    pub fn is_autograd(&self) -> bool {
        self.autograd.load(Relaxed) != 0
    }

    pub fn set_autograd(&self, is_autograd: bool) {
        self.autograd.store(is_autograd.into(), Relaxed);
    }

    /// The watcher may read this too.
    #[inline(always)]
    pub fn inside_nccl(&self) -> Inside {
        Inside::unpack(self.inside_nccl.load(Acquire))
    }

    #[inline(always)]
    pub fn set_inside_nccl(&self, inside: Inside) {
        self.inside_nccl.store(inside.pack(), Release);
    }

    pub fn called_communicator(&self) -> u64 {
        self.communicator.load(Relaxed)
    }

    pub fn set_called_communicator(&self, id: u64) {
        self.communicator.store(id, Relaxed);
    }

    pub fn set_peers(&self, peers: [u32; 2]) {
        self.peers.iter().zip(peers).for_each(|(cell, peer)| cell.store(peer, Relaxed));
    }

    pub fn next_peer(&self, is_receive: bool) -> u32 {
        let cell = &self.peers[usize::from(is_receive)];
        let peer = cell.load(Relaxed);
        cell.store(peer.wrapping_add(1), Relaxed);
        peer
    }

    #[inline(always)]
    pub fn owner(&self) -> u32 {
        self.tid.load(Relaxed) as u32
    }

    /// Differs from call to call.
    #[inline(always)]
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Relaxed)
    }

    #[inline(always)]
    pub fn in_call(&self) -> bool {
        self.sequence.load(Relaxed) % 2 == 1
    }

    #[inline(always)]
    pub fn enter(&self, record: &Record, caller: Caller) {
        fence(Release);
        self.open.store(record);
        for (word, value) in self.caller.iter().zip([caller.pc, caller.sp, caller.fp]) {
            word.store(value, Relaxed);
        }
        if let Some(calls) = self.calls.get(usize::from(record.function)) {
            bump(calls);
        }
        bump(&self.sequence);
    }

    /// The slot that the open call's record will go to.
    #[inline(always)]
    pub fn next_slot(&self) -> &Slot {
        &self.records[self.head.load(Relaxed) as usize % N]
    }

    /// Gives the open call its name. One word changes, so a reader sees the old record or the new.
    pub fn rename(&self, record: &Record) {
        // A reader that sees the name's number must see its bytes.
        fence(Release);
        self.open.store(record);
    }

    #[inline(always)]
    pub fn leave(&self, record: &Record, is_progress: bool) {
        self.push(record);
        if is_progress {
            bump(&self.progress);
        }
        bump(&self.sequence);
    }

    /// Polls are counted. A run of failures becomes one record when it ends, and so does an error.
    pub fn leave_poll(&self, record: &Record) {
        let progress = self.progress.load(Relaxed);
        let runs = self.polls.iter().map(|poll| (poll, poll.current(progress)));
        let same = |run: &Record| {
            (run.function, run.handle(), run.a) == (record.function, record.handle(), record.a)
        };
        let found = runs.clone().find_map(|(poll, run)| Some((poll, run.filter(same)?)));
        match (found, record.result) {
            (Some((poll, run)), NOT_READY) => {
                poll.run.store(&Record { end: record.end, b: run.b + 1, ..run })
            }
            (None, NOT_READY) => {
                if let Some((stalest, _)) = runs.min_by_key(|(_, run)| run.map(|run| run.end)) {
                    // As in `rename`, for the site.
                    fence(Release);
                    stalest.run.store(&Record { b: 1, ..*record });
                    stalest.progress.store(progress, Release);
                }
            }
            (Some((poll, run)), _) => {
                poll.run.store(&Record::default());
                self.push(&Record { start: run.start, b: run.b, stream: run.stream, ..*record });
            }
            (None, 0) => {}
            (None, _) => self.push(record),
        }
        bump(&self.sequence);
    }

    /// Adds a record that is no call.
    #[inline(always)]
    pub fn push(&self, record: &Record) {
        let head = self.head.load(Relaxed);
        // A reader that sees any word of this record must also see that the head has reached it.
        fence(Release);
        self.records[head as usize % N].store(record);
        self.head.store(head.wrapping_add(1), Release);
    }
}

impl Poll {
    fn current(&self, progress: u64) -> Option<Record> {
        (self.progress.load(Acquire) == progress).then(|| self.run.load()).filter(|run| run.b > 0)
    }
}

/// The watcher's side.
impl<const N: usize> Ring<N> {
    /// Passes on the records from `*tail` up to the head, and returns how many had been overwritten.
    pub fn drain(&self, tail: &mut u64, mut each: impl FnMut(Record)) -> u64 {
        let head = self.head.load(Acquire);
        let first = (*tail).clamp(head.saturating_sub(N as u64), head);
        let mut dropped = first.saturating_sub(*tail);
        // The head's cache line belongs to the writer, so it is read once for many records.
        let mut batch = [Record::default(); 64];
        for from in (first..head).step_by(batch.len()) {
            let batch = &mut batch[..(head - from).min(64) as usize];
            for (index, record) in (from..head).zip(batch.iter_mut()) {
                *record = self.records[index as usize % N].load();
            }
            fence(Acquire);
            // The writer may be halfway through the slot at its head.
            let oldest_whole = self.head.load(Relaxed).saturating_sub(N as u64 - 1);
            let lost = oldest_whole.saturating_sub(from).min(batch.len() as u64);
            dropped += lost;
            batch[lost as usize..].iter().copied().for_each(&mut each);
        }
        *tail = head;
        dropped
    }

    /// The call that the thread is inside, however often the ring has wrapped. `None` too if it moved on meanwhile.
    pub fn open_call(&self) -> Option<OpenCall> {
        let sequence = self.sequence.load(Acquire);
        let record = self.open.load();
        let [pc, sp, fp] = self.caller.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        let steady = sequence % 2 == 1 && self.sequence.load(Relaxed) == sequence;
        steady.then_some(OpenCall { sequence, record, caller: Caller { pc, sp, fp } })
    }

    /// The runs of failing polls. One that is being replaced can be torn, so believe only a run that lasts.
    pub fn failing_polls(&self) -> impl Iterator<Item = Record> {
        let progress = self.progress.load(Acquire);
        self.polls.iter().filter_map(move |poll| poll.current(progress)).inspect(|_| fence(Acquire))
    }

    /// How often each function was called, whether or not the records survived.
    pub fn calls(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().map(|calls| calls.load(Relaxed))
    }
}
