//! Finds steps from the pattern of launches, where no phase marks them.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;

use super::events::{Class, Events};

pub const FEWEST_STEPS: usize = 5;
const QUICKEST_STEP_NS: u64 = 500_000;
/// A period of fewer launches may be that of an inner loop.
const INNER_LOOP: usize = 8;
/// Two recurrences whose evenness differs by less are equally even.
const AS_EVEN: f64 = 0.02;

/// How evenly one mark comes round. Distances are counted in launches.
#[derive(Clone, Copy, Default)]
struct Recurrence {
    count: usize,
    first: usize,
    last: usize,
    period: usize,
    /// The starts of its first launch and its last.
    times: [u64; 2],
    /// The launches in periods that were about as long as the one before, and in those that were not.
    even: usize,
    uneven: usize,
}

impl Recurrence {
    fn note(&mut self, launch: usize, ns: u64) {
        let period = launch - self.last;
        match self.count {
            0 => (self.first, self.times[0]) = (launch, ns),
            // The first step does more than the others.
            1 | 2 => {}
            _ if 4 * period.abs_diff(self.period) <= period => self.even += period,
            _ => self.uneven += period,
        }
        (self.count, self.last, self.period, self.times[1]) = (self.count + 1, launch, period, ns);
    }

    /// As an inner loop is.
    fn is_quick(&self) -> bool {
        self.period < INNER_LOOP
            && self.times[1].saturating_sub(self.times[0]) / (self.count as u64) < QUICKEST_STEP_NS
    }

    fn evenness(&self) -> f64 {
        self.even as f64 / (self.even + self.uneven).max(1) as f64
    }
}

/// Numbers its keys as they come.
fn numbering<K: Eq + Hash>() -> impl FnMut(K) -> usize {
    let mut numbers = HashMap::default();
    move |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    }
}

/// The events at which steps begin. A launch's mark is its kernel and line.
pub fn from_launches(events: &Events) -> Option<Vec<usize>> {
    let places: Vec<_> =
        [None].into_iter().chain(events.sites.iter().map(|(_, site)| site.frame())).collect();
    let (shapes, mut number) = (events.shapes.iter(), numbering());
    let marks: Vec<Option<usize>> = shapes
        .map(|shape| shape.class.is_launch().then(|| number((&shape.kernel, places[shape.site as usize]))))
        .collect();
    let singles =
        || events.list.iter().enumerate().filter_map(|(at, event)| Some((at, marks[event.shape as usize]?)));
    // With several micro-batches no kernel may come once in a step, but one still follows another only once.
    let pairs = || {
        let (mut number, mut before) = (numbering(), usize::MAX);
        singles().map(move |(at, mark)| (at, number((std::mem::replace(&mut before, mark), mark))))
    };
    let single = anchor(events, singles(), 0);
    let to_beat = single.map_or(0.0, |(_, evenness)| evenness + AS_EVEN);
    // The pairs of a loop over parameters are even too, but micro-batches make a longer period.
    let pair = (to_beat < 1.0).then(|| anchor(events, pairs(), INNER_LOOP)).flatten();
    match pair.filter(|(_, evenness)| *evenness > to_beat) {
        Some((pair, _)) => Some(launches_of(pair, pairs())),
        None => Some(launches_of(single?.0, singles())),
    }
}

fn launches_of(anchor: usize, marked: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    marked.filter(|(_, mark)| *mark == anchor).map(|(at, _)| at).collect()
}

/// The mark of a step, and its evenness. A kernel of a layer comes round unevenly, and one that logs comes seldom.
/// A step is the shortest even period that has `least` launches on average.
fn anchor(
    events: &Events,
    marked: impl Iterator<Item = (usize, usize)>,
    least: usize,
) -> Option<(usize, f64)> {
    let (mut recurrences, mut launches) = (Vec::<Recurrence>::new(), 0);
    for (at, mark) in marked {
        if mark >= recurrences.len() {
            recurrences.resize(mark + 1, Recurrence::default());
        }
        recurrences[mark].note(launches, events.list[at].start_ns);
        launches += if events.shape(at).class == Class::Graph { events.graph_size } else { 1 };
    }
    let mut fit: Vec<(usize, &Recurrence)> = recurrences.iter().enumerate().collect();
    fit.retain(|(_, recurrence)| recurrence.count >= FEWEST_STEPS && recurrence.evenness() >= 0.5);
    fit.retain(|(_, recurrence)| recurrence.last - recurrence.first >= least * (recurrence.count - 1));
    let widest = fit
        .iter()
        .map(|(_, recurrence)| recurrence.last - recurrence.first)
        .max()
        .filter(|span| 3 * span >= launches)?;
    fit.retain(|(_, recurrence)| 4 * (recurrence.last - recurrence.first) >= 3 * widest);
    let best = fit.iter().map(|(_, recurrence)| recurrence.evenness()).fold(0.0, f64::max);
    fit.retain(|(_, recurrence)| recurrence.evenness() >= best - AS_EVEN);
    let (anchor, _) = fit
        .into_iter()
        .min_by_key(|(_, recurrence)| (recurrence.is_quick(), Reverse(recurrence.count), recurrence.first))?;
    Some((anchor, best))
}
