//! Finds a process's steps, and the steady state that follows its warm-up.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use gpuwhy_recording::snapshot::Site;
use gpuwhy_track::summary::is_named_as_step;
use serde::Serialize;

use super::events::{Class, Events, Source};
use super::periodicity::from_launches;
use super::timings::Timings;
use crate::names::Names;
use crate::names::without_numbers;
use crate::survey::Phase;

const FEWEST_STEPS: usize = gpuwhy_track::steps::FEWEST_STEPS as usize;
/// A step is a pause if it is this many times as long as any other, and this share of them all.
const PAUSE: (f64, f64) = (4.0, 0.1);
/// Fewer do not show what is usual.
const FEWEST_BESIDE_A_PAUSE: f64 = 3.0;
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
    /// This and all that follows leave out the pause.
    pub mean_ns: u64,
    pub median_ns: u64,
    /// One step in ten is shorter, and one longer.
    pub low_ns: u64,
    pub high_ns: u64,
    pub pause: Option<Pause>,
    /// The share of their time in which the GPU computed. `None` without its times.
    pub gpu_busy: Option<f64>,
    /// And that in which it ran nothing but collectives.
    pub in_collectives: Option<f64>,
    /// The median step in each of up to 20 equal runs of them.
    pub parts_ns: Vec<u64>,
}

/// What made one step far longer than all others, as a checkpoint does.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pause {
    /// From 1, with the warm-up.
    pub step: u64,
    pub ns: u64,
    pub at: Option<String>,
}

/// The part of a process in which findings are sought.
pub struct Steady {
    pub steps: Option<Steps>,
    /// The events at which its parts begin, and the one after the last part.
    pub edges: Vec<usize>,
    /// How many steps each part has.
    pub steps_in: Vec<usize>,
    /// The events at which the steps begin, and the one after the last.
    pub starts: Vec<usize>,
    /// Of each step. A pause is taken for the mean.
    pub lengths: Vec<f64>,
    /// The events of the step that has it.
    pub pause: Range<usize>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// This and the rest are without the pause.
    pub ns: f64,
    pub gpu_ns: f64,
    /// The part of that in which more than collectives ran.
    pub computing_ns: f64,
    /// How long calls waited for the GPU.
    pub blocked_ns: f64,
}

/// The sums from a process's first call up to some event.
#[derive(Clone, Copy, Default)]
struct Sums {
    reached: f64,
    gpu: f64,
    computing: f64,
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
        let warm = warm.max(loading_steps(events, starts));
        let (starts, sums, lengths) = (&starts[warm..], &sums[warm..], &lengths[warm..]);

        let parts = (lengths.len() / 4).clamp(1, PARTS);
        let firsts: Vec<usize> = (0..=parts).map(|part| part * lengths.len() / parts).collect();
        let steps_in = firsts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let edges = firsts.iter().map(|step| starts[*step]).collect();
        let mut steady = Self {
            starts: starts.into(),
            lengths: lengths.into(),
            ..Self::between(events, sums, edges, steps_in)
        };
        let pause = steady
            .leave_out_pause(events, starts, sums)
            .map(|it| Pause { step: it.step + warm as u64 + 2, ..it });
        let (lengths, shares) = (&steady.lengths, steady.shares(events));
        steady.steps = Some(Steps {
            phase,
            count: lengths.len() as u64,
            warm_up: warm as u64 + 1,
            start_ns: steady.start_ns,
            end_ns: steady.end_ns,
            mean_ns: (steady.ns / lengths.len() as f64) as u64,
            median_ns: median(lengths) as u64,
            low_ns: centile(lengths, 10) as u64,
            high_ns: centile(lengths, 90) as u64,
            pause,
            gpu_busy: shares.map(|[computing, _]| computing),
            in_collectives: shares.map(|[_, communicating]| communicating),
            parts_ns: firsts.windows(2).map(|pair| median(&lengths[pair[0]..pair[1]]) as u64).collect(),
        });
        Some(steady)
    }

    /// A compile is no pause: it has a finding of its own.
    fn leave_out_pause(&mut self, events: &Events, starts: &[usize], sums: &[Sums]) -> Option<Pause> {
        let (step, &ns) = self.lengths.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let (others, own) = (self.lengths.len() as f64 - 1.0, starts[step]..starts[step + 1]);
        let stands_out =
            self.lengths.iter().filter(|other| PAUSE.0 * **other > ns).count() == 1 && ns > PAUSE.1 * self.ns;
        if !stands_out
            || others < FEWEST_BESIDE_A_PAUSE
            || own.clone().any(|at| events.shape(at).class == Class::Load)
        {
            return None;
        }
        let (from, until) = (sums[step], sums[step + 1]);
        let without = |all: f64, its: f64| (all - its) * (others + 1.0) / others;
        self.ns = without(self.ns, ns);
        self.gpu_ns = without(self.gpu_ns, until.gpu - from.gpu);
        self.computing_ns = without(self.computing_ns, until.computing - from.computing);
        self.blocked_ns = without(self.blocked_ns, until.blocked - from.blocked);
        (self.lengths[step], self.pause) = (self.ns / (others + 1.0), own.clone());
        let [seen, _] = events.seen_in(&[self.pause_times(events)]);
        let next = own
            .max_by(|a, b| events.gap(*a).total_cmp(&events.gap(*b)))
            .map_or(0, |at| events.shape(at).site);
        let site = seen.main(events).map_or(next, |main| main.site);
        Some(Pause {
            step: step as u64,
            ns: (ns - self.lengths[step]) as u64,
            at: events.site(site).and_then(Site::place),
        })
    }

    fn pause_times(&self, events: &Events) -> [u64; 2] {
        [self.pause.start, self.pause.end]
            .map(|at| at.checked_sub(1).map_or(0, |before| events.list[before].end_ns()))
    }

    /// Of computing, and of communicating.
    fn shares(&self, events: &Events) -> Option<[f64; 2]> {
        let [from_ns, until_ns] = self.pause_times(events);
        let sampled = events.gpu_time(self.start_ns, self.end_ns).since(&events.gpu_time(from_ns, until_ns));
        let share = |ns: f64| (ns / self.ns.max(1.0)).clamp(0.0, 1.0);
        match events.source {
            Source::Trace => Some([self.computing_ns, self.gpu_ns - self.computing_ns].map(share)),
            Source::Samples => sampled.shares(self.ns as u64),
            Source::Guess => None,
        }
    }

    fn between(events: &Events, sums: &[Sums], edges: Vec<usize>, steps_in: Vec<usize>) -> Self {
        let (first, last) = (sums[0], sums[sums.len() - 1]);
        Self {
            steps: None,
            edges,
            steps_in,
            starts: Vec::new(),
            lengths: Vec::new(),
            pause: 0..0,
            start_ns: Timings::origin(events).saturating_add(first.reached as u64),
            end_ns: Timings::origin(events).saturating_add(last.reached as u64),
            ns: last.reached - first.reached,
            gpu_ns: last.gpu - first.gpu,
            computing_ns: last.computing - first.computing,
            blocked_ns: last.blocked - first.blocked,
        }
    }
}

/// How many steps load code at first, if most of them do and no later one does. A library that compiles for each
/// length of a sequence does that through all of the first one.
fn loading_steps(events: &Events, starts: &[usize]) -> usize {
    let loads = |step: &[usize]| (step[0]..step[1]).any(|at| events.shape(at).class == Class::Load);
    let loads: Vec<bool> = starts.windows(2).map(loads).collect();
    let steps = loads.iter().rposition(|loads| *loads).map_or(0, |last| last + 1);
    let is_warm_up = 5 * steps <= loads.len() && 2 * loads.iter().filter(|loads| **loads).count() > steps;
    if is_warm_up { steps } else { 0 }
}

/// The indices of these events rise from above 0.
fn sums_before(events: &Events, edges: &[usize]) -> Vec<Sums> {
    let (mut sums, mut timings, mut at) = (Sums::default(), Timings::of(events), 0);
    let until = |edge: &usize| {
        for _ in std::mem::replace(&mut at, *edge)..*edge {
            let Some(timing) = timings.next() else { break };
            sums.reached = timing.reached;
            sums.gpu += timing.work.map_or(0.0, |work| work.runs);
            sums.computing += timing.work.map_or(0.0, |work| work.computes);
            sums.blocked += timing.blocked;
        }
        sums
    };
    edges.iter().map(until).collect()
}

/// The lower one of an even number.
pub fn median(values: &[f64]) -> f64 {
    centile(values, 50)
}

fn centile(values: &[f64], centile: usize) -> f64 {
    let at = values.len().checked_sub(1).map(|last| last * centile / 100);
    at.map_or(0.0, |at| *values.to_vec().select_nth_unstable_by(at, f64::total_cmp).1)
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
    let (name, family) = numbers.into_iter().filter(|(_, family)| covers(&families[*family].0)).min_by_key(
        |(name, family)| {
            (!is_named_as_step(name), families[*family].0.len(), Reverse(families[*family].1), *family)
        },
    )?;
    let mut starts: Vec<usize> =
        families[family].0.iter().map(index).filter(|at| *at < events.list.len()).collect();
    starts.dedup();
    (starts.len() >= FEWEST_STEPS).then_some((name, starts))
}
