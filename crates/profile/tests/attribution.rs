//! Holds the report of random, synthetic recordings against the rules, applied by brute force.

use std::collections::{BTreeMap, BTreeSet};

use gpuwhy_profile::Report;
use gpuwhy_recording::snapshot::Process;
use gpuwhy_recording::{Manifest, Origin, Recording, Span, SpanKind, Store};
use proptest::collection::vec;
use proptest::prelude::*;

fn phase(tid: u32, name: &str, start: u64, end: u64) -> Span {
    Span::of_thread(SpanKind::Phase, Some(name.into()), Origin { tid, ns: start }, end)
}

fn kernel(tid: u32, launch: u64, start_ns: u64, duration_ns: u64) -> Span {
    Span { kind: SpanKind::Kernel, start_ns, duration_ns, ..phase(tid, "kernel", launch, launch) }
}

fn report(spans: &[Span]) -> Report {
    let job = tempfile::tempdir().unwrap();
    let mut store = Store::create(job.path(), "watcher", 1 << 30).unwrap();
    store.append(0, &[], spans, &Process::default()).unwrap();
    store.save_manifest(&Manifest::default()).unwrap();
    Report::of(&Recording::open(job.path()).unwrap())
}

/// Each path's count, kernels and GPU time.
fn by_brute_force(phases: &[Span], kernels: &[Span]) -> BTreeMap<String, [u64; 3]> {
    let tid = |span: &Span| span.origin.unwrap().tid;
    let is_open = |phase: &Span, ns| (phase.start_ns..phase.end_ns()).contains(&ns);
    let mut begun: Vec<&Span> = phases.iter().rev().collect();
    begun.sort_by_key(|phase| (phase.start_ns, !phase.end_ns()));
    let (mut paths, mut rows) = (Vec::<String>::new(), BTreeMap::<String, [u64; 3]>::new());
    for (at, phase) in begun.iter().enumerate() {
        let holds = |outer: &&Span| {
            tid(outer) == tid(phase) && is_open(outer, phase.start_ns) && outer.end_ns() >= phase.end_ns()
        };
        let above = begun[..at].iter().rposition(holds).map(|parent| format!("{}/", paths[parent]));
        paths.push(above.unwrap_or_default() + phase.name.as_deref().unwrap());
        rows.entry(paths[at].clone()).or_default()[0] += 1;
    }
    for kernel in kernels {
        let open = || begun.iter().zip(&paths).filter(|(phase, _)| is_open(phase, kernel.origin.unwrap().ns));
        let own = open().find(|(phase, _)| tid(phase) == tid(kernel));
        let thread = own.or(open().next_back()).map(|(phase, _)| tid(phase));
        let paths: BTreeSet<_> =
            open().filter(|(phase, _)| Some(tid(phase)) == thread).map(|(_, path)| path).collect();
        for path in paths {
            let [_, kernels, ns] = rows.get_mut(path).unwrap();
            (*kernels, *ns) = (*kernels + 1, *ns + kernel.duration_ns);
        }
    }
    rows
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn work_counts_towards_the_phases_that_launched_it(
        phases in vec((1..4u32, "[abc]", 0..60u64, prop_oneof![0..4u64, 0..40u64]), 0..30),
        kernels in vec((1..5u32, 0..100u64, 0..200u64, 0..20u64), 1..60),
    ) {
        let phases: Vec<_> = phases.iter().map(|(tid, name, start, length)| phase(*tid, name, *start, start + length)).collect();
        let kernels: Vec<_> = kernels.into_iter().map(|(tid, launch, start, length)| kernel(tid, launch, start, length)).collect();
        let report = report(&[&kernels[..], &phases].concat());
        let rows = report.phases.0.iter().map(|row| (report.phases.path(row), [row.count, row.tally.kernels, row.tally.gpu_ns]));
        prop_assert_eq!(rows.collect::<BTreeMap<_, _>>(), by_brute_force(&phases, &kernels));

        let busy: BTreeSet<u64> = kernels.iter().flat_map(|kernel| kernel.start_ns..kernel.end_ns()).collect();
        prop_assert_eq!(report.processes[0].devices[0].busy_ns, busy.len() as u64);
    }
}

#[test]
fn ranges_that_are_never_popped_make_no_endless_paths() {
    let mut spans: Vec<_> = (0..20_000).map(|n| phase(1, "leak", n, 100_000)).collect();
    spans.push(kernel(1, 50_000, 0, 1));
    let rows = report(&spans).phases.0;
    assert_eq!((rows.len(), rows.iter().map(|row| row.count).sum()), (32, 20_000));
    assert!(rows.iter().all(|row| row.tally.kernels == 1));
}

#[test]
fn absurd_times_do_not_overflow() {
    let huge = Span { a: u64::MAX, ..kernel(1, 5, u64::MAX - 1, u64::MAX) };
    let copy = Span { kind: SpanKind::Copy, ..huge.clone() };
    let report = report(&[
        huge.clone(),
        huge,
        copy.clone(),
        copy,
        phase(1, "a", 0, u64::MAX),
        phase(2, "a", 0, u64::MAX),
    ]);
    let lines = gpuwhy_profile::report::render(&report, gpuwhy_present::render::Detail::OneScreen);
    assert!(lines.iter().any(|line| line.starts_with("2 kernels in")));
}
