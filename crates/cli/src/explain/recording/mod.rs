//! Chooses what to explain in a recording: an incident, else the job's present state, else its end.

pub mod doubt;
mod others;
pub mod verdicts;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use gpuwhy_diagnose::MOST_WHOLE_RANKS;
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::job::was_asked_to_end;
use gpuwhy_present::verdict::{Kind, Verdict};
use gpuwhy_present::{verdict_of, words};
use gpuwhy_recording::snapshot::{Ending, Gap, Snapshot, Totals};
use gpuwhy_recording::{Error, Incident, Manifest, Recording, Saved, WatcherFolder};
use gpuwhy_watcher::shell_word;

use others::still_holds;

use super::case::{Case, Facts};
use crate::args::Explain;
use crate::hints;

/// A job may take this long to end after the stacks that its signal had taken.
const END_GRACE_MS: u64 = 5000;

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

/// Several folders are the parts of one job, whose nodes had no folder in common.
fn together(folders: &[PathBuf]) -> Result<(Vec<PathBuf>, Recording)> {
    let (mut found, mut whole) = (Vec::new(), Recording::default());
    let mut known = HashSet::new();
    for folder in folders {
        ensure!(
            folder.is_dir(),
            "{} is not a folder, and recordings cannot be explained together with files",
            folder.display()
        );
        let (folder, recording) = latest(folder)?;
        let recording = recording.with_its_run();
        // The same watcher may be named twice, or have been copied.
        let is_new = |watcher: &WatcherFolder| {
            watcher.manifest.member.id.is_empty() || known.insert(watcher.manifest.member.id.clone())
        };
        whole.watchers.extend(recording.watchers.into_iter().filter(is_new));
        whole.earlier.extend(recording.earlier.into_iter().filter(|_| folders.len() == 1));
        whole.gaps.extend(recording.gaps);
        found.push(folder);
    }
    Ok((found, whole))
}

pub fn open(folders: &[PathBuf], options: &Explain) -> Result<Case> {
    ensure!(!options.calls, "--calls lists one recording at a time");
    let (folders, recording) = together(folders)?;
    let hints = hints::table(options.showing.hints.file.as_ref())?;
    let mut gaps = recording.gaps.clone();
    let incidents = recording.incident_files(&mut gaps);
    gaps.extend(doubt::missing_incidents(&recording));
    // Nothing else ties the last snapshots of several watchers to one moment.
    let by_clock = options.showing.snapshot && incidents.is_empty() && folders.len() == 1;
    // Before watchers met, each one's snapshots stood alone.
    let complete = |snapshot: Snapshot, watcher, gaps: &mut Vec<Gap>| match snapshot.watchers.is_empty()
        && folders.len() == 1
    {
        true => snapshot,
        false => others::complete(snapshot, watcher, &recording, &hints, by_clock, gaps),
    };
    let manifests = || recording.watchers.iter().map(|watcher| &watcher.manifest);
    let killed = options.incident.is_none().then(|| doubt::killed_for_memory(&recording)).flatten();
    // A stall or a fault that did not end says more than the kill that followed it.
    let is_over = |file: &Saved<Incident>| file.read().is_ok_and(|it| it.resumed_after_ms.is_some());
    let killed = killed.filter(|_| incidents.last().is_none_or(is_over));
    let chosen = match options.incident.map(|number| number as usize) {
        Some(number) => {
            let kept = words::count(incidents.len() as u64, "incident");
            let missing = || format!("there is no incident {number}: {} has {kept}", folders[0].display());
            Some((number, incidents.get(number - 1).with_context(missing)?.read()?))
        }
        None if killed.is_none() => most_telling(&incidents, &hints)?,
        None => None,
    };
    let mut facts = Facts {
        incident: chosen.as_ref().map(|(number, _)| *number),
        incidents: incidents.len(),
        repeats: manifests().map(|manifest| manifest.repeats).fold(0, u64::saturating_add),
        resumed_after_seconds: None,
        ending: recording.ending(),
        totals: Totals::default(),
    };
    manifests().for_each(|manifest| facts.totals += manifest.totals);

    let mut heading = vec![title(&recording, &facts)];
    let mut snapshot = if let Some((number, incident)) = chosen {
        facts.resumed_after_seconds = incident.resumed_after_ms.map(|ms| ms as f64 / 1000.0);
        let outcome =
            incident.resumed_after_ms.map(|ms| format!(" It was over after {}.", words::duration(ms)));
        let when = time(incident.snapshot.taken_unix_ms);
        heading.push(format!(
            "Incident {number} of {}, at {when}.{}",
            facts.incidents,
            outcome.unwrap_or_default()
        ));
        // Reading every rank's calls only to find damage would take a large job minutes.
        if recording.tracks().nth(MOST_WHOLE_RANKS).is_none() {
            gaps.extend(recording.last_state().gaps);
        }
        complete(std::sync::Arc::unwrap_or_clone(incident.snapshot), incidents[number - 1].watcher, &mut gaps)
    } else if let Some(end) = killed {
        end
    } else {
        let last =
            recording.last_snapshot(&mut gaps).map(|file| file.read().map(|last| (last, file.watcher)));
        let last = last.transpose()?.map(|(last, watcher)| complete(last, watcher, &mut gaps));
        without_incident(last, recording.last_state(), &hints, options.showing.snapshot)
    };
    add_gaps(&mut snapshot, gaps);
    Ok(Case {
        footer: footer(&folders, &recording, &facts, &snapshot, options),
        snapshot,
        heading,
        doubt: incidents.is_empty().then(|| doubt::of(&recording)).flatten(),
        facts: Some(facts),
    })
}

/// The latest incident, with its number. But NCCL gets through some mismatches, with wrong data, and a crash after
/// one that has no line of its own says less.
fn most_telling(incidents: &[Saved<Incident>], hints: &Hints) -> Result<Option<(usize, Incident)>, Error> {
    let Some(last) = incidents.last().map(|file| file.read()).transpose()? else { return Ok(None) };
    // A large job's verdict takes seconds, and only one in which something has ended can be a crash.
    let has_ended = last.snapshot.ending.is_some() || !last.snapshot.deaths.is_empty();
    if let [.., before, _] = incidents
        && has_ended
        && let Verdict { kind: Kind::Crash, at: None, .. } = verdict_of(&last.snapshot, hints)
        && let Ok(before) = before.read()
        && verdict_of(&before.snapshot, hints).kind == Kind::CollectiveMismatch
    {
        return Ok(Some((incidents.len() - 1, before)));
    }
    Ok(Some((incidents.len(), last)))
}

fn without_incident(
    last: Option<Snapshot>,
    mut end: Snapshot,
    hints: &Hints,
    wants_stacks: bool,
) -> Snapshot {
    match last {
        Some(last) if wants_stacks || end.ending.is_none() && still_holds(&last, &end) => last,
        // Workers that waited for an idle server until the end were not stalled.
        Some(last) if still_holds(&last, &end) && verdict_of(&last, hints).kind == Kind::Idle => {
            // Whoever ends a silent job wants to know where it sat. Only calls prove that old stacks still hold.
            let since_ms = end.taken_unix_ms.saturating_sub(last.taken_unix_ms);
            let is_current = since_ms <= last.stall_ms.max(END_GRACE_MS)
                || last.processes.iter().any(|it| it.activity.is_some());
            let is_from_outside = |ending| {
                was_asked_to_end(ending) || matches!(ending, Ending::Signal(9) | Ending::LauncherKilled)
            };
            if is_current && end.ending.is_some_and(is_from_outside) {
                return Snapshot {
                    ending: end.ending,
                    nodes: end.nodes,
                    deaths: end.deaths,
                    taken_unix_ms: end.taken_unix_ms,
                    ..last
                };
            }
            let activities = end.processes.iter_mut().filter_map(|process| process.activity.as_mut());
            activities.for_each(|activity| activity.waits.clear());
            end
        }
        _ => end,
    }
}

fn add_gaps(snapshot: &mut Snapshot, gaps: Vec<Gap>) {
    let mut known: HashSet<Gap> = snapshot.gaps.iter().cloned().collect();
    snapshot.gaps.extend(gaps.into_iter().filter(|gap| known.insert(gap.clone())));
}

fn title(recording: &Recording, facts: &Facts) -> String {
    let first = &recording.watchers[0].manifest;
    let on_folder_clock = |manifest: &Manifest| manifest.member.on_folder_clock(manifest.updated_unix_ms);
    let updated =
        recording.watchers.iter().map(|watcher| on_folder_clock(&watcher.manifest)).max().unwrap_or(0);
    let lasted = |manifest: &Manifest| manifest.updated_unix_ms.saturating_sub(manifest.started_unix_ms);
    let longest = recording.watchers.iter().map(|watcher| lasted(&watcher.manifest)).max().unwrap_or(0);
    // Some ranks of a job may end long before the rest.
    let is_running = |watcher: &WatcherFolder| {
        watcher.manifest.ending.is_none() && on_folder_clock(&watcher.manifest) == updated
    };
    let hosts: HashSet<&str> =
        recording.watchers.iter().map(|watcher| watcher.manifest.host.as_str()).collect();
    let job = match (first.program.as_str(), first.host.as_str()) {
        ("", _) => "the job".into(),
        (program, _) if hosts.len() > 1 => {
            format!("{program} on {}", words::count(hosts.len() as u64, "node"))
        }
        (program, host) => format!("{program} on {host}"),
    };
    let state = match facts.ending.filter(|_| !recording.watchers.iter().any(is_running)) {
        Some(ending) => format!("{} after {}", words::ending(ending), words::duration(longest)),
        None if updated == 0 => "has no record of its end".into(),
        None if recording
            .watchers
            .iter()
            .filter(|it| is_running(it))
            .all(|it| doubt::is_cut_off(&it.manifest)) =>
        {
            format!("was still running when gpuwhy was cut off, at {}", time(updated))
        }
        None => format!("was still running at {}", time(updated)),
    };
    format!("gpuwhy: {job} {state}")
}

fn footer(
    folders: &[PathBuf],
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
        (has_stacks && !options.showing.all, "--all (every stack)"),
        (facts.incidents > 1, "--incident N"),
        (calls > 0 && folders.len() == 1, "--calls"),
    ];
    let more: Vec<_> = more.into_iter().filter_map(|(offered, option)| offered.then_some(option)).collect();
    let named = if let [folder] = folders { shell_word(folder) } else { "FOLDER…".into() };
    let lines = [
        (!counts.is_empty()).then(|| format!("Recorded: {}.", counts.join(", "))),
        (!more.is_empty()).then(|| format!("More: gpuwhy explain {} {}", named, more.join(", "))),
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
