//! Says why a job is slow, and what each fix would gain. `docs/findings.md` describes the method.
//!
//! A process's rows become [events], in which its [steps] are found. Each of the [kinds] claims some pieces of their
//! time for its [causes], and a [replay] without those tells the gain.

mod causes;
mod choose;
mod collect;
mod events;
mod guess;
mod kinds;
mod order;
mod periodicity;
mod process;
mod replay;
mod steps;
#[cfg(test)]
mod tests;
mod timings;

use std::cmp::Reverse;

use gpuwhy_diagnose::coalesce::coalesce;
use gpuwhy_recording::snapshot::Site;
use serde::Serialize;

use crate::units::time;
pub(crate) use collect::Collector;
pub(crate) use kinds::throttled::Gpus;
use kinds::{Finds, KINDS};
pub(crate) use process::{Outcome, Setting, examine};
pub use steps::Steps;

/// A smaller loss is no finding: as a share of the steady state, and in nanoseconds.
const LEAST_SHARE: f64 = 0.05;
const LEAST_NS: f64 = 20e6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Such as "hidden-wait".
    pub kind: &'static str,
    pub title: String,
    /// What its fix would gain, once the findings before it are fixed.
    pub cost_ns: u64,
    /// They differ from the cost where the recording leaves it open.
    pub least_ns: u64,
    pub most_ns: u64,
    /// Of the steady state.
    pub share: f64,
    pub per_step_ns: Option<u64>,
    /// "train.py:52"
    pub at: Option<String>,
    pub site: Option<Site>,
    /// Lines that must be fixed with it.
    pub also_at: Vec<String>,
    pub ranks: Vec<u32>,
    pub evidence: Vec<String>,
    pub advice: String,
    /// What `--trace` or `--pc` would add.
    pub more: Option<String>,
    pub example: Option<Stretch>,
}

/// Where on a timeline a finding shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Stretch {
    pub pid: u32,
    pub rank: Option<u32>,
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Finding {
    /// "about 2.31 s (37%), 11.5 ms a step"
    pub fn cost_in_words(&self) -> String {
        let is_near = |ns: u64| ns.abs_diff(self.cost_ns) <= self.cost_ns / 5;
        let word = match (is_near(self.least_ns), is_near(self.most_ns)) {
            (true, true) => "about",
            (true, false) => "at least",
            (false, true) => "up to",
            (false, false) => "perhaps",
        };
        let each = self.per_step_ns.map(|ns| format!(", {} a step", time(ns))).unwrap_or_default();
        format!("{word} {} ({:.0}%){each}", time(self.cost_ns), 100.0 * self.share)
    }

    fn scale(&mut self, factor: f64) {
        let factor = factor.max(0.0);
        let costs = [&mut self.cost_ns, &mut self.least_ns, &mut self.most_ns];
        costs.into_iter().chain(&mut self.per_step_ns).for_each(|ns| *ns = (*ns as f64 * factor) as u64);
        self.share *= factor;
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.kind, &self.at) == (other.kind, &other.at)
    }
}

/// The job's findings, the costliest first, and the steps of the longest process that the first concerns.
pub(crate) fn of_job(outcomes: &[Outcome]) -> (Vec<Finding>, Option<Steps>) {
    let coupled = outcomes.iter().filter(|outcome| outcome.pace.is_some()).count();
    let all =
        outcomes.iter().flat_map(|outcome| outcome.findings.iter().map(move |finding| (outcome, finding)));
    let merge = |(_, mut same): (_, Vec<(&Outcome, &Finding)>)| {
        same.sort_by_key(|(_, finding)| Reverse(finding.cost_ns));
        // Ranks that wait for each other gain only what most of them gain. What a few lose makes them stragglers.
        let voters = if same[0].0.pace.is_some() { coupled } else { same.len() };
        let mut ranks: Vec<u32> = same.iter().filter_map(|(outcome, _)| outcome.rank).collect();
        ranks.sort_unstable();
        ranks.dedup();
        same.get(voters / 2).map(|(_, finding)| Finding { ranks, ..(*finding).clone() })
    };
    let same = coalesce(all, |(outcome, finding)| (finding.kind, finding.at.clone(), outcome.pace.is_some()));
    let across = KINDS.iter().filter_map(|kind| match kind.finds {
        Finds::AcrossRanks(find) => find(kind, outcomes),
        _ => None,
    });
    let mut findings: Vec<Finding> = across.chain(same.into_iter().filter_map(merge)).collect();
    findings.sort_by_key(|finding| Reverse(finding.cost_ns));
    let is_concerned = |outcome: &Outcome| {
        findings
            .first()
            .zip(outcome.rank)
            .is_some_and(|(first, rank)| first.ranks.binary_search(&rank).is_ok())
    };
    let longest = outcomes.iter().max_by_key(|outcome| (is_concerned(outcome), outcome.steady_ns as u64));
    (findings, longest.and_then(|outcome| outcome.steps.clone()))
}
