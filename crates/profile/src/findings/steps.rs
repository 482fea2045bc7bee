//! Finds a process's steps, and the steady state that follows its warm-up.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use serde::Serialize;

use super::events::{Class, Events};
use super::periodicity::{FEWEST_STEPS, from_launches};
use super::timings::Timings;
use crate::names::Names;
use crate::names::without_numbers;
use crate::survey::Phase;

const LONGEST_WARM_UP: usize = 3;
const PARTS: usize = 20;
/// Without steps, fewer calls than this show no steady state.
const FEWEST_CALLS: usize = 2000;

/// The steps after the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Steps {
    /// The phase that marks them. `None` if they were found from the pattern of launches.
    pub phase: Option<String>,
    pub count: u64,
    /// How many came before them.
    pub warm_up: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    pub median_ns: u64,
    /// The share of their time in which the GPU had work. `None` without a trace.
    pub gpu_busy: Option<f64>,
    /// The median step in each of up to 20 equal runs of them.
    pub parts_ns: Vec<u64>,
}

/// The part of a process in which findings are sought.
pub struct Steady {
    pub steps: Option<Steps>,
    /// The events at which its parts begin, and the one after the last part.
    pub edges: Vec<usize>,
    /// How many steps each part has.
    pub steps_in: Vec<usize>,
    pub start_ns: u64,
    pub ns: f64,
    pub gpu_ns: f64,
    /// How long calls waited for the GPU.
    pub blocked_ns: f64,
}

/// The sums from a process's first call up to some event.
#[derive(Clone, Copy, Default)]
struct Sums {
    reached: f64,
    gpu: f64,
    blocked: f64,
}

impl Steady {
    pub fn events(&self) -> Range<usize> {
        self.edges[0]..self.edges[self.edges.len() - 1]
    }

    pub fn of(events: &Events, phases: &[Phase], names: &Names) -> Option<Self> {
        let named = from_phases(events, phases, names).map(|(name, starts)| (Some(name), starts));
        let Some((phase, mut starts)) = named.or_else(|| Some((None, from_launches(events)?))) else {
            let end =
                events.list.iter().rposition(|event| event.has_work()).filter(|end| *end >= FEWEST_CALLS)?;
            let edges = vec![end / 10, end];
            return Some(Self::between(events, &sums_before(events, &edges), edges, Vec::new()));
        };
        // The last step is taken to have as many calls as the one before it.
        let [.., before, last] = starts[..] else { return None };
        starts.push((2 * last - before).min(events.list.len()));
        // The first step has no beginning: the time before its first call is that of the set-up.
        let starts = &starts[1..];
        let sums = sums_before(events, starts);
        let mut lengths: Vec<f64> = sums.windows(2).map(|pair| pair[1].reached - pair[0].reached).collect();
        // Those calls may belong to what follows the loop, such as a checkpoint.
        if let [others @ .., last] = &lengths[..]
            && others.iter().rev().take(PARTS).all(|other| *last > 1.5 * other)
        {
            lengths.pop();
        }
        let (starts, sums) = (&starts[..=lengths.len()], &sums[..=lengths.len()]);

        let early = median(&lengths[..lengths.len().min(4 * LONGEST_WARM_UP)]);
        let is_warming = |step: &usize| {
            let sets_up = |at| matches!(events.shape(at).class, Class::Load | Class::Alloc);
            lengths[*step] > 1.5 * early || (starts[*step]..starts[step + 1]).any(sets_up)
        };
        let warm =
            (0..(LONGEST_WARM_UP - 1).min(lengths.len() / 3)).rfind(is_warming).map_or(0, |last| last + 1);
        let (starts, sums, lengths) = (&starts[warm..], &sums[warm..], &lengths[warm..]);

        let parts = (lengths.len() / 4).clamp(1, PARTS);
        let firsts: Vec<usize> = (0..=parts).map(|part| part * lengths.len() / parts).collect();
        let steps_in = firsts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let edges = firsts.iter().map(|step| starts[*step]).collect();
        let mut steady = Self::between(events, sums, edges, steps_in);
        steady.steps = Some(Steps {
            phase,
            count: lengths.len() as u64,
            warm_up: warm as u64 + 1,
            start_ns: steady.start_ns,
            end_ns: steady.start_ns.saturating_add(steady.ns as u64),
            median_ns: median(lengths) as u64,
            gpu_busy: events.is_traced.then(|| (steady.gpu_ns / steady.ns.max(1.0)).min(1.0)),
            parts_ns: firsts.windows(2).map(|pair| median(&lengths[pair[0]..pair[1]]) as u64).collect(),
        });
        Some(steady)
    }

    fn between(events: &Events, sums: &[Sums], edges: Vec<usize>, steps_in: Vec<usize>) -> Self {
        let (first, last) = (sums[0], sums[sums.len() - 1]);
        Self {
            steps: None,
            edges,
            steps_in,
            start_ns: Timings::origin(events).saturating_add(first.reached as u64),
            ns: last.reached - first.reached,
            gpu_ns: last.gpu - first.gpu,
            blocked_ns: last.blocked - first.blocked,
        }
    }
}

/// The indices of these events rise from above 0.
fn sums_before(events: &Events, edges: &[usize]) -> Vec<Sums> {
    let (mut sums, mut timings, mut at) = (Sums::default(), Timings::of(events), 0);
    let until = |edge: &usize| {
        for _ in std::mem::replace(&mut at, *edge)..*edge {
            let Some(timing) = timings.next() else { break };
            sums.reached = timing.reached;
            sums.gpu += timing.work.map_or(0.0, |work| work.runs);
            sums.blocked += timing.blocked;
        }
        sums
    };
    edges.iter().map(until).collect()
}

/// The lower one of an even number.
pub fn median(values: &[f64]) -> f64 {
    let middle = values.len().checked_sub(1).map(|last| last / 2);
    middle.map_or(0.0, |middle| *values.to_vec().select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// A phase that comes again and again through most of the calls: one that is named like a step, or else the outermost.
fn from_phases(events: &Events, phases: &[Phase], names: &Names) -> Option<(String, Vec<usize>)> {
    let (mut family_of, mut numbers) = (HashMap::default(), HashMap::<String, usize>::default());
    let mut families: Vec<(Vec<u64>, u64)> = Vec::new();
    for phase in phases {
        let family = *family_of.entry(phase.name).or_insert_with(|| {
            let next = numbers.len();
            *numbers.entry(without_numbers(names.get(phase.name))).or_insert(next)
        });
        families.resize_with(numbers.len(), Default::default);
        let (starts, ns) = &mut families[family];
        starts.push(phase.start_ns);
        *ns = ns.saturating_add(phase.end_ns - phase.start_ns);
    }
    let index = |ns: &u64| events.list.partition_point(|event| event.end_ns() <= *ns);
    let is_graph = |at: &usize| events.shape(*at).class == Class::Graph;
    let graphs: Vec<usize> =
        (0..if events.graph_size > 1 { events.list.len() } else { 0 }).filter(is_graph).collect();
    let calls_before = |at: usize| at + (events.graph_size - 1) * graphs.partition_point(|graph| *graph < at);
    let covers = |starts: &[u64]| {
        let [first, last] = [0, starts.len() - 1].map(|start| calls_before(index(&starts[start])));
        starts.len() >= FEWEST_STEPS && 2 * (last - first) >= calls_before(events.list.len())
    };
    let is_step =
        |name: &str| ["step", "iter", "batch"].iter().any(|word| name.to_lowercase().contains(word));
    let (name, family) = numbers.into_iter().filter(|(_, family)| covers(&families[*family].0)).min_by_key(
        |(name, family)| (!is_step(name), families[*family].0.len(), Reverse(families[*family].1), *family),
    )?;
    let mut starts: Vec<usize> =
        families[family].0.iter().map(index).filter(|at| *at < events.list.len()).collect();
    starts.dedup();
    (starts.len() >= FEWEST_STEPS).then_some((name, starts))
}
