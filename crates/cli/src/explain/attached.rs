//! Opens the snapshots that `--snapshot` prints, and that `attach` saves beside its reports.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_present::words;
use gpuwhy_recording::snapshot::{Gap, Snapshot};

use super::case::Case;
use super::text::{Content, content_of, unpacked};

/// Each node has its own, so that attaches on several can share a folder.
pub fn snapshot_name(node: &str) -> String {
    format!("snapshot-{}.json", node.replace('/', "_"))
}

/// "8 processes on 2 nodes"
pub fn extent(snapshot: &Snapshot) -> String {
    let ranks = || snapshot.processes.iter().filter(|process| process.attached.is_some());
    let place = match distinct(ranks().map(|process| process.node.as_ref().unwrap_or(&snapshot.host)))[..] {
        [only] => only.clone(),
        ref nodes => words::count(nodes.len() as u64, "node"),
    };
    format!("{} on {place}", words::count(ranks().count() as u64, "process"))
}

pub fn is_snapshot(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with("snapshot") && name.ends_with(".json")) || content_of(path) == Content::Snapshot
}

/// `paths` are the snapshots that were found at the `given` paths. A folder of such folders stands for the latest.
///
/// A snapshot that cannot be read is a gap. If none can, those gaps are all that is returned.
pub fn open(paths: &[PathBuf], given: &[PathBuf]) -> Result<Case, Vec<Gap>> {
    let latest = paths.iter().max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    let folder = latest.and_then(|path| path.parent());
    let (mut parts, mut gaps) = (Vec::new(), Vec::new());
    for path in paths.iter().filter(|path| given.len() > 1 || path.parent() == folder) {
        match read(path) {
            Ok(part) => parts.push(part),
            Err(error) => gaps.push(Gap::new(path.display().to_string(), error.to_string())),
        }
    }
    if parts.is_empty() {
        return Err(gaps);
    }
    let mut snapshot = Snapshot::merge(parts);
    snapshot.gaps.splice(0..0, gaps);
    let heading = match snapshot.processes.iter().any(|process| process.attached.is_some()) {
        true => format!("gpuwhy: what attach saw of {}", extent(&snapshot)),
        false => format!("gpuwhy: a snapshot from {}", snapshot.host),
    };
    Ok(Case { snapshot, heading: vec![heading], ..Case::default() })
}

fn read(path: &Path) -> Result<Snapshot> {
    let snapshot = Snapshot::read(&mut unpacked(path)?)?;
    // Every key is optional, so another program's JSON reads as a job in which nothing is wrong.
    ensure!(!(snapshot.host.is_empty() && snapshot.processes.is_empty()), "it is not a snapshot of gpuwhy's");
    Ok(snapshot)
}
