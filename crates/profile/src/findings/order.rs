//! Numbers the kernel launches, and knows the latest that each stream and event is behind.

use foldhash::HashMap;
use gpuwhy_recording::{Call, Op};

/// Beyond this many streams or events, all are forgotten.
const MOST_HANDLES: usize = 1 << 16;

#[derive(Default)]
pub struct Order {
    latest: u64,
    stream_of_latest: u64,
    /// What every stream is behind, since its context has waited for an event.
    of_context: u64,
    streams: HashMap<u64, u64>,
    events: HashMap<u64, u64>,
}

impl Order {
    fn of_stream(&self, stream: u64) -> u64 {
        let earlier = || self.streams.get(&stream).copied().unwrap_or(0).max(self.of_context);
        if stream == self.stream_of_latest { self.latest } else { earlier() }
    }

    fn of_event(&self, event: u64) -> u64 {
        self.events.get(&event).copied().unwrap_or(0)
    }

    pub fn follow(&mut self, call: &Call) {
        let note = |map: &mut HashMap<u64, u64>, key, value| {
            if map.len() >= MOST_HANDLES {
                map.clear();
            }
            map.insert(key, value);
        };
        match call.op {
            Op::Launch | Op::CooperativeLaunch | Op::GraphLaunch => {
                if call.stream != self.stream_of_latest {
                    note(&mut self.streams, self.stream_of_latest, self.latest);
                }
                (self.latest, self.stream_of_latest) = (self.latest + 1, call.stream);
            }
            Op::EventRecord => {
                let behind = self.of_stream(call.stream);
                note(&mut self.events, call.a, behind);
            }
            Op::StreamWaitEvent => {
                let behind = self.of_stream(call.stream).max(self.of_event(call.a));
                note(&mut self.streams, call.stream, behind);
            }
            Op::ContextEventRecord => note(&mut self.events, call.a, self.latest),
            Op::ContextWaitEvent => self.of_context = self.of_context.max(self.of_event(call.a)),
            _ => {}
        }
    }

    pub fn is_behind_all(&self, call: &Call) -> bool {
        match call.op {
            Op::WaitContext | Op::Free => true,
            Op::WaitEvent | Op::PollEvent => self.of_event(call.a) == self.latest,
            _ => self.of_stream(call.stream) == self.latest,
        }
    }
}
