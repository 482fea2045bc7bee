//! Opens the snapshots that `attach` saves beside its reports. Unlike those, they have the host stacks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuwhy_recording::snapshot::Snapshot;

use super::Case;

/// Each node has its own, so that attaches on several can share a folder.
pub fn snapshot_name(node: &str) -> String {
    format!("snapshot-{}.json", node.replace('/', "_"))
}

fn is_snapshot(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("snapshot") && name.ends_with(".json")
}

/// `files` are what was found at the `given` paths. A folder of such folders stands for the latest.
pub fn open(files: &[PathBuf], given: &[PathBuf]) -> Result<Option<Case>> {
    let mut paths: Vec<&PathBuf> = files.iter().filter(|path| is_snapshot(path)).collect();
    let latest = paths.iter().max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    let Some(folder) = latest.map(|path| path.parent()) else { return Ok(None) };
    paths.retain(|path| given.len() > 1 || path.parent() == folder);
    let read = |path: &PathBuf| {
        let parse = || anyhow::Ok(serde_json::from_slice::<Snapshot>(&std::fs::read(path)?)?);
        parse().with_context(|| format!("cannot explain {}", path.display()))
    };
    let snapshot = Snapshot::merge(paths.into_iter().map(read).collect::<Result<Vec<_>>>()?);
    let heading = vec![format!("gpuwhy: what attach saw of {}", crate::attach::extent(&snapshot))];
    Ok(Some(Case { snapshot, heading, ..Case::default() }))
}
