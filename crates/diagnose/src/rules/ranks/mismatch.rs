//! `collective-mismatch`: ranks disagree on a collective, or on the order of communicators.

use super::Job;
use super::gates::{Entry, shape};
use super::graph::Node;
use super::victims::{self, Records, label};
use crate::coalesce::{coalesce, distinct};
use crate::rules::Finding;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

fn ranks_of(entries: &[Entry]) -> Vec<usize> {
    distinct(entries.iter().map(|entry| entry.member.rank))
}

/// All the parties but the largest. Where two are largest, nothing says which is right.
fn odd_ones<T>(parties: &[Vec<T>]) -> &[Vec<T>] {
    match parties {
        [first, second, ..] if first.len() > second.len() => &parties[1..],
        _ => parties,
    }
}

pub fn of_calls(job: &Job, entries: &[Entry]) -> Finding {
    let parties = coalesce(entries.iter().copied(), |entry| shape(entry.collective));
    let mut parties: Vec<Vec<Entry>> = parties.into_iter().map(|(_, entries)| entries).collect();
    parties.sort_by_key(|party| std::cmp::Reverse(party.len()));
    let odd = odd_ones(&parties).concat();
    let (usual, other) = (parties[0][0].collective, parties[1][0].collective);
    let (what, advice) = if usual.is_point_to_point() {
        ("size", "Give the receive the same shape and type as its send.")
    } else if usual.operation != other.operation {
        ("operation", "Look for a collective under a condition that is not the same in every rank.")
    } else if usual.peer != other.peer {
        ("root", "Pass the same root in every rank.")
    } else if usual.datatype != other.datatype && usual.count != other.count {
        ("size and type", "Check that every rank passes the same tensor.")
    } else if usual.datatype != other.datatype {
        ("type", "Cast to one type before the collective, and check autocast in every rank.")
    } else {
        ("size", "Pad the tensors to one shape, or exchange their sizes first.")
    };
    let which = if what == "operation" { format!("collective #{}", usual.order) } else { label(usual) };
    let culprits = ranks_of(&odd);
    let has_majority = odd.len() < entries.len();
    let summary = match culprits.len() {
        _ if !has_majority => format!("{} disagree on the {what} of {which}", job.name(&culprits)),
        1 => format!("{} disagrees with the others on the {what} of {which}", job.name(&culprits)),
        _ => format!("{} disagree with the others on the {what} of {which}", job.name(&culprits)),
    };
    let mut finding = Finding::new(Kind::CollectiveMismatch, Confidence::Certain, summary);
    let line = |collective: &gpuwhy_recording::snapshot::Collective| collective.site.as_ref()?.place();
    if !usual.is_point_to_point() && line(usual).zip(line(other)).is_some_and(|(usual, other)| usual != other)
    {
        finding.evidence(
            "The calls come from different lines, so a rank has probably skipped or added one.".into(),
        );
        finding.advise("Look for a `continue`, a caught exception or a shorter data set in that rank.");
    }
    if entries.iter().all(|entry| entry.collective.finished) {
        finding.evidence(
            "NCCL finished it all the same, so its result and later ones are probably wrong.".into(),
        );
    }
    if !has_majority {
        finding.evidence("There is no majority, so either side may be the wrong one.".into());
    }
    finding.advise(advice);
    finding.verdict.collectives = victims::groups(job, odd, Role::Culprit);
    if has_majority {
        finding.verdict.collectives.extend(victims::groups(job, parties[0].iter().copied(), Role::Victim));
    }
    finding.verdict.compared = finding.verdict.collectives.len();
    job.blame(&culprits, &mut finding);
    if job.scene.snapshot.ending.is_none() {
        let is_its = |gate: &usize| job.gates.all[*gate].communicator == entries[0].member.communicator.id;
        let gates: Vec<Node> = (0..job.gates.all.len()).filter(is_its).map(Node::Gate).collect();
        victims::add(job, &gates, &ranks_of(entries), &mut finding);
    } else {
        ranks_of(entries).into_iter().for_each(|rank| finding.cast(job.ranks[rank].actor(), Role::Victim));
    }
    finding
}

/// Each gate of the cycle lacks ranks that stand at the next.
pub fn of_order(job: &Job, cycle: &[usize]) -> Option<Finding> {
    let records = Records::of(job, cycle.iter().copied());
    let late = |(before, gate): (&usize, &usize)| {
        let lacking = job.gates.all[*before].absent.iter().copied().chain(job.gates.held_up(*before));
        let here = lacking.filter(|rank| job.gates.heads(*rank).any(|head| head == *gate));
        here.filter_map(|rank| records.get(*gate, rank)).collect::<Vec<Entry>>()
    };
    let mut parties: Vec<Vec<Entry>> = cycle.iter().zip(cycle.iter().cycle().skip(1)).map(late).collect();
    parties.retain(|party| !party.is_empty());
    parties.sort_by_key(|party| std::cmp::Reverse(party.len()));
    let fewest = parties.last()?.len();
    let (usual, odd) = parties.split_at(parties.partition_point(|party| party.len() > fewest));
    let culprits = ranks_of(&odd.concat());
    let communicators = distinct(cycle.iter().map(|gate| job.gates.all[*gate].communicator)).len();
    let (name, verb) = (job.name(&culprits), if culprits.len() == 1 { "uses" } else { "use" });
    let has_peers = parties.iter().any(|party| party[0].collective.is_point_to_point());
    let (summary, advice) = match communicators {
        _ if has_peers => (
            format!("the sends and receives of {name} are in an order that cannot finish"),
            "Let one side send first and the other receive first, or put both into one group (batch_isend_irecv).",
        ),
        2 if !usual.is_empty() => {
            (format!("{name} {verb} two communicators in the opposite order to the others"), ORDER)
        }
        count => (
            format!("{name} {verb} {} in different orders", words::count(count as u64, "communicator")),
            ORDER,
        ),
    };
    let mut finding = Finding::new(Kind::CollectiveMismatch, Confidence::Likely, summary);
    finding.evidence("It is a deadlock: each call below, on its communicator, waits for ranks that are held up in another.".into());
    finding.advise(advice);
    for (parties, role) in [(odd, Role::Culprit), (usual, Role::Victim)] {
        let rows = parties.iter().flat_map(|party| victims::groups(job, party.iter().copied(), role));
        finding.verdict.collectives.extend(rows);
    }
    finding.verdict.compared = finding.verdict.collectives.len();
    job.blame(&culprits, &mut finding);
    let ends: Vec<Node> = cycle.iter().copied().map(Node::Gate).collect();
    victims::add(job, &ends, &ranks_of(&parties.concat()), &mut finding);
    Some(finding)
}

const ORDER: &str = "Issue collectives in one order in every rank, also across communicators and threads.";
