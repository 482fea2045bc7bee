//! The folder of reports, and the summary that rocSHMEM's scripts print.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_present::render::{Detail, render};
use gpuwhy_present::verdict_of;
use gpuwhy_recording::json;
use gpuwhy_recording::snapshot::{Attached, Counters, Outcome, Process, Snapshot};
use serde::Serialize;

use super::options::Options;
use crate::console::say;
use crate::explain::{extent, snapshot_name};

/// The keys that `attach --json` adds to the verdict.
#[derive(Serialize)]
pub struct Facts {
    directory: Option<String>,
    processes: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    rank: Option<u32>,
    node: String,
    pid: u32,
    outcome: Outcome,
    stats: Option<Counters>,
}

impl Facts {
    pub fn of(snapshot: &Snapshot, folder: Option<PathBuf>) -> Self {
        let row = |(process, attached): (&Process, &Attached)| Row {
            rank: process.rank,
            node: process.node.clone().unwrap_or_else(|| snapshot.host.clone()),
            pid: process.host.pid,
            outcome: attached.outcome,
            stats: attached.counters.clone().and_then(Result::ok),
        };
        Self {
            directory: folder.map(|folder| folder.display().to_string()),
            processes: ranks(snapshot).into_iter().map(row).collect(),
        }
    }
}

fn ranks(snapshot: &Snapshot) -> Vec<(&Process, &Attached)> {
    let mut ranks: Vec<_> =
        snapshot.processes.iter().filter_map(|process| Some((process, process.attached.as_ref()?))).collect();
    ranks.sort_by_key(|(process, _)| process.rank);
    ranks
}

fn uses_rocgdb(snapshot: &Snapshot) -> bool {
    snapshot.processes.iter().flat_map(|process| &process.attached).any(|attached| attached.rocgdb)
}

fn pe(process: &Process, attached: &Attached) -> String {
    process.rank.filter(|_| !attached.unranked).map_or_else(|| "unknown".into(), |rank| rank.to_string())
}

/// Makes the folder, and fails if it cannot be written to.
pub fn prepare(folder: &Path) -> Result<()> {
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .and_then(|()| tempfile::tempfile_in(folder));
    made.map(drop).with_context(|| format!("cannot write to {}", folder.display()))
}

/// A verdict is worth more than its files, so a failure is only said.
pub fn write(snapshot: &Snapshot, options: &Options, hints: &Hints) -> Option<PathBuf> {
    let folder = options.directory.clone().unwrap_or_else(|| {
        let start = if uses_rocgdb(snapshot) { "./rocshmem_deadlock_analysis" } else { "gpuwhy-out/attach" };
        let name = format!("{start}_{}", jiff::Zoned::now().strftime("%Y%m%d_%H%M%S"));
        let mut names = [name.clone()].into_iter().chain((2..1000).map(|count| format!("{name}_{count}")));
        names.find(|name| !Path::new(name).exists()).unwrap_or(name).into()
    });
    let written = prepare(&folder).and_then(|()| {
        write_files(&folder, snapshot, options.showing.reports.colour.in_report(false), hints)
            .with_context(|| format!("cannot write to {}", folder.display()))
    });
    written
        .inspect_err(|error| {
            say(&format!("{error:#}. The reports are not saved; --directory chooses another place."))
        })
        .ok()
        .map(|()| folder)
}

fn write_files(folder: &Path, snapshot: &Snapshot, colour: bool, hints: &Hints) -> io::Result<()> {
    let create = |name: &str| {
        File::options().write(true).create(true).truncate(true).mode(0o600).open(folder.join(name))
    };
    let mut names = HashSet::new();
    for (process, attached) in ranks(snapshot) {
        let name = format!("pe{}_pid_{}", pe(process, attached), process.host.pid);
        // Without ranks, two nodes may have the same pid.
        let name = if names.insert(name.clone()) {
            name
        } else {
            format!("{name}_{}", names.len() + process.rank.unwrap_or(0) as usize)
        };
        let text = if attached.rocgdb {
            gpuwhy_present::rocshmem::report(process, hints, colour)
        } else {
            alone(process, snapshot, hints)
        };
        create(&format!("{name}.txt"))?.write_all(text.as_bytes())?;
    }
    let mut file = BufWriter::new(create(&snapshot_name(&snapshot.host))?);
    json::to_writer(&mut file, snapshot)?;
    file.flush()
}

/// Every warp and thread of one process.
fn alone(process: &Process, job: &Snapshot, hints: &Hints) -> String {
    let mut process = process.clone();
    process.attached.get_or_insert_default().world_size = None;
    if process.attached.as_ref().is_some_and(|attached| attached.outcome == Outcome::Skipped) {
        return gpuwhy_present::rocshmem::report(&process, hints, false);
    }
    let snapshot = Snapshot {
        host: job.host.clone(),
        stall_ms: job.stall_ms,
        processes: vec![process],
        ..Snapshot::default()
    };
    render(&verdict_of(&snapshot, hints), Detail::Everything).join("\n") + "\n"
}

/// What precedes the verdict. It is never coloured.
pub fn heading(snapshot: &Snapshot, folder: Option<&Path>, hints: &Hints) -> Vec<String> {
    let ranks = ranks(snapshot);
    let row = |(process, attached): &(&Process, &Attached)| {
        format!(
            "  PE {:<4}  PID {:<8}  {}",
            pe(process, attached),
            process.host.pid,
            gpuwhy_present::rocshmem::summary(process, hints)
        )
    };
    let failed = || ranks.iter().filter(|(_, attached)| attached.outcome != Outcome::Analyzed);
    if !uses_rocgdb(snapshot) {
        let read =
            ranks.iter().filter(|(process, _)| process.gpu.is_some() && process.core.is_none()).count();
        let cost = (read > 0).then(|| "cuda-gdb has let go. Where it attached, no profiler can start and no core dump can be written now.".into());
        return [format!("gpuwhy: {}", extent(snapshot))]
            .into_iter()
            .chain(cost)
            .chain(failed().map(row))
            .collect();
    }
    let count = format!("Processes analyzed: {} / {}", ranks.len() - failed().count(), ranks.len());
    let mut lines = vec!["=== Attach and Analyze Summary ===".into(), count, String::new()];
    lines.extend(ranks.iter().map(row));
    lines.extend(folder.into_iter().flat_map(|folder| {
        [String::new(), format!("Full output in: {}/", folder.display().to_string().trim_end_matches('/'))]
    }));
    lines
}
