//! `rank-absent` and `rank-exited`: the chain of waits ends at a rank that has not enqueued a collective.

use std::cmp::Reverse;

use super::Job;
use super::culprit::{self, Culprit, State};
use super::gates::Gate;
use super::graph::{Graph, Node};
use super::victims::{self, label};
use crate::rules::Finding;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

/// Ages that are this close do not say which collective came first.
const AS_OLD_MS: u64 = 1000;

pub fn find(job: &Job, graph: &Graph, roots: &[usize]) -> Option<Finding> {
    let culprits = culprit::choose(job, roots);
    let first = culprits.first()?;
    let gates = || graph.gates().map(|gate| &job.gates.all[gate]);
    let age = |gate: &&Gate| gate.oldest().collective.age_ms;
    let missed: Vec<&Gate> = gates().filter(|gate| gate.absent.contains(&first.index)).collect();
    let oldest = missed.iter().map(age).max().unwrap_or(0);
    let as_old = missed.into_iter().filter(|gate| oldest - age(gate) < AS_OLD_MS);
    // Ranks that run the same code have come to the one that it missed first after as many calls as it has made.
    let next =
        culprit::last_collective(job.ranks[first.index]).map_or(0, |last| last.batch.saturating_add(1));
    let own =
        as_old.min_by_key(|gate| (gate.oldest().collective.batch.abs_diff(next), Reverse(gate.queued.len())));
    // Otherwise the ranks that it keeps waiting are on their hosts, in Gloo or a rendezvous.
    let gate = own.or_else(|| gates().filter(|gate| !gate.absent.is_empty()).max_by_key(age))?;
    let (name, collective) = (job.name(&[first.index]), gate.oldest().collective);
    let waiting = victims::subject(job, &gate.queued, culprits.len());
    if first.state == State::Idle && hands_out_work(gate) {
        return Some(idle(job, first, &gate.queued, &format!("in {}", label(collective))));
    }

    let missed = match &*collective.operation {
        "send" => {
            format!("recv #{} from rank {}", collective.order, job.ranks[gate.oldest().member.rank].number)
        }
        "recv" => {
            format!("send #{} to rank {}", collective.order, job.ranks[gate.oldest().member.rank].number)
        }
        _ => label(collective),
    };
    let mut finding = match own {
        Some(_) if first.has_ended() => Finding::new(
            Kind::RankExited,
            Confidence::Certain,
            format!("{name} {} before {missed}", first.doing),
        ),
        Some(_) => {
            Finding::new(Kind::RankAbsent, Confidence::Likely, format!("{name} has not reached {missed}"))
        }
        None if first.has_ended() => {
            Finding::new(Kind::RankExited, Confidence::Likely, format!("{name} {}", first.doing))
        }
        None => Finding::new(
            Kind::RankAbsent,
            Confidence::Guess,
            format!("{name} is at the end of a chain of waits"),
        ),
    };
    finding.evidence(match own {
        Some(_) => format!("{waiting} for it."),
        None => {
            let between = words::ranks(&job.numbers(gate.absent.iter().copied()));
            format!("{waiting} in {} for {between}, waiting in turn on the host.", label(collective))
        }
    });
    culprit::describe(job, &culprits, &mut finding);
    let ends: Vec<Node> = culprits.iter().map(|culprit| Node::Host(culprit.index)).collect();
    victims::add(job, &ends, &gate.queued, &mut finding);
    gate.absent.iter().for_each(|rank| finding.cast(job.ranks[*rank].actor(), Role::Victim));
    Some(finding)
}

/// Workers wait for work in a broadcast, a receive or a barrier. Ranks that sum data are in the middle of a step.
fn hands_out_work(gate: &Gate) -> bool {
    let collective = gate.oldest().collective;
    !collective.operation.contains("reduce") || collective.count <= 1
}

/// Ranks that wait for one in its request loop are idle too.
pub fn idle(job: &Job, server: &Culprit, workers: &[usize], there: &str) -> Finding {
    let (name, workers_wait) = (job.name(&[server.index]), victims::subject(job, workers, 1));
    let summary = format!("{name} has no work: {}, and {workers_wait} for it {there}", server.doing);
    let mut finding = Finding::new(Kind::Idle, Confidence::Likely, summary);
    for rank in [server.index].iter().chain(workers) {
        finding.cast(job.ranks[*rank].actor(), Role::Victim);
    }
    finding
}
