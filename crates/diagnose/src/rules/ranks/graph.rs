//! Who waits for whom, across communicators.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use gpuwhy_recording::snapshot::WaitKind;

use super::Job;
use super::roster::PeerWait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// A rank has yet to enqueue something.
    Host(usize),
    /// A rank's GPU has yet to get to something.
    Gpu(usize),
    Gate(usize),
    /// Whichever ranks wait for nothing: a wait in Gloo or in a rendezvous does not say for whom.
    Anyone,
}

/// All that some nodes wait for, directly or not.
pub struct Graph {
    /// In the order in which they were reached.
    pub nodes: Vec<Node>,
    edges: HashMap<Node, Vec<Node>>,
}

impl Graph {
    pub fn from(job: &Job, starts: impl IntoIterator<Item = Node>) -> Self {
        let mut graph = Self { nodes: Vec::new(), edges: HashMap::default() };
        let mut queue: VecDeque<Node> = starts.into_iter().collect();
        while let Some(node) = queue.pop_front() {
            graph.edges.entry(node).or_insert_with(|| {
                graph.nodes.push(node);
                let awaited = awaited(job, node);
                queue.extend(&awaited);
                awaited
            });
        }
        graph
    }

    pub fn gates(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter_map(|node| if let Node::Gate(gate) = node { Some(*gate) } else { None })
    }

    /// The ranks that are waited for, and wait for no other.
    pub fn roots(&self) -> Vec<usize> {
        let root = |node: &Node| match node {
            Node::Host(rank) if self.edges[node].is_empty() => Some(*rank),
            _ => None,
        };
        self.nodes.iter().filter_map(root).collect()
    }

    /// The gates of one cycle, each of which waits for the next. Without roots, every path ends in one.
    pub fn cycle(&self) -> Vec<usize> {
        let mut seen = HashSet::default();
        let next = |node: &Node| self.edges[node].first().copied();
        let Some(start) =
            std::iter::successors(self.nodes.first().copied(), next).find(|node| !seen.insert(*node))
        else {
            return Vec::new();
        };
        let round = std::iter::successors(next(&start), next).take_while(|node| *node != start);
        let nodes = [start].into_iter().chain(round);
        nodes.filter_map(|node| if let Node::Gate(gate) = node { Some(gate) } else { None }).collect()
    }

    /// Every node that waits for these, the nearest first, with its next step towards them.
    pub fn behind(&self, ends: impl IntoIterator<Item = Node>) -> Vec<(Node, Node)> {
        let mut waiters: HashMap<Node, Vec<Node>> = HashMap::default();
        for node in &self.nodes {
            self.edges[node].iter().for_each(|awaited| waiters.entry(*awaited).or_default().push(*node));
        }
        let mut queue: VecDeque<Node> = ends.into_iter().collect();
        let mut seen: HashSet<Node> = queue.iter().copied().collect();
        let mut steps = Vec::new();
        while let Some(node) = queue.pop_front() {
            for waiter in waiters.get(&node).into_iter().flatten().filter(|waiter| seen.insert(**waiter)) {
                steps.push((*waiter, node));
                queue.push_back(*waiter);
            }
        }
        steps
    }
}

fn awaited(job: &Job, node: Node) -> Vec<Node> {
    match node {
        Node::Gate(gate) => {
            let absent = job.gates.all[gate].absent.iter().map(|rank| Node::Host(*rank));
            absent.chain(job.gates.held_up(gate).map(Node::Gpu)).collect()
        }
        Node::Gpu(rank) => job.gates.heads(rank).map(Node::Gate).collect(),
        Node::Host(index) => {
            let (rank, stands) = (job.ranks[index], job.gates.heads(index).next().is_some());
            match rank.peer_wait(job.scene) {
                Some(_) if stands => vec![Node::Gpu(index)],
                None if stands && rank.blocking_wait().is_some() => vec![Node::Gpu(index)],
                // A rank that has begun to shut down will not come, whoever else does.
                Some(PeerWait::Nccl(wait)) if wait.kind == WaitKind::Destroying => Vec::new(),
                Some(_) if !job.free.is_empty() => vec![Node::Anyone],
                _ => Vec::new(),
            }
        }
        Node::Anyone => job.free.iter().map(|rank| Node::Host(*rank)).collect(),
    }
}
