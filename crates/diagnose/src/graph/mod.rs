//! Who waits for whom: one graph of threads, processes, streams, GPUs, collectives and ranks.

mod node;
pub(crate) mod ranks;
pub(crate) mod resources;
pub mod solver;
pub(crate) mod streams;
pub(crate) mod threads;

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use gpuwhy_recording::snapshot::Resource;

use crate::job::{Job, ThreadRef, thread_of};
use crate::warps::Warps;
use node::Edges;
pub use node::Node;
use ranks::Ranks;
use resources::Holders;
use solver::{Needs, Outlook, Solution, solve};

pub struct Graph<'j, 'a> {
    pub(crate) job: &'j Job<'a>,
    pub(crate) ranks: Ranks<'a>,
    nodes: Vec<Node>,
    numbers: HashMap<Node, usize>,
    needs: Vec<Needs>,
    solution: Solution,
}

impl<'j, 'a> Graph<'j, 'a> {
    /// It holds every rank, every process's main thread, every thread in a lock or in the driver, and all that these
    /// wait for.
    pub fn new(job: &'j Job<'a>, warps: Option<&Warps<'a>>) -> Self {
        let (ranks, holders) = (Ranks::new(job, warps), Holders::new(job));
        let mut graph = Self {
            job,
            ranks,
            nodes: Vec::new(),
            numbers: HashMap::default(),
            needs: Vec::new(),
            solution: solve(&[]),
        };
        for rank in 0..graph.ranks.all.len() {
            graph.add(Node::Gpu(rank));
            graph.add(Node::Rank(rank));
        }
        let matters = |one: &ThreadRef| one.is_main() || one.thread.lock.is_some() || one.wait().is_some();
        job.threads().filter(matters).for_each(|one| _ = graph.add(Node::Thread(job.thread_id(one))));
        while let Some(node) = graph.nodes.get(graph.needs.len()) {
            let needs = match graph.edges(*node, &holders) {
                Edges::Root(outlook) => Needs::Nothing(outlook),
                Edges::All(all) => Needs::All(all.into_iter().map(|node| graph.add(node)).collect()),
                Edges::Any(any) => Needs::Any(any.into_iter().map(|node| graph.add(node)).collect()),
            };
            graph.needs.push(needs);
        }
        graph.solution = solve(&graph.needs);
        graph
    }

    fn add(&mut self, node: Node) -> usize {
        *self.numbers.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    fn edges(&self, node: Node, holders: &Holders<'a>) -> Edges {
        let (job, processes) = (self.job, &self.job.snapshot.processes);
        match node {
            Node::Thread(thread) => threads::of_thread(job, &self.ranks, thread),
            Node::Process(process) => threads::of_process(job, &processes[process], false),
            Node::Python(process) => threads::of_process(job, &processes[process], true),
            Node::Resource(..) => match self.resource(node) {
                Some((thread, resource)) => holders.edges(job, thread, resource),
                None => Edges::Root(Outlook::Polling),
            },
            Node::Stream(process, point) => streams::of_point(job, &processes[process], point),
            Node::Callback(process) => streams::of_callback(job, &processes[process]),
            Node::Rank(rank) => self.ranks.of_rank(job, rank),
            Node::Gpu(rank) => self.ranks.of_gpu(rank),
            Node::Collective(instance) => self.ranks.of_collective(instance),
            Node::Peers => self.ranks.of_peers(),
            Node::Timer => Edges::Root(Outlook::Polling),
        }
    }

    pub fn node(&self, thread: ThreadRef) -> Node {
        Node::Thread(self.job.thread_id(thread))
    }

    pub fn thread(&self, node: Node) -> Option<ThreadRef<'a>> {
        let Node::Thread((process, tid)) = node else { return None };
        thread_of(&self.job.snapshot.processes[process], tid)
    }

    pub fn resource(&self, node: Node) -> Option<(ThreadRef<'a>, &'a Resource)> {
        let Node::Resource(thread, index) = node else { return None };
        let thread = self.thread(Node::Thread(thread))?;
        Some((thread, thread.thread.blocked.as_ref()?.on.get(index)?))
    }

    pub fn outlook(&self, node: Node) -> Outlook {
        self.numbers.get(&node).map_or(Outlook::Polling, |number| self.solution.outlooks[*number])
    }

    fn named(&self, numbers: impl Iterator<Item = usize>) -> impl Iterator<Item = Node> {
        numbers.map(|number| self.nodes[number])
    }

    /// What it waits for next. Streams only pass a wait on, so what they wait for stands in their place.
    pub fn awaited(&self, node: Node) -> impl Iterator<Item = Node> {
        let needs = |number: usize| self.needs[number].nodes().iter().copied();
        let is_stream = |number: &usize| matches!(self.nodes[*number], Node::Stream(..));
        let mut awaited: Vec<usize> = self.numbers.get(&node).into_iter().flat_map(|it| needs(*it)).collect();
        let mut seen = HashSet::default();
        while let Some(stream) = awaited.iter().rposition(is_stream).map(|at| awaited.remove(at)) {
            awaited.extend(needs(stream).filter(|number| seen.insert(*number)));
        }
        self.named(awaited.into_iter())
    }

    /// Those of [`Self::awaited`] without which its outlook could be another.
    pub fn deciding(&self, node: Node) -> Vec<Node> {
        match self.numbers.get(&node).map(|number| &self.needs[*number]) {
            Some(Needs::Any(_)) if self.outlook(node) < Outlook::Overdue => {
                self.path(node).skip(1).take(1).collect()
            }
            _ => self.awaited(node).collect(),
        }
    }

    /// From a node to what decides its outlook: a root, or the first node of a knot.
    pub fn path(&self, from: Node) -> impl Iterator<Item = Node> {
        self.named(self.numbers.get(&from).into_iter().flat_map(|number| self.solution.path(*number)))
    }

    /// The number of the knot that keeps a node from ever going on.
    pub fn knot_of(&self, node: Node) -> Option<usize> {
        self.solution.knot_of[*self.numbers.get(&node)?]
    }

    pub fn knot(&self, number: usize) -> impl Iterator<Item = Node> {
        self.named(self.solution.knots[number].iter().copied())
    }

    /// The starts and all that they wait for, the nearest first, as far as `follows` allows.
    pub fn reach(&self, starts: impl IntoIterator<Item = Node>, follows: impl Fn(Node) -> bool) -> Vec<Node> {
        let mut seen = HashSet::default();
        let mut reached: Vec<Node> = starts.into_iter().filter(|node| seen.insert(*node)).collect();
        let mut next = 0;
        while let Some(node) = reached.get(next).copied() {
            reached.extend(self.awaited(node).filter(|node| follows(*node) && seen.insert(*node)));
            next += 1;
        }
        reached
    }

    /// Every node that waits for these, the nearest first, with its next step towards them.
    pub fn waiting_for(&self, ends: &[Node], follows: impl Fn(Node) -> bool) -> Vec<(Node, Node)> {
        let mut queue: VecDeque<usize> =
            ends.iter().filter_map(|end| self.numbers.get(end).copied()).collect();
        let mut seen: HashSet<usize> = queue.iter().copied().collect();
        let mut steps = Vec::new();
        while let Some(node) = queue.pop_front() {
            for &waiter in &self.solution.waiters[node] {
                if follows(self.nodes[waiter]) && seen.insert(waiter) {
                    steps.push((self.nodes[waiter], self.nodes[node]));
                    queue.push_back(waiter);
                }
            }
        }
        steps
    }
}

impl Node {
    pub fn is_between_ranks(self) -> bool {
        matches!(self, Self::Rank(_) | Self::Gpu(_) | Self::Collective(_) | Self::Peers)
    }
}
