//! Puts one process's phases together from the records of their beginnings and ends.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::OpenPhase;
use gpuwhy_recording::{Origin, Span, SpanKind};
use gpuwhy_ring::Record;
use gpuwhy_ring::phase::{self, BY_ID, MAX_PHASE_BYTES};

/// A job that forgets to end its phases has the oldest ended for it.
const MOST_OPEN: usize = 1024;

#[derive(Default)]
pub struct Phases {
    /// With their keys, the oldest first.
    open: Vec<(u64, OpenPhase)>,
    /// By thread, the name of the phase that is about to begin.
    names: HashMap<u32, Vec<u8>>,
}

impl Phases {
    /// Takes a record that is no call. The phases that it ends go to `spans`.
    pub fn take(&mut self, record: &Record, ns: u64, spans: &mut Vec<Span>) {
        let (key, tid) = (record.a, record.tid);
        if record.function == phase::TEXT {
            if self.names.len() > MOST_OPEN {
                self.names.clear();
            }
            let name = self.names.entry(tid).or_default();
            name.drain(..name.len().saturating_sub(MAX_PHASE_BYTES));
            return name.extend(phase::text(record));
        }
        // Whatever is open at this depth or deeper has ended, even if the record of that was dropped.
        let has_ended = |open: u64, phase: &OpenPhase| {
            if key >= BY_ID { open == key } else { phase.tid == tid && (key..BY_ID).contains(&open) }
        };
        spans.extend(
            self.open
                .extract_if(.., |(key, phase)| has_ended(*key, phase))
                .map(|(_, phase)| ended(phase, ns)),
        );
        if record.function == phase::BEGIN {
            let (text, length) =
                (self.names.remove(&tid).unwrap_or_default(), (record.b as usize).min(MAX_PHASE_BYTES));
            let name = text
                .len()
                .checked_sub(length.next_multiple_of(32))
                .map_or(&b"?"[..], |from| &text[from..][..length]);
            self.open
                .push((key, OpenPhase { tid, name: String::from_utf8_lossy(name).into(), start_ns: ns }));
            let surplus = self.open.len().saturating_sub(MOST_OPEN);
            spans.extend(self.open.drain(..surplus).map(|(_, phase)| ended(phase, ns)));
        }
    }

    /// They stay listed as open, so that the process's last state says where it ended.
    pub fn end_all(&self, ns: u64, spans: &mut Vec<Span>) {
        spans.extend(self.open().into_iter().map(|phase| ended(phase, ns)));
    }

    pub fn open(&self) -> Vec<OpenPhase> {
        self.open.iter().map(|(_, phase)| phase.clone()).collect()
    }
}

fn ended(OpenPhase { tid, name, start_ns }: OpenPhase, ns: u64) -> Span {
    Span::of_thread(SpanKind::Phase, Some(name), Origin { tid, ns: start_ns }, ns)
}

#[cfg(test)]
mod tests {
    use gpuwhy_ring::Ring;

    use super::*;

    #[test]
    fn nesting_is_found_again_after_records_were_dropped() {
        let (ring, mut phases, mut spans, mut tail) =
            (Ring::<16>::default(), Phases::default(), Vec::new(), 0);
        let mut drain = |phases: &mut Phases| {
            ring.drain(&mut tail, |record| phases.take(&record, record.end, &mut spans))
        };
        let names =
            |phases: &Phases| phases.open().iter().map(|phase| phase.name.to_string()).collect::<Vec<_>>();
        let long = "é".repeat(40);
        ring.set_owner(7);
        phase::begin(&ring, 1, 10, b"epoch");
        phase::begin(&ring, BY_ID, 11, b"");
        phase::begin(&ring, 2, 12, long.as_bytes());
        drain(&mut phases);
        assert_eq!(names(&phases), ["epoch", "", &long]);

        for step in 20..40 {
            phase::end(&ring, 2, step);
            phase::begin(&ring, 2, step, format!("step {step}").as_bytes());
        }
        phase::end(&ring, BY_ID, 50);
        assert!(drain(&mut phases) > 0);
        assert_eq!(names(&phases), ["epoch", "step 39"]);
        assert_eq!(spans.last().map(|span| (span.start_ns, span.end_ns())), Some((11, 50)));
    }
}
