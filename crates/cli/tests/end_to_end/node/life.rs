//! One sampler for each node and job, for just as long as the job.

use std::fs;

use rustix::process::{Pid, Signal, kill_process_group};

use super::support::*;
use crate::job::{GPUWHY, Job, assert_has, command, run, signal, text};
use crate::testkit::program;

/// Each rank ends when its file appears.
fn ranks(count: u32, options: &str) -> Job {
    let rank = r#"touch up-$0; while [ ! -e end-$0 ] && [ ! -e end ]; do sleep 0.2; done"#;
    let script = format!(
        "for r in $(seq {count}); do ({GPUWHY} run -o out --stall 10m {options} -- sh -c '{rank}' $r; touch done-$r) & done; wait"
    );
    Job::start(command("sh").args(["-c", &script]))
}

fn samplers_so_far(job: &Job) -> usize {
    job.path("out/telemetry").read_dir().unwrap().count()
}

/// A rank can be running before its watcher has reached the sampler.
#[track_caller]
fn await_links(job: &mut Job, sampler: u32, count: usize) {
    job.wait_for("every link", |_| {
        let threads = fs::read_dir(format!("/proc/{sampler}/task")).ok()?.flatten();
        let names = threads.filter_map(|thread| fs::read(thread.path().join("comm")).ok());
        (names.filter(|name| name == b"link\n").count() == count).then_some(())
    });
}

#[test]
fn sixteen_ranks_share_one_sampler_and_none_is_left_after_sigkill() {
    let mut job = ranks(16, &probe("well", &[]));
    job.wait_for("the ranks", |job| {
        (1..=16).all(|rank| job.path(&format!("up-{rank}")).exists()).then_some(())
    });
    await_series(&mut job, "well  calls");
    let sampler = the_sampler(&mut job);
    await_links(&mut job, sampler, 16);
    let watchers = helpers(&job, "watch");
    kill_process_group(Pid::from_raw(job.pid() as i32).unwrap(), Signal::KILL).unwrap();
    // Whoever kills a cgroup kills the watchers too. Some may have ended already.
    watchers
        .iter()
        .for_each(|pid| _ = rustix::process::kill_process(Pid::from_raw(*pid as i32).unwrap(), Signal::KILL));
    job.wait_for("the sampler's end", |job| are_all_gone(job).then_some(()));
    assert_eq!((samplers_so_far(&job), job.read("well.log").as_str()), (1, "initialised\nfinalised\n"));
}

#[test]
fn it_lasts_until_the_last_rank_ends() {
    let mut job = ranks(3, &probe("well", &[]));
    job.wait_for("the ranks", |job| {
        (1..=3).all(|rank| job.path(&format!("up-{rank}")).exists()).then_some(())
    });
    await_series(&mut job, "well  calls");
    let sampler = the_sampler(&mut job);
    await_links(&mut job, sampler, 3);
    // Whichever has started it, it is one of the first two or outlives them.
    for rank in 1..=2 {
        put(job.path(&format!("end-{rank}")), "");
        job.wait_for("a rank's end", |job| job.path(&format!("done-{rank}")).exists().then_some(()));
        assert_eq!(helpers(&job, "sampler"), [sampler]);
    }
    put(job.path("end"), "");
    assert!(job.exit().success() && are_all_gone(&job));
    assert_eq!(job.read("well.log"), "initialised\nfinalised\n");
    assert_eq!(last(&job, "well  final"), last(&job, "well  calls"));
}

#[test]
fn it_outlives_the_rank_that_started_it() {
    let mut first = Job::start(&mut run("--stall 10m", &["cat"]));
    await_series(&mut first, "heartbeat node beats");
    let sampler = the_sampler(&mut first);
    let out = format!("--stall 10m -o {}", first.path("out").display());
    let mut second = Job::start(&mut run(&out, &["cat"]));
    await_links(&mut second, sampler, 2);
    assert!(first.end().success());
    assert_eq!(helpers(&first, "sampler"), [sampler]);
    assert!(second.end().success() && are_all_gone(&first));
}

#[test]
fn a_sampler_that_dies_is_replaced_without_the_plugin_that_crashed() {
    let mut job = Job::start(&mut run(
        &format!("--stall 10m {} {}", probe("well", &[]), probe("crash", &[])),
        &["cat"],
    ));
    job.wait_for_text("stderr", "SIGSEGV");
    await_series(&mut job, "well  calls");
    let (first, beats) = (the_sampler(&mut job), last(&job, "heartbeat node beats").unwrap());
    signal(first, Signal::KILL);
    job.wait_for("a new start", |job| {
        (job.read("well.log").matches("initialised").count() == 2).then_some(())
    });
    assert_ne!(the_sampler(&mut job), first);
    job.wait_for("more beats", |job| last(job, "heartbeat node beats").filter(|now| *now > beats + 1.0));
    assert!(job.end().success());
    job.wait_for("the helpers' end", |job| are_all_gone(job).then_some(()));
    assert_eq!(job.read("well.log").matches("finalised").count(), 2);
    assert_eq!((samplers_so_far(&job), job.read("crash.log").as_str()), (1, "initialised\n"));
    assert!(values(&job)["well  calls"].is_sorted());
    assert_eq!(job.read("stderr").matches("plugin").count(), 1);
    let report = command(GPUWHY).arg("report").arg(job.path("out")).output().unwrap();
    assert_has(text(&report.stdout), &["its sampler died and was replaced", "it crashed with SIGSEGV"]);
}

#[test]
fn it_is_no_part_of_the_job_and_holds_none_of_its_files() {
    let mut job = Job::start(&mut run(&probe("well", &[]), &[&program("hang"), "sync"]));
    job.event("stall");
    await_series(&mut job, "well  calls");
    let snapshot = job.explain_json("--snapshot");
    assert_eq!(snapshot["processes"].as_array().unwrap().len(), 1);
    let all = [helpers(&job, "sampler"), helpers(&job, "source")].concat();
    assert!(all.len() >= 2);
    for descriptor in
        all.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten()
    {
        let file = descriptor.path().read_link().unwrap_or_default();
        assert!(
            !file.to_string_lossy().starts_with("pipe:")
                && !file.ends_with("stderr")
                && !file.ends_with("stdout"),
            "{file:?}"
        );
    }
    assert!(job.end().success() && are_all_gone(&job));
}

#[test]
fn without_telemetry_there_is_no_sampler() {
    let (job, status) = Job::complete(&mut run("--no-telemetry", &[&program("steps"), "1"]));
    assert!(status.success() && !job.path("out/telemetry").exists());
    assert_eq!(job.read("stderr"), "");
}

#[test]
fn a_folder_used_again_keeps_each_runs_samples_apart() {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        sample(&format!("--duration 100ms {}", probe("well", &[])))
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut job = Job::start_in(folder, &mut run("--stall 10m", &[&program("steps"), "1"]));
    assert!(job.end().success());
    assert_eq!(samplers_so_far(&job), 2);
    assert_eq!((last(&job, "well  calls"), last(&job, "heartbeat node beats").is_some()), (None, true));
}

#[test]
fn a_folder_that_was_only_sampled_is_reported_explained_and_exported() {
    let mut job = Job::start(&mut sample(""));
    await_series(&mut job, "host node memory_used");
    stop(&mut job);
    assert!(are_all_gone(&job));
    assert_has(job.read("stderr"), &["sampled heartbeat, host", "More: gpuwhy report out"]);
    let gpuwhy = |words: &str| {
        let output = command(GPUWHY).current_dir(job.path("")).args(words.split(' ')).output().unwrap();
        (output.status.code().unwrap(), text(&[output.stdout, output.stderr].concat()))
    };
    for (words, status, part) in [
        ("report out", 0, "Peak memory"),
        ("report out --all", 0, "heartbeat node beats"),
        ("explain out", 0, "The sampler saw no fault"),
        ("export out --format perfetto -o trace", 0, "samples"),
        ("export out --format sqlite -o db", 0, "samples"),
        ("export out --format sqlite -o out/telemetry/db", 1, "a part of the recording"),
        ("export out --format kineto -o trace", 1, "nothing to export"),
        ("sample -o /proc/out --duration 1", 1, "cannot write to /proc/out"),
        ("sample -o out --period nvm=1s", 2, "there is no source \"nvm\""),
        ("sample -o out --counters cxi=@missing", 2, "cannot read missing"),
        ("sample -o out --sysfs missing", 2, "No such file"),
    ] {
        let (code, said) = gpuwhy(words);
        assert!(code == status && said.contains(part), "{words}: {code}\n{said}");
    }
}
