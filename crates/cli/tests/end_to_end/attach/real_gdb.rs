//! With plain gdb for rocgdb: real stops, real memory, and the script's three modes.

use std::os::unix::process::ExitStatusExt;

use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::RunState;
use rustix::process::Signal;

use super::*;
use crate::job::{assert_has, signal};

const COUNTS: &str = "=== rocSHMEM Stats ===
  PE 1
  (counted since the process started)
  Device:
    put             8192
    barrier_all_wg  4
  Host:
    put          6
    barrier_all  2
";

fn counted(profile: bool) -> Party {
    let (output, flag) = if profile { ("counted", "-DPROFILE") } else { ("uncounted", "-UPROFILE") };
    let mut party = Party::of(testkit::compile("c++", "attach/counted.cpp", output, &[flag]));
    party.add(party.command().env("RANK", "0"));
    party
}

/// A gdb that attaches and then runs this command.
fn stuck_gdb(party: &Party, command: &str) -> PathBuf {
    party.script("stuck", &format!("exec gdb \"$@\" -ex 'shell : >held' -ex '{command}'"))
}

#[test]
fn counters_are_summed_from_memory_and_the_job_runs_on() {
    let mut party = counted(true);
    let verdict = verdict(party.attach("--stats").env("ROCGDB", "gdb"));
    assert_eq!(party.report(0), format!("No GPU wavefront threads found.\n{COUNTS}\n"));
    assert_eq!(verdict["processes"][0]["stats"]["device"][0], json!(["put", 8192]));
    assert_runs(&mut party.ranks[0]);

    let party = counted(false);
    ends_with(0, party.attach("").env("ROCGDB", "gdb").env("ROCSHMEM_DEADLOCK_STATS", "1"));
    assert_has(party.report(0), &["built without -DPROFILE=ON"]);
}

#[test]
fn a_timeout_leaves_the_job_running() {
    // The second does not heed SIGTERM, and has to be killed.
    for stuck in
        ["shell sleep 600", "python import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"]
    {
        let mut party = Party::with_waves(&[json!({})]);
        let said = ends_with(1, party.attach("--timeout 3").env("ROCGDB", stuck_gdb(&party, stuck)));
        assert_has(said, &["TIMEOUT", "Processes analyzed: 0 / 1"]);
        assert_runs(&mut party.ranks[0]);
    }
}

#[test]
fn an_interrupt_or_a_kill_leaves_the_job_running() {
    for (ending, stuck) in
        [(Signal::INT, "shell sleep 600"), (Signal::KILL, "shell until [ -e go ]; do sleep 0.1; done")]
    {
        let mut party = Party::with_waves(&[json!({})]);
        let mut attach = Job::start(party.attach("").env("ROCGDB", stuck_gdb(&party, stuck)));
        attach.wait_for("the stop", |attach| attach.path("held").exists().then_some(()));
        assert_eq!(pulse(party.ranks[0].pid()).unwrap().state, RunState::Traced);
        signal(attach.pid(), ending);
        let status = attach.exit();
        assert!(status.code() == Some(130) || status.signal() == Some(9), "{status}");
        fs::write(attach.path("go"), "").unwrap();
        assert_runs(&mut party.ranks[0]);
    }
}

#[test]
fn a_stopped_process_stays_stopped() {
    let mut party = Party::with_waves(&[json!({})]);
    let pid = party.ranks[0].pid();
    signal(pid, Signal::STOP);
    party.ranks[0].wait_for("the stop", |_| (pulse(pid)?.state == RunState::Stopped).then_some(()));
    assert_eq!(verdict(party.attach("").env("ROCGDB", "gdb"))["kind"], "paused");
    assert_eq!(pulse(pid).unwrap().state, RunState::Stopped);
}

fn with_script(party: &Party, debugger: impl AsRef<Path>, words: &[&str]) -> Command {
    ends_with(0, &mut party.gpuwhy("sdk sdk"));
    let mut gdb = command(debugger.as_ref().to_str().unwrap());
    gdb.current_dir(&party.folder).env("GPUWHY_PROGRAM", GPUWHY).env("ROCSHMEM_DEADLOCK_COLOR", "never");
    gdb.args(["-nx", "-batch"]).args(words);
    gdb
}

const SCRIPT: &str = "sdk/share/rocshmem_deadlock.py";
const AUTOMATIC: [(&str, &str); 2] =
    [("ROCSHMEM_DEADLOCK_AUTO_ANALYZE", "1"), ("ROCSHMEM_DEADLOCK_STATS", "1")];

#[test]
fn the_script_works_in_a_batch_and_at_the_prompt() {
    let mut party = counted(true);
    let pid = party.ranks[0].pid().to_string();
    let batch = ends_with(0, with_script(&party, "gdb", &["-p", &pid, "-x", SCRIPT]).envs(AUTOMATIC));
    assert!(batch.contains(COUNTS), "{batch}");

    let commands = [
        "rocshmem-deadlock-analyze --wrong",
        "rocshmem-deadlock-analyze --color --stats --cull=a,b 'my report'",
        "show print frame-arguments",
    ];
    let mut prompt =
        with_script(&party, "gdb", &["-p", &pid, "-x", SCRIPT, "-ex", "set print frame-arguments all"]);
    let said = ends_with(0, prompt.args(commands.iter().flat_map(|command| ["-ex", command])));
    assert_has(&said, &["unexpected argument '--wrong'", "is \"all\""]);
    assert!(!said.contains("wavefront"), "{said}");
    assert_has(fs::read_to_string(party.path("my report")).unwrap(), &["\x1b[31mNo GPU wavefront", "8192"]);
    assert_runs(&mut party.ranks[0]);
}

#[test]
fn the_script_analyses_a_launched_program_at_its_crash_or_first_stop_only() {
    let party = counted(true);
    let program = party.program();
    let crash = ["-x", SCRIPT, "-ex", "run", "--args", &program, "crash"];
    let stops =
        ["-x", SCRIPT, "-ex", "catch syscall exit_group", "-ex", "run", "-ex", "signal SIGUSR1", &program];
    let early = ["-x", SCRIPT, "-ex", "break main", "-ex", "run", "-ex", "next", &program];
    for (words, expected) in [(&crash[..], COUNTS), (&stops, COUNTS), (&early, "has not been initialised")] {
        let said = text(&with_script(&party, "gdb", words).envs(AUTOMATIC).output().unwrap().stdout);
        assert!(said.contains(expected) && said.matches("rocSHMEM Stats").count() == 1, "{said}");
    }
}

#[test]
fn the_script_gives_the_report_that_attach_gives() {
    let put = "rocshmem_putmem_wave (pe={odd}) at gpu.cpp:9";
    let party = Party::with_waves(&[
        json!({"groups": [group(&[put, KERNEL], 0..2, &[0]), group(&["__syncthreads () at hip.h:1", KERNEL], 2..3, &[0])]}),
    ]);
    ends_with(3, &mut party.attach("--cull --check-lanes"));
    let mut script =
        with_script(&party, stand_in(), &["-p", &party.ranks[0].pid().to_string(), "-x", SCRIPT]);
    script
        .envs(["AUTO_ANALYZE", "CULL", "CHECK_LANES"].map(|name| (format!("ROCSHMEM_DEADLOCK_{name}"), "1")));
    assert_eq!(ends_with(0, &mut script).trim_end(), party.report(0).replace('—', "-").trim_end());
    assert_has(party.report(0), &["culled", "lane parameter mismatch"]);
}
