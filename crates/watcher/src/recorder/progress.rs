//! Has one process's progress counters read on a thread of their own, since a read of another process's memory can
//! block for as long as that process is stuck in Linux.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use gpuwhy_recording::snapshot::{Counting, Counts, Failure};
use gpuwhy_recording::{Call, FaultClass};
use gpuwhy_ring::ticks;
use gpuwhy_track::Question;

use super::counters::Reader;
use super::poller::Polled;
use crate::worker::Worker;

/// How long a drain waits for a reading. One that comes later is taken by the next drain.
const PATIENCE: Duration = Duration::from_millis(2);
/// At a fault the process waits too, and there is no next time.
const PATIENCE_AT_FAULT: Duration = Duration::from_millis(500);
const PULSE_EVERY: Duration = Duration::from_millis(500);
/// The driver can return an error before it has noted the Xid.
const XID_WITHIN: Duration = Duration::from_secs(2);

/// Each with the ticks between which it was made.
pub type Readings = Vec<(Question, Result<Counts, Counting>, [u64; 2])>;

struct Request {
    questions: Vec<Question>,
    wants_pulse: bool,
    is_profiled: bool,
    fault: Option<FaultClass>,
    is_urgent: bool,
    now_ns: u64,
}

struct Reply {
    readings: Readings,
    has_started_work: bool,
    fault: Failure,
}

pub struct Progress {
    pid: u32,
    /// `None` under `--no-profile`.
    pub polled: Option<Arc<Polled>>,
    /// It is started for the first question.
    worker: Option<(Worker<Request>, Receiver<Reply>)>,
    is_awaited: bool,
    wants_pulse: bool,
    pulse_at: Instant,
    has_started_work: bool,
    /// When a call was seen to have returned a fault, and which.
    reported: Option<(Instant, FaultClass)>,
    /// What the driver knows of a fault.
    told: Failure,
    is_urgent: bool,
}

fn start(pid: u32, mut polled: Option<Arc<Polled>>) -> (Worker<Request>, Receiver<Reply>) {
    let ((sender, replies), mut reader) = (mpsc::channel(), None);
    let serve = move |Request { questions, wants_pulse, is_profiled, fault, is_urgent, now_ns }| {
        let reader = reader.get_or_insert_with(|| Reader::new(pid, polled.take()));
        let fault = reader.read_fault(fault, is_urgent, now_ns);
        let readings = questions.into_iter().map(|question| {
            let (began, reading) = (ticks(), reader.read(&question));
            (question, reading, [began, ticks()])
        });
        let readings = readings.collect();
        let _ = sender.send(Reply {
            readings,
            has_started_work: wants_pulse && reader.has_started_work(is_profiled, now_ns),
            fault,
        });
    };
    (Worker::start(1, serve), replies)
}

impl Progress {
    pub fn new(pid: u32, is_polled: bool) -> Self {
        Self {
            pid,
            polled: is_polled.then(Arc::default),
            worker: None,
            is_awaited: false,
            wants_pulse: false,
            pulse_at: Instant::now(),
            has_started_work: false,
            reported: None,
            told: Failure::default(),
            is_urgent: false,
        }
    }

    /// The readings may be for earlier questions.
    pub fn ask(&mut self, questions: Vec<Question>, is_profiled: bool, now_ns: u64) -> Readings {
        let wants_pulse = std::mem::take(&mut self.wants_pulse) && self.pulse_at.elapsed() >= PULSE_EVERY;
        let fault = self.reported.map(|(_, class)| class);
        let lacks_xid =
            self.told.xid.is_none() && self.reported.is_some_and(|(at, _)| at.elapsed() < XID_WITHIN);
        let is_urgent = self.is_urgent;
        self.has_started_work = false;
        if !self.is_awaited && questions.is_empty() && !wants_pulse && !lacks_xid && !is_urgent {
            return Vec::new();
        }
        let (worker, replies) = self.worker.get_or_insert_with(|| start(self.pid, self.polled.clone()));
        if !self.is_awaited {
            self.is_awaited =
                worker.offer(Request { questions, wants_pulse, is_profiled, fault, is_urgent, now_ns });
            self.pulse_at = if wants_pulse { Instant::now() } else { self.pulse_at };
        }
        let patience = if is_urgent { PATIENCE_AT_FAULT } else { PATIENCE };
        let Ok(reply) = replies.recv_timeout(patience) else { return Vec::new() };
        (self.is_awaited, self.has_started_work) = (false, reply.has_started_work);
        self.told = reply.fault;
        reply.readings
    }

    /// Whether the last reading has seen a GPU start work, in whichever stream. Later ones will look for that.
    pub fn has_started_work(&mut self) -> bool {
        self.wants_pulse = true;
        self.has_started_work
    }

    /// Until it is called with `false`, readings are waited for. Gives whether the last one has come.
    pub fn hurry(&mut self, is_urgent: bool) -> bool {
        self.is_urgent = is_urgent;
        !self.is_awaited
    }

    /// A stream or a context is gone. The streams that are left are polled again from their next reading on.
    pub fn forget_streams(&self) {
        self.polled.iter().for_each(|polled| polled.retain(|_| false));
    }

    /// The process has ended, and its pid may soon be another's.
    pub fn end(&mut self) {
        self.forget_streams();
        (self.worker, self.polled) = (None, None);
    }

    pub fn note_fault(&mut self, class: FaultClass) {
        self.reported.get_or_insert((Instant::now(), class));
    }

    /// What stands for the failing call, where only the process's Xid tells of a fault.
    pub fn unreported_fault(&self) -> Option<Call> {
        Call::of_xid(self.told.xid?, self.told.assertion.is_some())
    }

    pub fn complete(&self, fault: Failure) -> Failure {
        let Failure { assertion, xid, is_shared, .. } = self.told.clone();
        Failure { assertion, xid, is_shared, ..fault }
    }
}
