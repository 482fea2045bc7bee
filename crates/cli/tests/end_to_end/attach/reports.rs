//! One process's waves, and the files and summary that rocSHMEM's users rely on.

use std::collections::HashSet;

use super::*;
use crate::job::assert_has;

const PUT: &str = "rocshmem::rocshmem_putmem_wg (dest=0x7f{wave}, nelems=<optimized out>, pe=1) at gpu.cpp:9";

fn report_of(waves: Value, options: &str) -> (String, Value) {
    let party = Party::with_waves(&[waves]);
    let verdict = verdict(&mut party.attach(options));
    (party.report(0), verdict)
}

#[test]
fn the_report_and_the_summary_have_the_scripts_layout() {
    let party = Party::with_waves(&[json!({}), at_barrier(7)]);
    let said = ends_with(
        3,
        party
            .gpuwhy(&format!("attach {}", party.name))
            .env("ROCGDB", stand_in())
            .env("ROCSHMEM_DEADLOCK_COLOR", "no"),
    );
    let folder = said.split_once("Full output in: ").unwrap().1.lines().next().unwrap();
    let time = folder.strip_prefix("./rocshmem_deadlock_analysis_").unwrap();
    assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "9"), "99999999_999999/");
    let [idle, stuck] = [0, 1].map(|rank| party.ranks[rank].pid());
    let summary = format!(
        "=== Attach and Analyze Summary ===\nProcesses analyzed: 2 / 2\n\n  PE 0     PID {idle:<8}  groups=?    (no GPU threads found)\n  \
         PE 1     PID {stuck:<8}  groups=1    14 wf(s) in rocshmem_barrier_all_wg; Waiting for a write from another PE."
    );
    assert!(said.starts_with(&summary), "{said}");
    let read = |name: String| fs::read_to_string(party.path(folder).join(name)).unwrap();
    assert_eq!(read(format!("pe0_pid_{idle}.txt")), "No GPU wavefront threads found.\n");
    assert_eq!(
        read(format!("pe1_pid_{stuck}.txt")),
        format!(
            "=== rocSHMEM Deadlock Analysis ===
Process(es): {stuck}
Total GPU wavefronts analyzed: 14
Unique backtrace groups: 1

--- Group 1 (14 wavefront(s)) ---
  WFs: (0,0,0)/0,(0,0,0)/1,(1,0,0)/0,(1,0,0)/1,(2,0,0)/0,(2,0,0)/1,(3,0,0)/0,(3,0,0)/1,(4,0,0)/0,(4,0,0)/1,(5,0,0)/0,(5,0,0)/1 ... (+2 more)
  Backtrace:
    #0  rocshmem::Context::wait_until<long> (this=0x7f00, val=0) at src/context_tmpl_device.hpp:224
    #1  0x00007f0000001008 in rocshmem::rocshmem_barrier_all_wg () at src/rocshmem_gpu.cpp:151  <<< rocSHMEM API entry
    #2  ring (data=0x7fa0) at ring.cpp:42
  [rocSHMEM] Stuck in: rocshmem_barrier_all_wg
  [HINT] Waiting for a write from another PE. Find the PE that should have signalled, or arrived at the barrier.

=== Summary ===
  14 wavefront(s) inside rocSHMEM
  0 wavefront(s) in user code / other
"
        )
    );
}

#[test]
fn all_four_names_of_waves_are_read() {
    for (names, listed) in
        [("wave", "(3,0,0)/1 "), ("cluster", "(3,0,0)/1 "), ("old", "(3,0,0)/1 "), ("late", "(?,?,?)/? ")]
    {
        let mut waves = at_barrier(4);
        waves["names"] = names.into();
        let (report, verdict) = report_of(waves, "");
        assert_has(&report, &["Group 1 (8 wavefront(s))", listed]);
        assert_eq!(verdict["gpu_groups"][0]["warps"], 8);
        assert_eq!(verdict["gaps"].to_string().contains("HSA_ENABLE_DEBUG=1"), names == "late");
    }
}

#[test]
fn templates_and_lines_keep_groups_apart_and_gpus_do_not() {
    let (int, line) = (BARRIER[0].replace("<long>", "<int>"), KERNEL.replace(":42", ":43"));
    let mut second_gpu = group(&BARRIER, 0..1, &[0]);
    second_gpu["agent"] = 2.into();
    let groups = [
        group(&BARRIER, 0..1, &[0]),
        second_gpu,
        group(&[&int, BARRIER[1], KERNEL], 1..2, &[0]),
        group(&[BARRIER[0], BARRIER[1], &line], 2..3, &[0]),
    ];
    let (report, _) = report_of(json!({"groups": groups}), "");
    assert_has(&report, &["groups: 3", "Group 1 (2 wavefront(s))", "WFs: (0,0,0)/0,(0,0,0)/0 "]);
    assert!(!report.contains("[BAD]"), "{report}");
}

#[test]
fn each_of_the_16_waits_has_its_own_hint_and_the_innermost_wins() {
    let waits = "mlx5_poll_cq_until acquire_lock mlx5_quiet bnxt_poll_cq_until bnxt_post_wqe_rma bnxt_quiet \
                 ionic_quiet_internal_ccqe_single ionic_quiet_internal_ccqe ionic_quiet_internal spin_lock_acquire_unique \
                 spin_lock_acquire_shared ionic_quiet wait_until_any<int> wait_until_all<int> wait_until_some<int> wait_until<int>";
    let outer = [
        "rocshmem::QueuePair::mlx5_poll_cq_until () at q.cpp:2",
        "rocshmem_ctx_put (pe=1) at gpu.cpp:3",
        "rocshmem_put (pe=1) at gpu.cpp:4",
        KERNEL,
    ];
    let each = |(at, wait)| {
        group(
            &[&[format!("rocshmem::QueuePair::{wait} () at q.cpp:1").as_str()], &outer[..]].concat(),
            at..at + 1,
            &[0],
        )
    };
    let (report, _) =
        report_of(json!({"groups": (0..).zip(waits.split_whitespace()).map(each).collect::<Vec<_>>()}), "");
    assert_eq!(
        report.lines().filter(|line| line.contains("[HINT]")).collect::<HashSet<_>>().len(),
        16,
        "{report}"
    );
    assert_eq!(report.matches("Stuck in: rocshmem_put\n").count(), 16);
}

#[test]
fn culling_removes_barriers_outside_rocshmem_and_counts_them() {
    let barriers = "__syncthreads_count __builtin_amdgcn_s_barrier __work_group_barrier __named_sync __ockl_grid_sync \
                    __ockl_gws_barrier __ockl_multi_grid_sync cooperative_groups::thread_block::sync";
    let mut groups: Vec<_> = (0..)
        .zip(barriers.split_whitespace())
        .map(|(at, name)| group(&[&format!("{name} () at hip.h:1"), KERNEL], at..at + 1, &[0, 1]))
        .collect();
    groups.push(group(&["__syncthreads () at hip.h:1", BARRIER[1], KERNEL], 8..9, &[0]));
    groups.push(group(&["sum () at ring.cpp:7", KERNEL], 9..10, &[0]));
    let party = Party::with_waves(&[json!({"groups": groups})]);
    for (option, variable, kept, culled) in [
        ("", "", 10, "groups: 10\n\n"),
        ("--cull", "", 2, "(+ 8 group(s) / 16 wavefront(s) culled"),
        ("", "1", 2, "(+ 8 group(s) / 16 wavefront(s) culled"),
        ("--cull=__ockl,sum", "1", 6, "(+ 4 group(s) / 7 wavefront(s) culled"),
        ("", "__syncthreads", 9, "(+ 1 group(s) / 2 wavefront(s) culled"),
    ] {
        let verdict = verdict(party.attach(option).env("ROCSHMEM_DEADLOCK_CULL", variable));
        assert_has(
            party.report(0),
            &["analyzed: 18", &format!("groups: {kept}"), culled, "Stuck in: rocshmem_barrier_all_wg"],
        );
        assert_eq!(verdict["gpu_groups"].as_array().unwrap().len(), kept);
    }
}

#[test]
fn misused_workgroup_calls_are_found() {
    let differs = PUT.replace("pe=1", "pe={wave}");
    let per_wave = differs.replace("_wg", "_wave");
    let groups = [
        group(&[PUT, KERNEL], 0..1, &[0, 1]),
        group(&[&per_wave, KERNEL], 1..2, &[0, 1]),
        group(&[&differs, KERNEL], 2..3, &[0, 1]),
        group(&[PUT, KERNEL], 3..5, &[0]),
        group(&["sum () at ring.cpp:7", KERNEL], 3..4, &[1]),
        group(&BARRIER, 4..5, &[1]),
    ];
    let (report, verdict) = report_of(json!({"groups": groups}), "");
    let issues =
        report.split_once("=== Collective API Usage Issues ===\n").unwrap().1.split_once("\n\n").unwrap().0;
    assert_eq!(
        issues,
        "[BAD] WG (2,0,0) — parameter mismatch in rocshmem_putmem_wg
  Differing parameter(s): pe
    WF 0: pe=0
    WF 1: pe=1
[BAD] WG (3,0,0) — non-collective _wg call
  In collective : WF 0 (rocshmem_putmem_wg)
  Not in collective: WF 1 (not in _wg call)
[BAD] WG (4,0,0) — non-collective _wg call
  In collective : WF 0 (rocshmem_putmem_wg), WF 1 (rocshmem_barrier_all_wg)"
    );
    assert_blames(&verdict, "collective-mismatch", &[0]);
}

#[test]
fn a_wave_that_the_network_holds_up_is_not_blamed_on_its_workgroup() {
    let quiet =
        ["rocshmem::QueuePair::mlx5_poll_cq_until () at q.cpp:2", "rocshmem_quiet () at gpu.cpp:3", KERNEL];
    let (report, verdict) =
        report_of(json!({"groups": [group(&quiet, 0..1, &[0]), group(&BARRIER, 0..1, &[1])]}), "");
    assert_has(report, &["non-collective _wg call"]);
    assert_blames(&verdict, "gpu-wait", &[0]);
}

#[test]
fn lanes_are_compared_on_request_in_few_round_trips() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let (workgroup, wave) =
        (PUT.replace("pe=1", "pe={odd}"), PUT.replace("_wg", "_wave").replace("pe=1", "pe={lane}"));
    let groups = [
        group(&[PUT, KERNEL], 0..20, &[0, 1]),
        group(&[&workgroup, KERNEL], 20..21, &[0]),
        group(&[BARRIER[0], &wave, KERNEL], 21..22, &[1]),
    ];
    let party = Party::with_waves(&[json!({"groups": groups, "log": log.path()})]);
    let trips = |command: &mut Command| {
        fs::write(&log, "").unwrap();
        ends_with(3, command);
        fs::read_to_string(&log).unwrap().lines().count()
    };
    let without = trips(&mut party.attach(""));
    assert!(!party.report(0).contains("[BAD]"));
    for command in
        [&mut party.attach("--check-lanes"), party.attach("").env("ROCSHMEM_DEADLOCK_CHECK_LANES", "1")]
    {
        // One for each depth at which a call is, against 42 * 64 backtraces.
        assert_eq!(trips(command) - without, 2);
        let report = party.report(0);
        assert_has(
            &report,
            &[
                "[BAD] WG (20,0,0) WF 0 — lane parameter mismatch in rocshmem_putmem_wg (_wg contract)",
                "[BAD] WG (21,0,0) WF 1 — lane parameter mismatch in rocshmem_putmem_wave (_wave contract)",
                "Lane 3 [3,0,0]: pe=1 ",
                "Lane 63 [127,0,0]: pe=63\n",
            ],
        );
        assert_eq!(report.matches("[BAD]").count(), 2);
    }
}

#[test]
fn reports_follow_the_scripts_variable_and_stdout_follows_the_terminal() {
    let party = Party::with_waves(&[at_barrier(1)]);
    for (option, variable, in_file, on_stdout) in [
        ("", "", true, false),
        ("", "auto", false, false),
        ("--color", "0", true, true),
        ("--color --no-color", "yes", false, false),
    ] {
        let said =
            ends_with(3, party.attach(option).env("ROCSHMEM_DEADLOCK_COLOR", variable).env("NO_COLOR", "1"));
        assert_eq!(
            (party.report(0).contains("\x1b[1;36m[HINT]"), said.contains('\x1b')),
            (in_file, on_stdout),
            "{option} {variable}"
        );
        assert!(!said.split_once("Full output").unwrap().0.contains('\x1b'));
    }
    for no_color in ["", "1"] {
        let mut terminal = command("python3");
        terminal
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", GPUWHY, "explain"])
            .arg(party.path("seen"));
        assert_eq!(ends_with(0, terminal.env("NO_COLOR", no_color)).contains("\x1b[1m"), no_color.is_empty());
    }
}
