//! A reader gets every record whole and in order, or is told how many it missed.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};

use gpuwhy_ring::{Caller, FUNCTIONS, Form, NOT_READY, Names, Record, Ring};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Every field follows from the number, so a torn record shows.
fn record(n: u64) -> Record {
    Record {
        start: n,
        end: !n,
        function: (n % 100) as u8,
        result: (n % 1000) as u16,
        name: (n % 0xff_fffd) as u32,
        tid: (n % 0x3f_fffd) as u32,
        stream: n.wrapping_mul(3),
        a: n.wrapping_mul(5),
        b: n.wrapping_mul(7),
    }
}

fn call<const N: usize>(ring: &Ring<N>, n: u64) {
    ring.enter(&record(n), Caller { pc: n, sp: n, fp: n });
    ring.leave(&record(n), true);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_newest_records_survive_any_pace_of_draining(first in 0..u64::MAX / 2, bursts in prop::collection::vec(0u64..300, 1..20)) {
        let (ring, mut tail, mut next) = (Ring::<128>::default(), 0, first);
        for burst in bursts {
            (next..next + burst).for_each(|n| call(&ring, n));
            next += burst;
            let mut seen = Vec::new();
            let dropped = ring.drain(&mut tail, |record| seen.push(record));
            prop_assert_eq!(dropped, burst.saturating_sub(127));
            prop_assert_eq!(seen, (next - burst + dropped..next).map(record).collect::<Vec<_>>());
        }
        prop_assert_eq!(ring.calls().sum::<u64>(), next - first);
        prop_assert_eq!(ring.open_call(), None);
        ring.enter(&record(next), Caller::default());
        prop_assert_eq!(ring.open_call().map(|call| call.record), Some(record(next)));
    }

    #[test]
    fn names_come_back_until_there_is_no_room(names in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..20), wild: u32) {
        let (bytes, used) = ([const { AtomicU8::new(0) }; 256], AtomicU32::new(0));
        let table = Names(&bytes);
        let mut room = bytes.len();
        let added: Vec<_> = names.iter().map(|name| table.add(&used, name)).collect();
        for (name, added) in names.iter().zip(added) {
            prop_assert_eq!(added.is_some(), name.len() + 2 <= room);
            if let Some(added) = added {
                room -= name.len() + 2;
                prop_assert_eq!(&table.get(added).unwrap().collect::<Vec<_>>(), name);
            }
        }
        prop_assert!(table.get(wild % 300).is_none_or(|name| name.count() <= bytes.len()));
    }
}

#[test]
fn a_reader_that_races_the_writer_sees_nothing_torn() {
    const CALLS: u64 = 1_000_000;
    let (ring, done) = (Ring::<64>::default(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..CALLS).for_each(|n| call(&ring, n));
            done.store(true, SeqCst);
        });
        let (mut tail, mut accounted, mut last, mut was_done) = (0, 0, None, false);
        while !was_done {
            was_done = done.load(SeqCst);
            let mut seen = 0;
            accounted += ring.drain(&mut tail, |read| {
                assert!(read == record(read.start) && last.replace(read.start) < Some(read.start));
                seen += 1;
            }) + seen;
            assert!(ring.open_call().is_none_or(|open| open.record == record(open.caller.fp)));
        }
        assert_eq!((accounted, last), (CALLS, Some(CALLS - 1)));
    });
}

#[test]
fn failing_polls_are_one_run_until_success_or_progress() {
    let ring = Ring::<8>::default();
    let poll = |time, result| {
        let poll = Record { start: time, end: time, stream: 9, result, ..Record::default() };
        ring.enter(&poll, Caller::default());
        ring.leave_poll(&poll);
    };
    let runs = || ring.failing_polls().map(|run| (run.start, run.end, run.b)).collect::<Vec<_>>();
    (1..=100).for_each(|time| poll(time, NOT_READY));
    assert_eq!(runs(), [(1, 100, 100)]);
    poll(101, 0);
    poll(102, 0);
    let mut records = Vec::new();
    ring.drain(&mut 0, |record| records.push((record.start, record.end, record.b)));
    assert_eq!((records, runs()), (vec![(1, 101, 100)], vec![]));
    poll(103, NOT_READY);
    call(&ring, 0);
    assert_eq!(runs(), []);
}

#[test]
fn every_symbol_and_request_leads_to_its_own_row() {
    for (row, function) in (0..).zip(FUNCTIONS) {
        let form = |per_thread| Some(Form { row, per_thread });
        assert_eq!(Form::of_symbol(function.symbol.as_bytes()), form(false));
        assert_eq!(
            Form::of_symbol([function.symbol, function.per_thread].concat().as_bytes()),
            form(!function.per_thread.is_empty())
        );
        assert_eq!(Form::of_request(function.name.as_bytes(), function.since, true), form(true));
    }
    assert_eq!(Form::of_symbol(b"cuLaunchKernel_v9"), None);
}

#[test]
fn any_handle_survives_beside_any_site() {
    // No address of a process is much higher than its stack.
    let (stack, heap) = (0u64, Box::new(0u64));
    for handle in [1, 2, 0x100, &raw const stack as u64, &raw const *heap as u64] {
        for site in [0, 1, gpuwhy_ring::site::MAX_SITES as u32] {
            let record = Record { stream: gpuwhy_ring::pack_handle(handle), ..Record::default() };
            let record = record.with_site(7).with_site(site);
            assert_eq!((record.handle(), record.site()), (handle, site));
        }
    }
}
