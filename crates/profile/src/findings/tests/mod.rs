//! Holds each cost against what its fix gains in a simulation. Every recording here is synthetic.

mod job;
mod machine;
mod random;

use gpuwhy_recording::Op;

use super::Finding;
use job::*;
use machine::Machine;

/// The first finding must be of this kind, at this line, and cost within 20% of what its fix gains. Without a
/// trace it may be a lower bound.
#[track_caller]
fn first(job: &Job, is_traced: bool, kind: &str, line: u32) -> Finding {
    let (findings, steps) = job.run().0.findings(is_traced);
    let finding = findings.first().unwrap_or_else(|| panic!("no finding in {job:?}")).clone();
    assert_eq!((finding.kind, finding.at.clone()), (kind, Some(format!("train.py:{line}"))), "{findings:#?}");
    let steps = steps.unwrap().count;
    let gain = job.time_of(steps) - job.fixed(&finding).time_of(steps);
    let is_open = finding.cost_in_words().starts_with("at least");
    let cost = if is_open {
        gain.clamp(finding.cost_ns as f64, finding.most_ns as f64)
    } else {
        finding.cost_ns as f64
    };
    assert!(
        !(is_open && is_traced) && (cost / gain - 1.0).abs() < 0.2,
        "the fix gains {gain} ns: {finding:#?}"
    );
    finding
}

#[track_caller]
fn assert_healthy(machine: &Machine) {
    for is_traced in [true, false] {
        assert_eq!(machine.findings(is_traced).0, [], "traced: {is_traced}");
    }
}

#[test]
fn a_job_that_keeps_its_gpu_busy_has_no_findings_however_long_it_waits() {
    let heavy = Job { kernel: 800.0, ..HEALTHY };
    for job in [
        HEALTHY,
        Job { steps: 10, ..HEALTHY },
        Job { kernels: 66, kernel: 880.0, compile: 400e3, ..HEALTHY },
        Job { loader: 5000.0, ..HEALTHY },
        Job { ranks: 4, late: 4000.0, ..HEALTHY },
        Job { has_item: true, has_mask: true, is_pageable: true, ranks: 2, ..heavy },
        Job { has_item: true, kernels: 2, kernel: 8000.0, ..HEALTHY },
        Job { has_graphs: true, has_phases: true, ..HEALTHY },
    ] {
        assert_healthy(&job.run().0);
    }
}

#[test]
fn a_wait_costs_the_idle_time_after_it_and_not_the_time_that_it_blocked() {
    for is_traced in [true, false] {
        let finding =
            first(&Job { has_item: true, loader: 3000.0, ..HEALTHY }, is_traced, "hidden-wait", ITEM);
        assert!((2_500_000..3_500_000).contains(&finding.per_step_ns.unwrap()));
        assert!(
            finding.evidence.last().unwrap().contains("starved by host code before train.py:11"),
            "{finding:#?}"
        );
    }
}

#[test]
fn two_waits_that_hide_each_other_are_one_finding() {
    let job = Job { has_item: true, has_mask: true, loader: 3000.0, ..HEALTHY };
    assert_eq!(first(&job, true, "hidden-wait", ITEM).also_at, [""; 0]);
    let job = Job { has_item: true, is_pageable: true, batch_bytes: 32 << 20, loader: 1500.0, ..HEALTHY };
    let finding = job.run().0.findings(true).0.remove(0);
    let mut lines = [Vec::from_iter(finding.at), finding.also_at].concat();
    lines.sort();
    assert_eq!(lines, ["train.py:11", "train.py:16"]);
}

#[test]
fn each_planted_problem_is_the_first_finding() {
    for (job, kind, line) in [
        (Job { is_pageable: true, batch_bytes: 64 << 20, ..HEALTHY }, "hidden-wait", UPLOAD),
        (Job { loader: 30e3, has_item: true, ..HEALTHY }, "starved", UPLOAD),
        (Job { churn: 1500.0, has_item: true, ..HEALTHY }, "allocation", EMPTY_CACHE),
        (Job { compile: 400e3, has_item: true, ..HEALTHY }, "compile", COMPILED),
    ] {
        for (is_traced, has_phases) in [(true, true), (true, false), (false, true), (false, false)] {
            first(&Job { has_phases, ..job.clone() }, is_traced, kind, line);
        }
    }
    first(&Job { growth: 3.0, steps: 200, kernels: 10, ..HEALTHY }, true, "slowdown", FORWARD);
}

#[test]
fn without_a_trace_a_launch_bound_job_gets_an_upper_bound() {
    let job = Job { kernel: 4.0, kernels: 100, has_item: true, ..HEALTHY };
    for is_traced in [true, false] {
        let (findings, _) = job.run().0.findings(is_traced);
        let line = if findings[0].at.as_deref() == Some("train.py:12") { FORWARD } else { BACKWARD };
        let finding = first(&job, is_traced, "launch-bound", line);
        assert!(
            finding.cost_in_words().starts_with(if is_traced { "about" } else { "up to" }),
            "{finding:#?}"
        );
        assert_eq!(finding.more.is_some_and(|more| more.contains("--trace")), !is_traced);
    }
}

#[test]
fn a_straggler_is_found_behind_the_kernels_that_wait_for_it() {
    let late = Job { ranks: 4, late: 15e3, has_item: true, ..HEALTHY };
    for is_traced in [true, false] {
        let finding = first(&late, is_traced, "straggler", UPLOAD);
        assert!(finding.title.starts_with("Rank 1 holds up the others: "), "{finding:#?}");
        assert_eq!(late.run().0.findings(is_traced).0.len(), 1, "its reason is not counted again");
    }
    first(&Job { has_item: false, late: 25e3, ..late }, true, "straggler", UPLOAD);
    assert_eq!(first(&Job { ranks: 4, weak: 0.5, ..HEALTHY }, true, "straggler", BACKWARD).ranks, [1]);
}

#[test]
fn what_all_ranks_lose_is_one_finding() {
    let finding = first(&Job { ranks: 3, loader: 30e3, has_item: true, ..HEALTHY }, true, "starved", UPLOAD);
    assert_eq!(finding.ranks, [0, 1, 2]);
}

#[test]
fn steps_are_found_with_and_without_phases() {
    for has_phases in [true, false] {
        let job = Job { has_phases, ..HEALTHY };
        let steps = job.run().0.findings(true).1.unwrap();
        assert_eq!((steps.count + steps.warm_up, steps.phase.is_some()), (40, has_phases));
        assert!((steps.median_ns as f64 * 30.0 / job.time_of(30) - 1.0).abs() < 0.01, "{steps:?}");
        assert!(steps.gpu_busy.unwrap() > 0.98);
    }
}

#[test]
fn work_whose_records_were_lost_is_not_taken_for_idle_time() {
    let (mut machine, _) = Job { has_item: true, kernel: 800.0, ..HEALTHY }.run();
    let rank = &mut machine.0[0];
    rank.spans.iter_mut().step_by(100).for_each(|span| span.origin = None);
    assert_healthy(&machine);
    machine.0[0].spans.drain(1000..2000);
    assert_healthy(&machine);
    machine.0[0].spans.truncate(900);
    assert_healthy(&machine);
}

#[test]
fn a_thread_that_only_watches_changes_nothing() {
    let (mut machine, _) = Job { loader: 30e3, has_item: true, ..HEALTHY }.run();
    let alone = machine.findings(true);
    let rank = &mut machine.0[0];
    let end = std::mem::take(&mut rank.now);
    rank.tid = 9;
    while rank.now < end {
        rank.call(Op::WaitEvent, "cuEventSynchronize", 0, 0.0, 10e3);
    }
    assert_eq!(machine.findings(true), alone);
}
