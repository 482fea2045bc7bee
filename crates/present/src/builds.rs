//! Libraries of which ranks have loaded different builds.

use std::collections::BTreeMap;

use gpuwhy_diagnose::coalesce::{coalesce, distinct};
use gpuwhy_diagnose::job::Job;
use gpuwhy_recording::snapshot::Build;

use crate::verdict::OddBuild;

/// For each library, every build but the commonest.
pub fn odd(job: &Job) -> Vec<OddBuild> {
    let mut libraries: BTreeMap<&str, Vec<(u32, &Build)>> = BTreeMap::new();
    for (rank, activity) in job.processes().filter_map(|process| process.rank.zip(process.activity.as_ref()))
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
