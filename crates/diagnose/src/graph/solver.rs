//! Finds what each node of a wait-for graph depends on in the end, in time that is linear in the graph's size.
//!
//! A cycle does not prove a deadlock where a node waits for any of several. So the solver frees every node that can
//! go on, the likeliest to do so first. What is left can never go on.

use std::collections::VecDeque;

use petgraph::graph::{DiGraph, NodeIndex};

/// What a node waits for in the end, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    Working,
    /// A request, or a person.
    Idle,
    /// A timer, or something that cannot be seen.
    Polling,
    /// A file, or a peer outside the job.
    Outside,
    /// Something that should have come by now, such as the end of a kernel.
    Overdue,
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Needs {
    /// A root.
    Nothing(Outlook),
    All(Vec<usize>),
    Any(Vec<usize>),
}

impl Needs {
    pub fn nodes(&self) -> &[usize] {
        match self {
            Self::Nothing(_) => &[],
            Self::All(nodes) | Self::Any(nodes) => nodes,
        }
    }
}

pub struct Solution {
    pub outlooks: Vec<Outlook>,
    /// The node that decides each one's outlook. `None` for a root, and within a knot.
    pub through: Vec<Option<usize>>,
    /// For each node, those that wait for it.
    pub waiters: Vec<Vec<usize>>,
    /// Each holds nodes that wait only for one another, or one that is dead or that nothing can supply.
    pub knots: Vec<Vec<usize>>,
    /// For a node that can never go on, the knot that it leads to.
    pub knot_of: Vec<Option<usize>>,
}

pub fn solve(needs: &[Needs]) -> Solution {
    let count = needs.len();
    let mut solution = Solution {
        outlooks: vec![Outlook::Never; count],
        through: vec![None; count],
        waiters: vec![Vec::new(); count],
        knots: Vec::new(),
        knot_of: vec![None; count],
    };
    for (node, need) in needs.iter().enumerate() {
        need.nodes().iter().for_each(|awaited| solution.waiters[*awaited].push(node));
    }
    solution.free(needs);
    solution.find_knots(needs);
    solution
}

impl Solution {
    /// A node that needs any gets the outlook of the first to be freed, and one that needs all that of the last.
    fn free(&mut self, needs: &[Needs]) {
        let lacking = |need: &Needs| if let Needs::All(all) = need { all.len() } else { 1 };
        let mut lacking: Vec<usize> = needs.iter().map(lacking).collect();
        let root = |(node, need): (usize, &Needs)| match need {
            Needs::Nothing(outlook) if *outlook != Outlook::Never => Some((*outlook, node)),
            Needs::All(all) if all.is_empty() => Some((Outlook::Working, node)),
            _ => None,
        };
        let mut roots: Vec<(Outlook, usize)> = needs.iter().enumerate().filter_map(root).collect();
        roots.sort_unstable();
        for alike in roots.chunk_by(|a, b| a.0 == b.0) {
            let mut freed: VecDeque<usize> = alike.iter().map(|(_, node)| *node).collect();
            while let Some(node) = freed.pop_front() {
                self.outlooks[node] = alike[0].0;
                for &waiter in &self.waiters[node] {
                    if lacking[waiter] == 1 {
                        self.through[waiter] = Some(node);
                        freed.push_back(waiter);
                    }
                    lacking[waiter] = lacking[waiter].saturating_sub(1);
                }
            }
        }
    }

    /// The knots are the strongly connected parts of what is left, from which no edge leads to another.
    fn find_knots(&mut self, needs: &[Needs]) {
        let stuck: Vec<usize> =
            (0..needs.len()).filter(|node| self.outlooks[*node] == Outlook::Never).collect();
        let mut graph = DiGraph::<usize, (), usize>::default();
        stuck.iter().for_each(|node| _ = graph.add_node(*node));
        for (from, node) in stuck.iter().enumerate() {
            for to in needs[*node].nodes().iter().filter_map(|awaited| stuck.binary_search(awaited).ok()) {
                graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        let mut reached = VecDeque::<usize>::new();
        for mut part in petgraph::algo::kosaraju_scc(&graph) {
            part.sort_unstable();
            if part
                .iter()
                .flat_map(|node| graph.neighbors(*node))
                .all(|next| part.binary_search(&next).is_ok())
            {
                let knot: Vec<usize> = part.iter().map(|node| graph[*node]).collect();
                knot.iter().for_each(|node| self.knot_of[*node] = Some(self.knots.len()));
                reached.extend(&knot);
                self.knots.push(knot);
            }
        }
        while let Some(node) = reached.pop_front() {
            for &waiter in &self.waiters[node] {
                if self.outlooks[waiter] == Outlook::Never && self.knot_of[waiter].is_none() {
                    (self.knot_of[waiter], self.through[waiter]) = (self.knot_of[node], Some(node));
                    reached.push_back(waiter);
                }
            }
        }
    }

    /// From a node to its root, or to the first node of its knot.
    pub fn path(&self, from: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(from), |node| self.through[*node])
    }
}
