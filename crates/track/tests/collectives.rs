//! Which collectives count as begun and as finished, where NCCL tells of them early, late or never.

use gpuwhy_recording::snapshot::Communicator;
use gpuwhy_recording::{Call, Message};
use gpuwhy_ring::Op;
use gpuwhy_ring::nccl::Told;
use gpuwhy_track::Tracker;

const STREAM: u64 = 0xa0;

struct Job {
    tracker: Tracker,
    now: u64,
    told: u32,
}

impl Job {
    fn new() -> Self {
        let mut tracker = Tracker::default();
        tracker.communicator(1, Communicator { id: 7, ..Communicator::default() }, 0);
        Self { tracker, now: 0, told: 0 }
    }

    fn call(&mut self, op: Op) -> Call {
        self.now += 10;
        Call { start_ns: self.now, tid: 1, op, stream: STREAM, a: 9, b: 9, ..Call::default() }
    }

    fn does(&mut self, ops: &[Op]) -> &mut Self {
        for op in ops {
            let kernel = (*op == Op::Launch).then(|| "ncclDevKernel_Generic".into());
            let call = Call { kernel, ..self.call(*op) };
            self.tracker.record(&call);
        }
        self
    }

    fn reduces(&mut self, told: Told) -> &mut Self {
        let message = Some(Message::default().into());
        let mut call = Call { function: "all_reduce".into(), message, ..self.call(Op::Collective) };
        self.told += 1;
        self.tracker.collective(1, self.told, told, &mut call);
        self
    }

    /// How many were begun and finished, and whether that is in doubt.
    fn counts(&self) -> (u64, u64, bool) {
        let it = self.tracker.communicators(self.now).remove(0);
        (it.collectives, it.finished, it.miscounted)
    }
}

const END: [Op; 2] = [Op::EndCapture, Op::Instantiate];

#[test]
fn a_wait_proves_nothing_of_a_collective_whose_kernel_is_still_to_come() {
    let mut job = Job::new();
    assert_eq!(job.reduces(Told::AtCall).does(&[Op::WaitStream]).counts(), (1, 0, false));
    assert_eq!(job.tracker.unfinished_since_ns(), Some(10));
    assert_eq!(job.does(&[Op::Launch, Op::WaitStream]).counts(), (1, 1, false));
    assert_eq!(job.tracker.unfinished_since_ns(), None);
}

#[test]
fn an_old_nccl_that_keeps_quiet_about_a_capture_puts_the_order_in_doubt() {
    let mut job = Job::new();
    job.does(&[Op::BeginCapture, Op::Launch]).reduces(Told::AfterLaunch).does(&END);
    assert_eq!(job.does(&[Op::GraphLaunch, Op::GraphLaunch]).counts(), (2, 0, false));
    assert_eq!(job.does(&[Op::BeginCapture, Op::Launch]).does(&END).counts(), (2, 0, true));
    job.does(&[Op::GraphLaunch]).reduces(Told::InCallback);
    assert_eq!(job.does(&[Op::WaitStream]).counts(), (3, 3, true));
}

#[test]
fn dropped_records_put_the_order_in_doubt_only_beside_graphs() {
    let mut job = Job::new();
    job.told = 500;
    job.tracker.missed_records();
    assert_eq!(job.reduces(Told::AtCall).does(&[Op::Launch]).counts(), (501, 0, false));
    job.does(&[Op::BeginCapture]).reduces(Told::AtCapture).does(&[Op::Launch]).does(&END);
    assert_eq!(job.reduces(Told::AtCall).counts(), (502, 0, false));
    job.tracker.missed_records();
    assert!(job.counts().2);
}

#[test]
fn a_snapshot_has_both_ends_of_a_long_queue() {
    let mut job = Job::new();
    (0..1000).for_each(|_| _ = job.reduces(Told::AtCall).does(&[Op::Launch]));
    let orders: Vec<u64> = job.tracker.communicators(0)[0].recent.iter().map(|each| each.order).collect();
    assert_eq!(orders, (1..=128).chain(985..=1000).collect::<Vec<_>>());
}

#[test]
fn a_wait_finishes_a_collective_however_much_was_enqueued_after_it() {
    let mut job = Job::new();
    job.reduces(Told::AtCall).does(&[Op::Launch]).does(&[Op::Set; 5000]);
    assert_eq!(job.counts(), (1, 0, false));
    assert_eq!(job.does(&[Op::WaitStream]).counts(), (1, 1, false));
}
