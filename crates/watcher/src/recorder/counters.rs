//! Finds and reads one process's progress counters, and what the driver has told it of a fault.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gpuwhy_inspect::driver::{Driver, Pulse, StreamCounters, StreamName};
use gpuwhy_recording::snapshot::{Counting, Counts, Failure};
use gpuwhy_recording::{Call, FaultClass, StreamKind};
use gpuwhy_track::Question;

use super::poller::Polled;

/// A search that fails is repeated after this long, and then ever more seldom.
const SEARCH_AGAIN: [Duration; 2] = [Duration::from_millis(40), Duration::from_secs(5)];
/// A reading that races with the GPU or the job makes no sense, and the next may.
const TRIES: usize = 3;
const XID_EVERY: Duration = Duration::from_millis(250);
const MOST_STREAMS: usize = 1024;

enum Found {
    Counters(StreamCounters),
    /// When it was last sought, and how long to leave it.
    Nothing(Instant, Duration),
}

pub struct Reader {
    pid: u32,
    driver: Result<Driver, Counting>,
    /// With whether its polling has begun.
    polled: Option<(Arc<Polled>, bool)>,
    streams: HashMap<u32, Found>,
    pulse: Option<Pulse>,
    fault: Failure,
    xid_at: Instant,
    has_sought_assertion: bool,
}

impl Reader {
    pub fn new(pid: u32, polled: Option<Arc<Polled>>) -> Self {
        let why = |error: std::io::Error| match error.kind() {
            ErrorKind::PermissionDenied => Counting::Forbidden,
            _ => Counting::Gone,
        };
        Self {
            pid,
            driver: Driver::open(pid).map_err(why),
            polled: polled.map(|polled| (polled, false)),
            streams: HashMap::default(),
            pulse: None,
            fault: Failure { is_shared: gpuwhy_debugger::is_client_of_mps(pid), ..Failure::default() },
            xid_at: Instant::now(),
            has_sought_assertion: false,
        }
    }

    pub fn read(&mut self, question: &Question) -> Result<Counts, Counting> {
        let driver = self.driver.as_mut().map_err(|why| *why)?;
        let pause = match self.streams.get_mut(&question.id) {
            Some(Found::Counters(counters)) => {
                let mut readings = (0..TRIES).map(|_| driver.read(counters, question.expected));
                let reading = readings
                    .next()
                    .unwrap_or(Err(Counting::Gone))
                    .or_else(|why| readings.flatten().next().ok_or(why));
                if let Some(((polled, has_begun), counts)) = self.polled.as_mut().zip(reading.ok()) {
                    polled.add(question.id, counters.words(counts));
                    if !std::mem::replace(has_begun, true) {
                        Driver::open(self.pid).into_iter().for_each(|driver| polled.begin(driver));
                    }
                }
                if reading == Err(Counting::Gone) {
                    self.polled.iter().for_each(|(polled, _)| polled.retain(|id| id != question.id));
                    self.streams.remove(&question.id);
                }
                return reading;
            }
            Some(Found::Nothing(at, pause)) if at.elapsed() < *pause => return Err(Counting::NotFound),
            Some(Found::Nothing(_, pause)) => (*pause * 2).min(SEARCH_AGAIN[1]),
            None => SEARCH_AGAIN[0],
        };
        let name = match question.kind {
            Some(StreamKind::Legacy) => StreamName::Legacy(question.context),
            Some(StreamKind::PerThread) => StreamName::PerThread(question.context),
            _ => StreamName::Handle(question.handle),
        };
        let taken = self.streams.values().filter_map(|found| match found {
            Found::Counters(counters) if question.kind == Some(StreamKind::PerThread) => Some(counters),
            _ => None,
        });
        let found = driver.find(name, question.least, &taken.collect::<Vec<_>>());
        if self.streams.len() >= MOST_STREAMS {
            self.streams.clear();
        }
        self.streams
            .insert(question.id, found.map_or(Found::Nothing(Instant::now(), pause), Found::Counters));
        self.read(question)
    }

    /// Whether any of the process's GPUs has started work since this was last asked. A profiler keeps starting copies of
    /// its own, so beside one only kernels and graphs count.
    pub fn has_started_work(&mut self, is_profiled: bool, now_ns: u64) -> bool {
        let now = self.driver.as_mut().ok().and_then(|driver| driver.pulse(now_ns));
        std::mem::replace(&mut self.pulse, now).zip(self.pulse.as_ref()).is_some_and(|(before, now)| {
            before.started != now.started
                && (before.running != now.running || now.running.is_empty() && !is_profiled)
        })
    }

    /// Gives only the assertion, the Xid and whether it is shared. `class` is that of the fault which a call has returned.
    pub fn read_fault(&mut self, class: Option<FaultClass>, is_urgent: bool, now_ns: u64) -> Failure {
        let Ok(driver) = &mut self.driver else { return self.fault.clone() };
        if self.fault.xid.is_none() && (is_urgent || self.xid_at.elapsed() >= XID_EVERY) {
            (self.fault.xid, self.xid_at) = (driver.xid(now_ns), Instant::now());
        }
        if is_urgent {
            // No search can be left for later.
            self.streams.retain(|_, found| matches!(found, Found::Counters(_)));
        }
        let may_have_asserted = |xid| Call::of_xid(xid, true).and_then(|call| call.status().fault());
        if class.or_else(|| may_have_asserted(self.fault.xid?)) == Some(FaultClass::Assertion)
            && !std::mem::replace(&mut self.has_sought_assertion, true)
        {
            self.fault.assertion = driver.assertion();
        }
        self.fault.clone()
    }
}
