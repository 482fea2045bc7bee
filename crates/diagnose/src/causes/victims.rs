//! Who waits because of the culprit, and in which collectives.

use foldhash::{HashMap, HashSet};

use crate::coalesce::distinct;
use crate::collectives::Entry;
use crate::diagnosis::{Call, Chain, Finding, Role};
use crate::graph::{Graph, Node};
use crate::ranks::Rank;

impl<'a> Graph<'_, 'a> {
    pub(super) fn ranks_at(&self, places: impl IntoIterator<Item = usize>) -> Vec<Rank<'a>> {
        distinct(places).into_iter().map(|place| self.ranks.all[place]).collect()
    }

    pub(super) fn call(&self, Entry { member, collective }: Entry<'a>) -> Call<'a> {
        let group = &self.ranks.collectives.groups[&member.communicator.id];
        let peer = collective.peer.and_then(|peer| Some(self.ranks.all[group.rank_of(peer)?].number));
        Call { rank: self.ranks.all[member.rank], communicator: member.communicator.id, collective, peer }
    }

    pub(super) fn calls(&self, entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<Call<'a>> {
        entries.into_iter().map(|entry| self.call(entry)).collect()
    }

    /// Each rank's own record of these collectives, by collective and rank.
    pub(super) fn records(
        &self,
        instances: impl Iterator<Item = usize>,
    ) -> HashMap<(usize, usize), Entry<'a>> {
        let entries = |instance: usize| {
            self.ranks.collectives.all[instance]
                .entries
                .iter()
                .map(move |entry| ((instance, entry.member.rank), *entry))
        };
        instances.flat_map(entries).collect()
    }
}

pub fn instances(nodes: impl IntoIterator<Item = Node>) -> impl Iterator<Item = usize> {
    nodes
        .into_iter()
        .filter_map(|node| if let Node::Collective(instance) = node { Some(instance) } else { None })
}

/// Makes victims of the ranks in `direct`, and of every rank that waits for `ends`.
pub fn add<'a>(graph: &Graph<'_, 'a>, ends: &[Node], direct: &[usize], finding: &mut Finding<'a>) {
    let (all, steps) = (&graph.ranks.all, graph.waiting_for(ends, Node::is_between_ranks));
    let records = graph.records(instances(steps.iter().map(|(node, _)| *node).chain(ends.iter().copied())));
    let stands = |(node, next): (Node, Node)| match (node, next) {
        (Node::Gpu(rank), Node::Collective(instance)) => records.get(&(instance, rank)).copied(),
        _ => None,
    };
    let waiting: Vec<Entry> = steps.iter().copied().filter_map(stands).collect();
    let victims = graph.ranks_at(waiting.iter().map(|entry| entry.member.rank).chain(direct.iter().copied()));
    finding.give_ranks(&victims, Role::Victim);
    let longest = victims.iter().map(|rank| rank.waited_ms()).max().unwrap_or(0);
    let oldest = waiting.iter().map(|entry| entry.collective.age_ms).max().unwrap_or(0);
    finding.lasted_ms = Some(if longest >= graph.job.snapshot.stall_ms { longest } else { oldest });

    let shown = finding.compared.iter().flat_map(|(_, calls)| calls).chain(&finding.waiting_in);
    let shown: HashSet<u32> = shown.map(|call| call.rank.number).collect();
    let is_new = |entry: &Entry| !shown.contains(&all[entry.member.rank].number);
    finding.waiting_in.extend(graph.calls(waiting.iter().copied().filter(is_new)));

    let told: HashSet<u32> =
        direct.iter().map(|rank| all[*rank].number).chain(finding.culprits.iter().copied()).collect();
    let indirect =
        || waiting.iter().map(|entry| entry.member.rank).filter(|rank| !told.contains(&all[*rank].number));
    if let Some(last) = indirect().next_back() {
        let next: HashMap<Node, Node> = steps.iter().copied().collect();
        let path: Vec<Node> =
            std::iter::successors(Some(Node::Gpu(last)), |node| next.get(node).copied()).collect();
        let end = if let Some(Node::Rank(rank)) = path.last() { Some(all[*rank].number) } else { None };
        let steps = graph.calls(path.windows(2).filter_map(|pair| stands((pair[0], pair[1]))));
        finding.chain = Some(Chain { ranks: indirect().count(), steps, end });
    }
}
