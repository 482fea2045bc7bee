//! Holds each cost against what its fix gains in a simulation. Every recording here is synthetic.

mod job;
mod machine;
#[path = "../../../../../testkit/polled.rs"]
mod polled;
mod random;
mod streams;

use gpuwhy_recording::Op;

use super::events::Source::{self, *};
use super::{Finding, Steps};
use job::*;
use machine::{MAIN, Machine, Rank, SIDE};

/// The first finding must be of this kind, at this line, and cost within 20% of what its fix gains. Without a
/// trace it may be a lower bound.
#[track_caller]
fn first(job: &Job, source: Source, kind: &str, line: u32) -> Finding {
    let (findings, steps) = job.run().0.findings(source);
    let finding = findings.first().unwrap_or_else(|| panic!("no finding in {job:?}")).clone();
    assert_eq!((finding.kind, finding.at.clone()), (kind, Some(format!("train.py:{line}"))), "{findings:#?}");
    let steps = steps.unwrap().count;
    let gain = job.time_of(steps) - job.fixed(&finding).time_of(steps);
    let is_open = finding.cost_in_words().contains("at least");
    let cost = if is_open {
        gain.clamp(finding.cost_ns as f64, finding.most_ns as f64)
    } else {
        finding.cost_ns as f64
    };
    assert!(
        !(is_open && source != Guess) && (cost / gain - 1.0).abs() < 0.2,
        "the fix gains {gain} ns: {finding:#?}"
    );
    finding
}

#[track_caller]
fn assert_healthy(machine: &Machine) {
    for source in [Trace, Samples, Guess] {
        assert_eq!(machine.findings(source).0, [], "{source:?}");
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
    for source in [Trace, Samples, Guess] {
        let finding = first(&Job { has_item: true, loader: 3000.0, ..HEALTHY }, source, "hidden-wait", ITEM);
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
    assert_eq!(first(&job, Trace, "hidden-wait", ITEM).also_at, [""; 0]);
    let job = Job { has_item: true, is_pageable: true, batch_bytes: 32 << 20, loader: 1500.0, ..HEALTHY };
    let finding = job.run().0.findings(Trace).0.remove(0);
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
        for (source, has_phases) in
            [Trace, Samples, Guess].into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            first(&Job { has_phases, ..job.clone() }, source, kind, line);
        }
    }
    first(&Job { growth: 3.0, steps: 200, kernels: 10, ..HEALTHY }, Trace, "slowdown", FORWARD);
}

#[test]
fn without_a_trace_a_launch_bound_job_gets_an_upper_bound() {
    let job = Job { kernel: 4.0, kernels: 100, steps: 200, has_item: true, ..HEALTHY };
    for source in [Trace, Samples, Guess] {
        let (findings, _) = job.run().0.findings(source);
        let line = if findings[0].at.as_deref() == Some("train.py:12") { FORWARD } else { BACKWARD };
        let finding = first(&job, source, "launch-bound", line);
        assert!(
            finding.cost_in_words().starts_with(if source == Guess {
                "would save up to"
            } else {
                "would save about"
            }),
            "{finding:#?}"
        );
        assert_eq!(finding.more.is_some_and(|more| more.contains("--trace")), source == Guess);
    }
}

#[test]
fn a_straggler_is_found_behind_the_kernels_that_wait_for_it() {
    let late = Job { ranks: 4, late: 15e3, has_item: true, ..HEALTHY };
    for source in [Trace, Samples, Guess] {
        let finding = first(&late, source, "straggler", UPLOAD);
        assert!(finding.title.starts_with("Rank 1 holds up the others: "), "{finding:#?}");
        assert_eq!(late.run().0.findings(source).0.len(), 1, "its reason is not counted again");
    }
    first(&Job { has_item: false, late: 25e3, ..late }, Trace, "straggler", UPLOAD);
    for source in [Trace, Samples] {
        let weak = Job { ranks: 4, weak: 0.5, ..HEALTHY };
        assert_eq!(first(&weak, source, "straggler", BACKWARD).ranks, [1]);
        let Steps { gpu_busy, in_collectives, .. } =
            Machine(weak.run().0.0.drain(..1).collect()).findings(source).1.unwrap();
        assert!(gpu_busy < Some(0.75) && in_collectives > Some(0.25), "{gpu_busy:?} {in_collectives:?}");
    }
}

#[test]
fn what_all_ranks_lose_is_one_finding() {
    let finding = first(&Job { ranks: 3, loader: 30e3, has_item: true, ..HEALTHY }, Trace, "starved", UPLOAD);
    assert_eq!(finding.ranks, [0, 1, 2]);
}

#[test]
fn steps_are_found_with_and_without_phases() {
    for has_phases in [true, false] {
        let job = Job { has_phases, ..HEALTHY };
        let steps = job.run().0.findings(Trace).1.unwrap();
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
    let alone = machine.findings(Trace);
    let rank = &mut machine.0[0];
    let end = std::mem::take(&mut rank.now);
    rank.tid = 9;
    while rank.now < end {
        rank.call(Op::WaitEvent, "cuEventSynchronize", 0, 0.0, 10e3);
    }
    assert_eq!(machine.findings(Trace), alone);
}

/// Each step ends with a wait for its loss.
fn training(ranks: u32, steps: u32, mut own: impl FnMut(&mut Machine, u32)) -> Machine {
    let mut machine = Machine::new(ranks);
    for step in 0..steps {
        own(&mut machine, step);
        machine.each(|_, rank| rank.at(ITEM).item());
    }
    machine
}

fn forward(rank: &mut Rank, kernels: &[(&str, f64)]) {
    rank.at(UPLOAD).upload_pinned(1 << 16);
    rank.kernel("embed", 10.0);
    kernels.repeat(4).into_iter().for_each(|(name, us)| rank.at(FORWARD).kernel(name, us));
}

#[test]
fn kernels_that_a_setting_spares_are_findings_and_their_quick_twins_are_none() {
    let of = |kernel, source| {
        let machine =
            training(1, 40, |machine, _| forward(&mut machine.0[0], &[(kernel, 4000.0), ("gelu", 1000.0)]));
        machine.findings(source).0.first().map(|finding| (finding.kind, (10.0 * finding.share).round()))
    };
    for source in [Trace, Samples] {
        assert_eq!(of("ampere_sgemm_128x64_nn", source), Some(("precision", 7.0)));
        assert_eq!(
            of("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_ffma_aligna4", source),
            Some(("precision", 7.0))
        );
        assert_eq!(of("_ZN5cudnn16nchwToNhwcKernelIfEEvv", source), Some(("layout", 8.0)));
        for quick in
            ["sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", "nvjet_tst_128x256_64x4", "softmax_warp_forward"]
        {
            assert_eq!(of(quick, source), None, "{quick}");
        }
    }
}

#[test]
fn quicker_kernels_that_the_host_could_not_keep_up_with_are_one_finding_with_its_launches() {
    let mut machine = Machine::new(1);
    for _ in 0..60 {
        forward(&mut machine.0[0], &[]);
        (0..200).for_each(|_| machine.0[0].at(FORWARD).think(90.0).kernel("ampere_sgemm_128x64_nn", 80.0));
    }
    let findings = machine.findings(Trace).0;
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.kind)), ["precision"], "{findings:#?}");
    assert!(findings[0].advice.contains("bfloat16") && findings[0].advice.contains("CUDA graph"));
}

#[test]
fn code_that_is_loaded_only_through_the_first_steps_is_warm_up() {
    let of = |loads: fn(u32) -> bool| {
        let machine = training(1, 200, |machine, step| {
            if loads(step) {
                machine.0[0].at(FORWARD).think(80e3).call(Op::ModuleLoad, "cuModuleLoadData", 0, 0.0, 100.0);
            }
            forward(&mut machine.0[0], &[("gemm", 2500.0)]);
        });
        let (findings, steps) = machine.findings(Trace);
        (findings.first().map(|finding| finding.kind), steps.unwrap().warm_up)
    };
    assert!(matches!(of(|step| step < 30), (None, 29..=30)));
    assert_eq!(of(|step| step < 30 || step % 20 == 0).0, Some("compile"));
}

#[test]
fn communication_that_nothing_hides_is_a_finding() {
    let machine = training(2, 40, |machine, _| {
        machine.each(|_, rank| forward(rank, &[("gemm", 3000.0)]));
        machine.all_reduce(12e3);
        machine.each(|_, rank| rank.order(SIDE, MAIN));
    });
    for source in [Trace, Samples] {
        let findings = machine.findings(source).0;
        assert_eq!(
            (findings[0].kind, (10.0 * findings[0].share).round()),
            ("communication", 5.0),
            "{findings:#?}"
        );
    }
}

#[test]
fn batches_that_come_in_bursts_have_their_mean_and_are_no_slowdown() {
    for (workers, ready) in [(2, 6), (3, 9), (12, 24)] {
        let machine = training(1, 60, |machine, step| {
            let waited = if step >= ready && step % workers == 0 { f64::from(workers) * 30e3 } else { 0.0 };
            forward(machine.0[0].think(waited), &[("gemm", 2500.0)]);
        });
        let (findings, steps) = machine.findings(Trace);
        assert_eq!(findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), ["starved"], "{workers}");
        let Steps { mean_ns, count, start_ns, end_ns, low_ns, high_ns, .. } = steps.unwrap();
        assert!(
            mean_ns.abs_diff((end_ns - start_ns) / count) < 2 && low_ns < mean_ns && mean_ns > 25_000_000,
            "{high_ns}"
        );
    }
}

#[test]
fn one_long_pause_is_named_and_dilutes_nothing() {
    let of = |pause: f64| {
        let machine = training(1, 60, |machine, step| {
            forward(machine.0[0].think(10e3 + if step == 30 { pause } else { 0.0 }), &[("gemm", 2500.0)]);
        });
        let (findings, steps) = machine.findings(Trace);
        (findings[0].share, steps.unwrap())
    };
    let [(share, steps), (its_share, its_steps)] = [0.0, 30e6].map(of);
    assert!(
        (share - its_share).abs() < 0.02 && steps.mean_ns.abs_diff(its_steps.mean_ns) < 200_000,
        "{its_steps:?}"
    );
    let pause = its_steps.pause.unwrap();
    assert_eq!((steps.pause, pause.step, pause.ns > 25_000_000_000), (None, 30, true));
}

#[test]
fn a_stall_in_a_loop_of_few_steps_is_a_pause_too() {
    let machine = training(1, 6, |machine, step| {
        forward(machine.0[0].think(if step == 4 { 10e6 } else { 10e3 }), &[("gemm", 2500.0)]);
    });
    let steps = machine.findings(Trace).1.unwrap();
    assert!(steps.count <= 5 && steps.pause.is_some() && steps.mean_ns <= steps.high_ns, "{steps:?}");
}
