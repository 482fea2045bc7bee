//! Allocation and free in the steady state. A caching allocator that has warmed up does neither.

use foldhash::HashMap;
use gpuwhy_present::words::count;

use crate::findings::causes::{Causes, Explanation, Part, Remedy, Suspect, Tally, claim, ranked};
use crate::findings::events::{Class, Shape, SiteId};
use crate::findings::subject::Subject;
use crate::units::{bytes, time};

pub fn find(Subject { events, steady, .. }: &Subject, causes: &mut Causes) -> Vec<Suspect> {
    let is_memory = |shape: &Shape| matches!(shape.class, Class::Alloc | Class::Free);
    if !events.has(is_memory) {
        return Vec::new();
    }
    let cause = causes.add(Remedy { call_ns: 1e3, ..Remedy::default() });
    let [mut allocs, mut frees]: [HashMap<SiteId, Tally>; 2] = Default::default();
    let (mut allocated, mut last) = (0u64, 0);
    for at in steady.events().filter(|at| is_memory(events.shape(*at))) {
        let shape = events.shape(at);
        if claim(&mut causes.claims[at].call, cause) {
            let sites = if shape.class == Class::Free { &mut frees } else { &mut allocs };
            sites.entry(shape.site).or_default().add(at, events.list[at].duration.into());
            (allocated, last) = (allocated.saturating_add(shape.bytes), at);
        }
    }
    let (allocs, frees) = (ranked(allocs), ranked(frees));
    // A cache that only grows, and then stops, was still warming up.
    let goes_on = !frees.is_empty() || last >= steady.events().start.midpoint(steady.events().end);
    // Memory is allocated again wherever it is next needed, so the line to change is the one that frees it.
    let Some(&(site, tally)) = frees.first().or(allocs.first()).filter(|_| goes_on) else {
        return Vec::new();
    };

    let sentence = |sites: &[(SiteId, Tally)], noun: &str, size: String| {
        let (calls, ns) =
            sites.iter().fold((0, 0.0), |(calls, ns), (_, tally)| (calls + tally.count, ns + tally.ns));
        let (site, tally) = sites.first()?;
        Some(format!(
            "{}{size} took {}, most of it in {}{}.",
            count(calls, noun),
            time(ns as u64),
            events.shape(tally.longest.1).function,
            events.place_and_library(*site)
        ))
    };
    let example = tally.longest.1;
    let shape = events.shape(example);
    let evidence = [
        sentence(&frees, "free", String::new()),
        sentence(&allocs, "allocation", format!(" of {} in all", bytes(allocated))),
        shape.blocks.then(|| "A free also waits for the GPU to finish all its work.".into()),
    ];
    let advice = match () {
        _ if shape.is_pinning => "Pin a buffer once, and use it again.",
        _ if frees.is_empty() => {
            "Memory keeps growing: look for tensors that are kept from step to step, and for sizes that keep rising."
        }
        _ => {
            "Keep the buffers from step to step, and do not call torch.cuda.empty_cache() in the loop. If PyTorch frees \
             because memory is full, use less, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        }
    };
    let what = if frees.is_empty() { "Allocation" } else { "Allocation and free" };
    let title = format!("{what} in the steady state{}", events.place("at", site));
    let evidence = evidence.into_iter().flatten().collect();
    vec![vec![Part {
        cause,
        explanation: Explanation { title, site, evidence, advice: advice.into(), example },
    }]]
}
