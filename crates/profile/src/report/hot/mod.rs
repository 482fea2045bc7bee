//! Which lines of which kernels take the time, and why. The fields are keys of `gpuwhy report --json`.

mod reasons;
pub(crate) mod spots;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuwhy_diagnose::coalesce::coalesce;
use gpuwhy_diagnose::hints::{Hints, Side};
use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::{Frame, Gap};
use serde::Serialize;

use crate::symbols;
use crate::units::ratio;
use spots::{Spot, Spots, sum};

#[derive(Debug, Serialize)]
pub struct Hot {
    /// "continuous" or "serialized".
    pub tier: String,
    pub period_cycles: u64,
    /// Those that have a PC.
    pub samples: u64,
    pub unattributed: u64,
    pub dropped: u64,
    /// The most sampled first, as are their lines and stalls.
    pub kernels: Vec<HotKernel>,
    pub reasons: Vec<Reason>,
    pub gaps: Vec<Gap>,
}

#[derive(Debug, Serialize)]
pub struct HotKernel {
    pub name: String,
    pub symbol: String,
    pub samples: u64,
    /// Of all samples, the unattributed included.
    pub share: f64,
    /// Whether it was built with line information. `None` if its cubin is missing.
    pub has_lines: Option<bool>,
    pub stalls: Vec<Stall>,
    pub lines: Vec<Line>,
    /// The latest that the serialized tier has sampled.
    pub launches: Vec<Launch>,
}

/// A source line, or without line information an instruction.
#[derive(Debug, Serialize)]
pub struct Line {
    /// The innermost frame that is not in a library's header.
    #[serde(flatten)]
    pub place: Frame,
    /// That of its most sampled instruction, in its function.
    pub offset: u32,
    pub samples: u64,
    /// Of its kernel's.
    pub share: f64,
    pub stalls: Vec<Stall>,
    /// The inline chain of that instruction, from the innermost frame outwards.
    pub frames: Vec<Frame>,
    /// A warp that waits at a barrier is sampled at the instruction after it. This is the barrier's own line.
    pub barrier: Option<Frame>,
}

#[derive(Debug, Serialize)]
pub struct Stall {
    pub reason: String,
    pub samples: u64,
    pub share: f64,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    pub reason: String,
    /// Follows "warps".
    pub meaning: String,
    pub advice: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct Launch {
    pub rank: u32,
    pub correlation: u32,
    /// The thread and the start of the call, as `explain --calls` lists it.
    pub tid: Option<u32>,
    pub start_ns: Option<u64>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub duration_ns: Option<u64>,
    pub samples: u64,
    pub stalls: Vec<Stall>,
    /// Pairs of an index into its kernel's `lines`, and the samples there.
    pub lines: Vec<(usize, u64)>,
}

impl Hot {
    /// `None` unless the job ran under `--pc`.
    pub fn of(recording: &Recording) -> Option<Self> {
        let (all, hints) = (Spots::of(recording)?, Hints::built_in());
        let samples = sum(all.spots.iter().map(Spot::samples));
        let of_kernels = coalesce(0..all.spots.len(), |spot| &all.spots[*spot].kernel);
        // Where each spot has gone: its kernel and its line.
        let mut places = vec![(0, 0); all.spots.len()];
        let mut kernels = Vec::new();
        for (symbol, spots) in of_kernels {
            let (kernel, lines) = HotKernel::new(symbol, spots, &all, &hints);
            lines.into_iter().zip(0..).for_each(|(spots, line)| {
                spots.into_iter().for_each(|spot| places[spot] = (kernels.len(), line))
            });
            kernels.push(HotKernel {
                share: ratio(kernel.samples, samples.saturating_add(all.unattributed)),
                ..kernel
            });
        }
        for launch in &all.launches {
            // A separately compiled device function has a row of its own.
            for (kernel, rows) in coalesce(&launch.rows, |(spot, ..)| places[*spot].0) {
                let lines = coalesce(&rows, |(spot, ..)| places[*spot].1);
                let mut lines: Vec<_> =
                    lines.into_iter().map(|(line, rows)| (line, sum(rows.iter().map(|row| row.2)))).collect();
                lines.sort_by_key(|&(line, samples)| (Reverse(samples), line));
                kernels[kernel].launches.push(Launch {
                    rank: launch.rank,
                    correlation: launch.launch.correlation,
                    tid: launch.launch.call.map(|(tid, _)| tid),
                    start_ns: launch.launch.call.map(|(_, ns)| ns),
                    grid: launch.launch.grid,
                    block: launch.launch.block,
                    duration_ns: launch.launch.duration_ns,
                    samples: sum(rows.iter().map(|row| row.2)),
                    stalls: stalls(rows.iter().map(|row| (row.1, row.2)), &all),
                    lines,
                });
            }
        }
        kernels.sort_by(|a, b| (b.samples, &a.symbol).cmp(&(a.samples, &b.symbol)));
        let reason = |Stall { reason, .. }| {
            let (meaning, advice) = reasons::explain(&reason);
            Reason { reason, meaning, advice }
        };
        Some(Self {
            samples,
            kernels,
            reasons: stalls(all.spots.iter().flat_map(Spot::counts), &all).into_iter().map(reason).collect(),
            tier: all.tier,
            period_cycles: all.period_cycles,
            unattributed: all.unattributed,
            dropped: all.dropped,
            gaps: all.gaps,
        })
    }
}

impl Spot {
    pub(crate) fn counts(&self) -> impl Iterator<Item = (usize, u64)> {
        self.stalls.iter().map(|(reason, count)| (*reason, *count))
    }

    fn samples(&self) -> u64 {
        sum(self.stalls.values().copied())
    }
}

fn stalls(counts: impl Iterator<Item = (usize, u64)>, all: &Spots) -> Vec<Stall> {
    let mut sums: BTreeMap<&String, u64> = BTreeMap::new();
    for (reason, count) in counts {
        sums.entry(&all.reasons[reason]).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
    }
    let whole = sum(sums.values().copied());
    let stall = |(reason, samples): (&String, u64)| Stall {
        reason: reason.clone(),
        samples,
        share: ratio(samples, whole),
    };
    let mut stalls: Vec<Stall> = sums.into_iter().map(stall).collect();
    stalls.sort_by_key(|stall| Reverse(stall.samples));
    stalls
}

/// Nobody can change a line inside `atomicAdd` or `tl.sum`.
pub(crate) fn own<'a>(frames: &'a [Frame], hints: &Hints) -> &'a Frame {
    let is_own = |frame: &&Frame| {
        let is_tritons = frame
            .file
            .as_ref()
            .is_some_and(|file| file.contains("/triton/language/") || file.ends_with("/triton_helpers.py"));
        frame.line.is_some() && !is_tritons && hints.library(Side::Gpu, frame).is_none()
    };
    frames.iter().find(is_own).unwrap_or(&frames[0])
}

impl HotKernel {
    /// Also gives the spots of each line.
    fn new(symbol: &str, spots: Vec<usize>, all: &Spots, hints: &Hints) -> (Self, Vec<Vec<usize>>) {
        let each = |spots: &[usize]| spots.iter().map(|spot| &all.spots[*spot]).collect::<Vec<&Spot>>();
        let whole = each(&spots);
        let samples = sum(whole.iter().map(|spot| spot.samples()));
        let at_barrier = |spot: &Spot| {
            sum(spot.counts().filter(|(reason, _)| all.reasons[*reason] == "barrier").map(|(_, count)| count))
        };
        let by_line = coalesce(spots.iter().copied(), |spot| {
            let (spot, frame) = (&all.spots[*spot], own(&all.spots[*spot].frames, hints));
            (&frame.file, frame.line, frame.line.is_none().then_some((&frame.function, spot.offset)))
        });
        let line = |(_, indices): (_, Vec<usize>)| {
            let spots = each(&indices);
            let hottest =
                spots.iter().max_by_key(|spot| (spot.samples(), Reverse(spot.offset))).unwrap_or(&spots[0]);
            let waiting =
                spots.iter().filter(|spot| at_barrier(spot) > 0).max_by_key(|spot| at_barrier(spot));
            let here = sum(spots.iter().map(|spot| spot.samples()));
            let line = Line {
                place: own(&hottest.frames, hints).clone(),
                offset: hottest.offset,
                samples: here,
                share: ratio(here, samples),
                stalls: stalls(spots.iter().flat_map(|spot| spot.counts()), all),
                frames: hottest.frames.clone(),
                barrier: waiting
                    .and_then(|spot| Some(own(spot.barrier.as_ref()?, hints).clone()))
                    .filter(|frame| frame.line.is_some()),
            };
            (line, indices)
        };
        let mut lines: Vec<_> = by_line.into_iter().map(line).collect();
        lines.sort_by_key(|(line, _)| (Reverse(line.samples), line.place.line, line.offset));
        let (lines, spots_of_lines): (Vec<Line>, _) = lines.into_iter().unzip();
        let kernel = Self {
            name: symbols::label(symbol),
            symbol: symbol.to_owned(),
            samples,
            share: 0.0,
            has_lines: whole
                .iter()
                .any(|spot| spot.has_cubin)
                .then(|| lines.iter().any(|line| line.place.line.is_some())),
            stalls: stalls(whole.iter().flat_map(|spot| spot.counts()), all),
            lines,
            launches: Vec::new(),
        };
        (kernel, spots_of_lines)
    }
}
