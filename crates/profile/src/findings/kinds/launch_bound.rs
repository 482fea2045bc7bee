//! Stretches of launches that the GPU finishes faster than the host can make them. The fix is taken to be a graph.

use foldhash::HashMap;
use gpuwhy_present::words::count;
use gpuwhy_recording::snapshot::Site;

use crate::findings::causes::{Causes, Explanation, Part, Remedy, Suspect, Tally, claim, ranked};
use crate::findings::events::{Class, Events, SiteId};
use crate::findings::subject::Subject;
use crate::units::time;

/// A graph of fewer launches saves little.
const SHORTEST: usize = 12;
/// A longer silence is no part of launching.
const LONGEST_PAUSE_NS: f64 = 30e6;
/// Unless it lies between two launches of one line: an overloaded host loses the processor for this long.
const LOST_SLICES_NS: f64 = 250e6;
/// Work that starts this soon after its launch found the GPU idle.
const AT_ONCE_NS: f32 = 20e3;

/// Whether the silence before this call may be a part of launching.
pub fn is_short(events: &Events, at: usize) -> bool {
    let is_one_line = || events.shape(at).site != 0 && events.shape(at - 1).site == events.shape(at).site;
    events.gap(at) < LONGEST_PAUSE_NS || events.gap(at) < LOST_SLICES_NS && is_one_line()
}

pub fn find(Subject { events, steady, .. }: &Subject, causes: &mut Causes) -> Vec<Suspect> {
    let cause = causes.add(Remedy { gap_ns: 0.0, call_ns: 200.0, ..Remedy::default() });
    let mut sites = vec![Tally::default(); events.sites.iter().count() + 1];
    let (mut gpu_ns, window) = (0.0, steady.events());
    let mut from = window.start;
    for next in window.start..=window.end {
        // A graph cannot hold a wait, or a stretch of host code.
        let fits =
            next < window.end && !events.shape(next).blocks && events.shape(next).class != Class::Graph;
        if fits && causes.claims[next].gap == 0 && is_short(events, next) {
            continue;
        }
        for at in (from..next).filter(|_| next - from >= SHORTEST) {
            let (event, shape, claims) = (events.list[at], events.shape(at), &mut causes.claims[at]);
            let gap = if at > from && claim(&mut claims.gap, cause) { events.gap(at) } else { 0.0 };
            let is_launch = shape.class.enqueues() && claim(&mut claims.call, cause);
            if is_launch && event.has_work() && event.delay < event.duration + AT_ONCE_NS {
                sites[shape.site as usize].add(at, gap + f64::from(event.duration));
                gpu_ns += f64::from(event.work);
            }
        }
        from = next + usize::from(!fits);
    }

    // Several sites can show as one line of the user's.
    let mut lines = HashMap::<Option<String>, (SiteId, Tally)>::default();
    for (site, tally) in ranked((0..).zip(sites)) {
        let place = events.site(site).and_then(Site::place);
        let (_, sum) =
            lines.entry(place).or_insert((site, Tally { longest: tally.longest, ..Tally::default() }));
        (sum.count, sum.ns) = (sum.count + tally.count, sum.ns + tally.ns);
    }
    let lines = ranked(lines.into_values());
    let Some(&(site, top)) = lines.first() else { return Vec::new() };
    let (launches, ns) =
        lines.iter().fold((0, 0.0), |(count, ns), (_, tally)| (count + tally.count, ns + tally.ns));
    // Copies and sets are among them.
    let (all, each) = (count(launches, "driver call"), time(ns as u64 / launches));
    let pace = match events.is_timed() {
        true => format!(
            "{all} found the GPU idle. Each took the host {each}, and the GPU {}.",
            time(gpu_ns as u64 / launches)
        ),
        false => format!(
            "{all} took the host {each} each, and the GPU had kept up whenever the host waited for it."
        ),
    };
    let share = |(site, tally): &(SiteId, Tally)| {
        format!("{:.0}%{}", 100.0 * tally.ns / ns, events.place("at", *site))
    };
    let shares: Vec<String> =
        lines.iter().filter(|(site, tally)| *site != 0 && tally.ns >= 0.05 * ns).take(3).map(share).collect();
    let spread = (shares.len() > 1).then(|| format!("The host's time: {}.", shares.join(", ")));
    let has_graphs = window.clone().any(|at| events.shape(at).class == Class::Graph);
    let advice = match has_graphs {
        true => {
            "A part of the step is a CUDA graph already, and these launches are outside it. Fuse them, or give each more to \
             do. Under torch.compile, TORCH_LOGS=graph_breaks,perf_hints says what was left out."
        }
        false => {
            "Replay them as a CUDA graph, with torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph. Or give each \
             launch more to do: a larger batch, fused operators."
        }
    };
    let explanation = Explanation {
        title: format!("Many small launches{}", events.place("at", site)),
        site,
        evidence: [pace].into_iter().chain(spread).collect(),
        advice: events.advice(if has_graphs { "more-graphs" } else { "graphs" }, site, advice),
        example: top.longest.1,
    };
    vec![vec![Part { cause, explanation }]]
}
