//! What holds for a job of many ranks whatever its verdict: the ranks that are not seen, and builds that differ.

use std::collections::BTreeMap;

use gpuwhy_recording::snapshot::{Build, Gap};

use crate::coalesce::{coalesce, distinct};
use crate::scene::Scene;
use crate::verdict::OddBuild;
use crate::words;

pub const NO_WATCHER: &str = "no watcher that shares this folder has told of them";
/// A larger size in the job's environment is a mistake.
const MOST_RANKS: u32 = 1 << 22;

/// The ranks that the launcher has promised and the snapshot lacks.
pub fn unseen(world_size: Option<u32>, seen: impl Iterator<Item = u32>) -> Vec<u32> {
    let seen = distinct(seen);
    let all = 0..world_size.filter(|size| *size <= MOST_RANKS).unwrap_or(0);
    all.filter(|rank| seen.binary_search(rank).is_err()).collect()
}

pub fn unseen_gap(scene: Scene) -> Option<Gap> {
    let unseen = &scene.index.unseen;
    let why = if unseen.len() == 1 { NO_WATCHER.replace("them", "it") } else { NO_WATCHER.into() };
    (!unseen.is_empty()).then(|| Gap::new(words::ranks(unseen), why))
}

/// For each library, every build but the commonest.
pub fn odd_builds(scene: Scene) -> Vec<OddBuild> {
    let mut libraries: BTreeMap<&str, Vec<(u32, &Build)>> = BTreeMap::new();
    for (rank, activity) in
        scene.processes().filter_map(|process| process.rank.zip(process.activity.as_ref()))
    {
        activity
            .builds
            .iter()
            .for_each(|build| libraries.entry(&build.library).or_default().push((rank, build)));
    }
    let mut odd = Vec::new();
    for (library, loaded) in libraries {
        let ranks =
            |(build, loaded): (_, Vec<(u32, _)>)| (build, distinct(loaded.iter().map(|(rank, _)| *rank)));
        let mut builds: Vec<(&Build, Vec<u32>)> =
            coalesce(loaded, |(_, build)| *build).into_iter().map(ranks).collect();
        builds.sort_by_key(|(_, ranks)| (std::cmp::Reverse(ranks.len()), ranks[0]));
        let (usual, usual_ranks) = builds.remove(0);
        for (build, mut ranks) in builds {
            // A rank that has both has loaded two copies, or has a helper with another.
            ranks.retain(|rank| usual_ranks.binary_search(rank).is_err());
            let (build, usual) = (name(build, usual), name(usual, build));
            odd.extend((!ranks.is_empty()).then(|| OddBuild {
                library: library.into(),
                ranks,
                build,
                usual,
            }));
        }
    }
    odd
}

/// The version, and the build's id only where that is what differs.
fn name(build: &Build, other: &Build) -> String {
    let id: String = build.build_id.as_deref().unwrap_or("unknown").chars().take(12).collect();
    match &build.version {
        Some(version) if build.version != other.version => version.clone(),
        Some(version) => format!("{version}, build {id}"),
        None => format!("build {id}"),
    }
}
