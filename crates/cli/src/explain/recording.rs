//! Chooses what to explain in a recording: an incident, else the job's present state, else its end.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use gpuwhy_diagnose::words;
use gpuwhy_recording::snapshot::{Ending, Gap, Snapshot, Totals};
use gpuwhy_recording::{Error, Recording};
use gpuwhy_watcher::shell_word;
use serde::Serialize;

use super::Case;
use crate::args::Explain;

/// The keys that `explain --json` adds to a recording's verdict.
#[derive(Serialize)]
pub struct Facts {
    incident: Option<usize>,
    incidents: usize,
    /// Stalls and faults that were only counted, because they were like an earlier one.
    repeats: u64,
    pub resumed_after_seconds: Option<f64>,
    ending: Option<Ending>,
    totals: Totals,
}

/// A folder of jobs, such as `gpuwhy-out`, stands for the one that ran last.
pub fn latest(folder: &Path) -> Result<(PathBuf, Recording), Error> {
    match Recording::open(folder) {
        Err(error @ Error::NotARecording(_)) => {
            let jobs = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let opened = jobs.filter_map(|job| Some((job.clone(), Recording::open(&job).ok()?)));
            opened.max_by_key(|(_, recording)| recording.watchers[0].manifest.started_unix_ms).ok_or(error)
        }
        opened => Ok((folder.to_owned(), opened?)),
    }
}

pub fn open(folders: &[PathBuf], options: &Explain) -> Result<Case> {
    let [folder] = folders else { anyhow::bail!("explain one recording at a time") };
    let (folder, recording) = latest(folder)?;
    let mut gaps = recording.gaps.clone();
    let mut incidents = recording.incidents(&mut gaps);
    let end = recording.last_state();
    let manifests = || recording.watchers.iter().map(|watcher| &watcher.manifest);
    let mut facts = Facts {
        incident: options
            .incident
            .map(|number| number as usize)
            .or(Some(incidents.len()).filter(|last| *last > 0)),
        incidents: incidents.len(),
        repeats: manifests().map(|manifest| manifest.repeats).fold(0, u64::saturating_add),
        resumed_after_seconds: None,
        ending: end.ending,
        totals: Totals::default(),
    };
    manifests().for_each(|manifest| facts.totals += manifest.totals);

    let mut heading = vec![title(&recording, &facts)];
    let mut snapshot = if let Some(number) = facts.incident {
        let kept = words::count(incidents.len() as u64, "incident");
        let missing = || format!("there is no incident {number}: {} has {kept}", folder.display());
        let incident =
            (number <= incidents.len()).then(|| incidents.swap_remove(number - 1)).with_context(missing)?;
        facts.resumed_after_seconds = incident.resumed_after_ms.map(|ms| ms as f64 / 1000.0);
        let outcome =
            incident.resumed_after_ms.map(|ms| format!(" It was over after {}.", words::duration(ms)));
        let when = time(incident.snapshot.taken_unix_ms);
        heading.push(format!(
            "Incident {number} of {}, at {when}.{}",
            facts.incidents,
            outcome.unwrap_or_default()
        ));
        gaps.extend(end.gaps);
        incident.snapshot
    } else {
        let look = recording.last_look(&mut gaps);
        look.filter(|look| options.snapshot || still_holds(look, &end)).unwrap_or(end)
    };
    add_gaps(&mut snapshot, gaps);
    Ok(Case {
        footer: footer(&folder, &recording, &facts, &snapshot, options),
        snapshot,
        heading,
        facts: Some(facts),
    })
}

/// A job that has made no call since it was last looked at is still as it was seen then.
fn still_holds(look: &Snapshot, now: &Snapshot) -> bool {
    let calls = |snapshot: &Snapshot| {
        let live = look.processes.iter().map(|process| process.host.pid);
        let activities = live.filter_map(|pid| {
            snapshot.processes.iter().rfind(|process| process.host.pid == pid)?.activity.as_ref()
        });
        activities
            .map(|activity| activity.totals.calls.saturating_sub(activity.totals.polls))
            .collect::<Vec<_>>()
    };
    now.ending.is_none() && calls(look) == calls(now)
}

fn add_gaps(snapshot: &mut Snapshot, gaps: Vec<Gap>) {
    for gap in gaps {
        if !snapshot.gaps.contains(&gap) {
            snapshot.gaps.push(gap);
        }
    }
}

fn title(recording: &Recording, facts: &Facts) -> String {
    let first = &recording.watchers[0].manifest;
    let updated =
        recording.watchers.iter().map(|watcher| watcher.manifest.updated_unix_ms).max().unwrap_or(0);
    let job = match (first.program.as_str(), first.host.as_str()) {
        ("", _) => "the job".into(),
        (program, host) => format!("{program} on {host}"),
    };
    let state = match facts.ending {
        Some(ending) => format!(
            "{} after {}",
            words::ending(ending),
            words::duration(updated.saturating_sub(first.started_unix_ms))
        ),
        None if updated == 0 => "has no record of its end".into(),
        None => format!("was still running at {}", time(updated)),
    };
    format!("gpuwhy: {job} {state}")
}

fn footer(
    folder: &Path,
    recording: &Recording,
    facts: &Facts,
    snapshot: &Snapshot,
    options: &Explain,
) -> Vec<String> {
    let Totals { calls, kernel_launches, graph_launches, .. } = facts.totals;
    let counts = [
        (calls, "driver call"),
        (kernel_launches, "kernel launch"),
        (graph_launches, "graph launch"),
        (facts.repeats, "repeated incident"),
    ];
    let counts: Vec<_> = counts
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| words::count(count, noun))
        .collect();
    let has_stacks = snapshot.processes.iter().any(|process| !process.host.threads.is_empty());
    let more = [
        (has_stacks && !options.all, "--all (every stack)"),
        (facts.incidents > 1, "--incident N"),
        (calls > 0, "--calls"),
    ];
    let more: Vec<_> = more.into_iter().filter_map(|(offered, option)| offered.then_some(option)).collect();
    let lines = [
        (!counts.is_empty()).then(|| format!("Recorded: {}.", counts.join(", "))),
        (!more.is_empty())
            .then(|| format!("More: gpuwhy explain {} {}", shell_word(folder), more.join(", "))),
        recording.earlier.last().map(|run| format!("The run before: gpuwhy explain {}", shell_word(run))),
    ];
    lines.into_iter().flatten().collect()
}

fn time(unix_ms: u64) -> String {
    const YEAR_9999_MS: u64 = 253_370_764_800_000;
    let time =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_ms.min(YEAR_9999_MS)));
    time.to_string().replace('T', " ").replace('Z', " UTC")
}
