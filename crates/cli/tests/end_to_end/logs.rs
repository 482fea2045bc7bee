//! `explain` on logs, as files, folders and streams. The readers' own tests are in `crates/logs`.

use std::fs;

use crate::job::{GPUWHY, assert_has, command, text};

/// Runs a script in an empty folder, with `$LOGS` for the recorded logs. Gives its output with the lines joined.
fn ends_with(status: i32, script: &str) -> String {
    let (folder, logs) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../zoo/logs"));
    fs::write(folder.path().join("script"), format!("gpuwhy() {{ {GPUWHY} \"$@\"; }}\n{script}")).unwrap();
    let output = command("bash").arg("script").current_dir(&folder).env("LOGS", logs).output().unwrap();
    let said =
        (text(&output.stdout) + &text(&output.stderr)).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(output.status.code(), Some(status), "{script}: {said}");
    said
}

#[test]
fn a_log_is_read_however_it_comes() {
    for script in [
        "gpuwhy explain log",
        "gzip log; gpuwhy explain log.gz",
        "gzip -c log | gpuwhy explain -",
        "gpuwhy explain <(cat log)",
        "iconv -t UTF-16 log >wide; gpuwhy explain wide",
        r"(printf '\xff\0\0'; cat log) >dirty; gpuwhy explain dirty",
    ] {
        let said = ends_with(3, &format!("cp $LOGS/cpu-raises/job.log log; {script}"));
        assert_has(said, &["Rank 2", "rank_fails.py:33", "at line 44"]);
    }
}

#[test]
fn a_long_log_is_streamed_and_a_cut_archive_is_read_as_far_as_it_goes() {
    let steps = "yes 'step 1 loss 0.5' | head -n 30000";
    let said = ends_with(
        3,
        &format!("({steps}; cat $LOGS/cpu-raises/job.log; seq 9000) | gzip | head -c -99 | gpuwhy explain -"),
    );
    assert_has(said, &["Rank 2", "at line 30,044", "Not seen: the end of -"]);
    let stacks = concat!(env!("CARGO_MANIFEST_DIR"), "/../backtraces/tests/texts/cuda-gdb.txt");
    assert_has(
        ends_with(3, &format!("({steps}; cat {stacks}; {steps}) | gpuwhy explain -")),
        &["1 process", "spin_lock.cu:7"],
    );
}

#[test]
fn a_folder_may_have_logs_and_dumps() {
    let said = ends_with(3, "cp -r $LOGS/two-groups job; rm job/*.txt; gpuwhy explain job");
    assert_has(said, &["job/job.log and 4 Flight Recorder dumps", "Rank 1 has not reached all_reduce #4"]);
    let said =
        ends_with(3, "cp -r $LOGS/two-groups/dumps .; truncate -s 100 dumps/rank_1; gpuwhy explain dumps/*");
    assert_has(said, &["Only rank 1 left no dump", "the pickle is cut off"]);
    let by_rank = "for rank in 0 1 2 3; do mkdir -p logs/id/attempt_0/$rank; \
                   sed -n \"s/^\\[$rank\\] //p\" $LOGS/mpich-segfault/job.log >logs/id/attempt_0/$rank/stderr.log; done";
    assert_has(
        ends_with(3, &format!("{by_rank}; gpuwhy explain logs --json")),
        &[r#""at": "rank_fails.py:43""#, "2/stderr.log"],
    );
}

#[test]
fn a_snapshot_in_any_form_is_not_taken_for_a_log() {
    for way in [
        "zcat $S >evidence; gpuwhy explain evidence",
        "gpuwhy explain $S",
        "zcat $S | gpuwhy explain -",
        "cat $S | gpuwhy explain /dev/stdin",
        "gpuwhy explain - <$S",
    ] {
        let script = format!("S=$LOGS/../fixtures/rank-compiles.json.gz; {way}");
        assert_has(ends_with(3, &script), &["a snapshot from", "Rank 2", "rank_compiles.py:18"]);
    }
}

#[test]
fn a_healthy_log_is_no_failure_and_other_text_is_refused() {
    assert_has(ends_with(0, "gpuwhy explain $LOGS/cpu-handled/job.log"), &["shows no failure"]);
    assert_has(
        ends_with(1, "echo hello >a; gpuwhy explain a"),
        &["cannot explain a", "nothing that gpuwhy knows"],
    );
    assert_has(
        ends_with(1, r"printf '\x80\x02cos\nsystem\n.' >a_0; gpuwhy explain a_0"),
        &["would have to be run"],
    );
    assert_has(
        ends_with(1, "cp $LOGS/two-groups/dumps/rank_0 trace; gpuwhy explain trace"),
        &["as in trace_3"],
    );
}

#[test]
fn users_add_their_own_lines() {
    let explain = |pattern: &str| {
        let hints =
            format!("[[failure]]\nmeans = \"node\"\nwhat = \"no scratch disk\"\nlines = ['{pattern}']");
        format!(
            "cat >hints <<'END'\n{hints}\nEND\necho 'prolog: n7 lacks /scratch' | gpuwhy explain - --hints hints"
        )
    };
    assert_has(
        ends_with(3, &explain(r"(?P<host>\w+) lacks /scratch")),
        &["Node n7 is at fault", "no scratch disk"],
    );
    assert_has(ends_with(2, &explain("(lacks")), &["unclosed group"]);
}
