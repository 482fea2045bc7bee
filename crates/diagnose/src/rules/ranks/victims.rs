//! Says who waits because of the culprit, and behind what.

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{Collective, Frame, Site};

use super::Job;
use super::gates::Entry;
use super::graph::{Graph, Node};
use crate::coalesce::{coalesce, distinct};
use crate::rules::Finding;
use crate::verdict::{CollectiveGroup, Role};
use crate::words;

const STEPS_SHOWN: usize = 3;

/// "all_reduce #1204"
pub fn label(collective: &Collective) -> String {
    format!("{} #{}", collective.operation, collective.order)
}

/// A rank's own record of a gate.
pub struct Records<'a>(HashMap<(usize, usize), Entry<'a>>);

impl<'a> Records<'a> {
    pub fn of(job: &Job<'a>, gates: impl IntoIterator<Item = usize>) -> Self {
        let entries =
            |gate: usize| job.gates.all[gate].entries.iter().map(move |e| ((gate, e.member.rank), *e));
        Self(gates.into_iter().flat_map(entries).collect())
    }

    pub fn get(&self, gate: usize, rank: usize) -> Option<Entry<'a>> {
        self.0.get(&(gate, rank)).copied()
    }
}

/// Ranks that are behind the same call come together, whichever communicators they use.
pub fn groups<'a>(
    job: &Job,
    entries: impl IntoIterator<Item = Entry<'a>>,
    role: Role,
) -> Vec<CollectiveGroup> {
    let peer = |entry: &Entry| {
        let rank = job.gates.groups[&entry.member.communicator.id].rank_of(entry.collective.peer?)?;
        Some(job.ranks[rank].number)
    };
    let key = |entry: &Entry| {
        let Collective { operation, order, count, datatype, site, .. } = entry.collective;
        let root = entry.collective.peer.filter(|_| !entry.collective.is_point_to_point());
        (operation.clone(), *order, *count, datatype.clone(), root, site.as_ref().and_then(Site::phrase))
    };
    let group = |(_, entries): (_, Vec<Entry>)| {
        let (first, ids) = (entries[0], distinct(entries.iter().map(|entry| entry.member.communicator.id)));
        let site = first.collective.site.as_ref();
        CollectiveGroup {
            ranks: job.numbers(entries.iter().map(|entry| entry.member.rank)),
            role,
            communicators: ids.iter().map(|id| format!("{id:016x}")).collect(),
            operation: first.collective.operation.to_string(),
            order: first.collective.order,
            count: first.collective.count,
            datatype: first.collective.datatype.to_string(),
            bytes: first.collective.bytes(),
            peer: peer(&first).filter(|rank| entries.iter().all(|entry| peer(entry) == Some(*rank))),
            launched: site.and_then(Site::phrase),
            frames: site
                .map_or_else(Vec::new, |site| site.frames.iter().map(|frame| Frame::clone(frame)).collect()),
        }
    };
    coalesce(entries, key).into_iter().map(group).collect()
}

/// Casts every rank that waits for `ends`, and those in `direct`. If there are more than these, a sentence
/// follows the longest chain.
pub fn add(job: &Job, ends: &[Node], direct: &[usize], finding: &mut Finding) {
    let graph = Graph::from(job, (0..job.ranks.len()).map(Node::Gpu));
    let steps = graph.behind(ends.iter().copied());
    let records = Records::of(job, graph.gates());
    let stands = |(node, next): &(Node, Node)| match (node, next) {
        (Node::Gpu(rank), Node::Gate(gate)) => records.get(*gate, *rank),
        _ => None,
    };
    let waiting: Vec<Entry> = steps.iter().filter_map(stands).collect();
    let direct = distinct(direct.iter().copied());
    let ranks = || waiting.iter().map(|entry| entry.member.rank).chain(direct.iter().copied());
    ranks().for_each(|rank| finding.cast(job.ranks[rank].actor(), Role::Victim));
    let longest = ranks().map(|rank| job.ranks[rank].waited_ms()).max().unwrap_or(0);
    let oldest = waiting.iter().map(|entry| entry.collective.age_ms).max().unwrap_or(0);
    finding.lasted(if longest >= job.scene.snapshot.stall_ms { longest } else { oldest });

    let shown = distinct(finding.verdict.collectives.iter().flat_map(|group| group.ranks.iter().copied()));
    let is_new = |entry: &&Entry| shown.binary_search(&job.ranks[entry.member.rank].number).is_err();
    finding.verdict.collectives.extend(groups(job, waiting.iter().filter(is_new).copied(), Role::Victim));

    let culprits = distinct(finding.verdict.culprits.iter().copied());
    let is_indirect = |rank: &usize| {
        direct.binary_search(rank).is_err() && culprits.binary_search(&job.ranks[*rank].number).is_err()
    };
    let indirect: Vec<usize> = waiting.iter().map(|entry| entry.member.rank).filter(is_indirect).collect();
    if let Some(last) = indirect.last() {
        let next: HashMap<Node, Node> = steps.into_iter().collect();
        let path: Vec<Node> =
            std::iter::successors(Some(Node::Gpu(*last)), |node| next.get(node).copied()).collect();
        let more = match indirect.len() {
            1 => "One more rank is held up in turn".to_owned(),
            count => format!("{} more ranks are held up in turn", words::number(count as u64)),
        };
        finding.evidence(format!("{more}: {}.", chain(job, &records, &path)));
    }
}

/// "rank 3 waits in all_reduce #7 for rank 1, which waits in all_gather #12 for rank 0"
fn chain(job: &Job, records: &Records, path: &[Node]) -> String {
    let step = |nodes: &[Node]| match nodes {
        [Node::Gpu(rank), Node::Gate(gate)] => {
            let collective = records.get(*gate, *rank)?.collective;
            let place = collective.site.as_ref().and_then(Site::place).map(|place| format!(" ({place})"));
            Some((*rank, label(collective) + &place.unwrap_or_default()))
        }
        _ => None,
    };
    let mut steps: Vec<(usize, String)> = path.windows(2).filter_map(step).collect();
    let end = match path.last() {
        Some(Node::Host(rank)) => format!(" for rank {}", job.ranks[*rank].number),
        _ => String::new(),
    };
    let hidden = steps.drain(..steps.len().saturating_sub(STEPS_SHOWN)).count();
    let told = steps.iter().enumerate().map(|(index, (rank, gate))| match (index, job.ranks[*rank].number) {
        (0, rank) => format!("rank {rank} waits in {gate}"),
        (_, rank) => format!(" for rank {rank}, which waits in {gate}"),
    });
    format!("{}{}{end}", if hidden > 0 { "… " } else { "" }, told.collect::<String>())
}

/// "The other 7 ranks wait", "Ranks 0-1 wait"
pub fn subject(job: &Job, waiting: &[usize], culprits: usize) -> String {
    let numbers = job.numbers(waiting.iter().copied());
    let size =
        job.scene.snapshot.world_size.map_or(job.ranks.len(), |size| job.ranks.len().max(size as usize));
    match numbers.len() {
        1 => format!("{} waits", words::ranks(&numbers)),
        count if count + culprits == size => format!("the other {} ranks wait", words::number(count as u64)),
        _ => format!("{} wait", words::ranks(&numbers)),
    }
}
