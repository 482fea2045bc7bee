//! Sorts the watchers of a job's folder into runs.

use std::collections::HashSet;

use crate::Manifest;
use crate::rendezvous::Membership;

/// By the folder's clock.
pub fn started_ms(manifest: &Manifest) -> u64 {
    manifest.member.on_folder_clock(manifest.started_unix_ms)
}

struct Run<T> {
    watchers: Vec<T>,
    launch: Option<String>,
    ranks: HashSet<u32>,
    ends_ms: u64,
}

impl<T> Run<T> {
    /// Watchers are of one run if they ran at the same time. A rank that the run lacks may also come a little late.
    fn takes(&self, manifest: &Manifest) -> bool {
        let is_new_rank =
            manifest.member.rank.is_some_and(|rank| !self.ranks.is_empty() && !self.ranks.contains(&rank));
        started_ms(manifest)
            <= self.ends_ms.saturating_add(if is_new_rank { Membership::STAGGER_MS } else { 0 })
    }
}

/// The run that began last comes last, and in each the watcher that began first comes first.
pub fn runs<T>(mut watchers: Vec<T>, manifest: impl Fn(&T) -> &Manifest) -> Vec<Vec<T>> {
    watchers.sort_by_key(|watcher| started_ms(manifest(watcher)));
    let mut runs: Vec<Run<T>> = Vec::new();
    for watcher in watchers {
        let manifest = manifest(&watcher);
        let Membership { launch, rank, .. } = &manifest.member;
        let own = runs.iter().rposition(|run| run.launch == *launch).filter(|at| runs[*at].takes(manifest));
        let at = own.unwrap_or_else(|| {
            runs.push(Run {
                watchers: Vec::new(),
                launch: launch.clone(),
                ranks: HashSet::new(),
                ends_ms: 0,
            });
            runs.len() - 1
        });
        let run = &mut runs[at];
        run.ends_ms = run.ends_ms.max(manifest.member.on_folder_clock(manifest.updated_unix_ms));
        run.ranks.extend(rank);
        run.watchers.push(watcher);
    }
    runs.into_iter().map(|run| run.watchers).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watcher(name: &str, seconds: [u64; 2], member: Membership) -> Manifest {
        let [started_unix_ms, updated_unix_ms] = seconds.map(|second| second * 1000);
        Manifest { host: name.into(), started_unix_ms, updated_unix_ms, member, ..Manifest::default() }
    }

    fn names(watchers: Vec<Manifest>) -> Vec<String> {
        let name = |run: Vec<Manifest>| run.into_iter().map(|manifest| manifest.host).collect();
        runs(watchers, |manifest| manifest).into_iter().map(name).collect()
    }

    #[test]
    fn a_skewed_clock_does_not_split_a_run() {
        let skewed = Membership { clock_offset_ms: -3_600_000, ..Membership::default() };
        let plain = Membership::default;
        let all = vec![
            watcher("a", [0, 50], plain()),
            watcher("b", [3601, 3650], skewed),
            watcher("c", [60, 70], plain()),
        ];
        assert_eq!(names(all), ["ab", "c"]);
    }

    #[test]
    fn a_rank_that_comes_again_begins_a_run_and_one_that_comes_late_does_not() {
        let rank = |rank| Membership { rank: Some(rank), ..Membership::default() };
        let all = vec![
            watcher("a", [0, 1], rank(0)),
            watcher("b", [2, 9], rank(1)),
            watcher("c", [10, 20], rank(1)),
        ];
        assert_eq!(names(all), ["ab", "c"]);
    }

    #[test]
    fn steps_that_overlap_are_kept_apart() {
        let step = |step: &str| Membership { launch: Some(step.into()), ..Membership::default() };
        let all = vec![
            watcher("a", [0, 9], step("1")),
            watcher("b", [1, 9], step("2")),
            watcher("c", [2, 9], step("1")),
        ];
        assert_eq!(names(all), ["ac", "b"]);
    }
}
