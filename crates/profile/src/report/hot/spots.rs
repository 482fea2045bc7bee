//! Merges the samples of all processes by instruction, and looks each up in its cubin.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gpuwhy_cubin::{Listing, readable_name};
use gpuwhy_present::words::count;
use gpuwhy_recording::Recording;
use gpuwhy_recording::samples::{self, Cubins, Row, SampledLaunch, Samples};
use gpuwhy_recording::snapshot::{Frame, Gap};

/// The latest are kept.
const MOST_LAUNCHES: usize = 10_000;

/// Indices of spots, by symbol and offset.
type Functions = HashMap<String, HashMap<u32, usize>>;

/// An instruction with samples.
pub struct Spot {
    /// The symbol of its kernel, or else of its function.
    pub kernel: String,
    pub offset: u32,
    /// The inline chain, from the innermost frame outwards. It has at least one frame.
    pub frames: Vec<Frame>,
    /// Where its warps that wait at a barrier do so.
    pub barrier: Option<Vec<Frame>>,
    pub has_cubin: bool,
    /// Samples by the index of their reason.
    pub stalls: BTreeMap<usize, u64>,
}

pub struct Launch {
    pub rank: u32,
    pub launch: SampledLaunch,
    /// Indices of a spot and a reason, and the samples.
    pub rows: Vec<(usize, usize, u64)>,
}

#[derive(Default)]
pub struct Spots {
    pub tier: String,
    pub period_cycles: u64,
    pub reasons: Vec<String>,
    pub spots: Vec<Spot>,
    pub launches: Vec<Launch>,
    pub dropped: u64,
    pub unattributed: u64,
    pub gaps: Vec<Gap>,
    /// For each cubin, also where it may be.
    cubins: BTreeMap<u64, (BTreeSet<Cubins>, Functions)>,
    thinned: u64,
}

pub fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

impl Spots {
    /// `None` unless some process has sampled.
    pub fn of(recording: &Recording) -> Option<Self> {
        let (mut all, mut gaps) = (None::<Self>, Vec::new());
        samples::each(recording, &mut gaps, |samples, cubins| {
            all.get_or_insert_default().merge(samples, cubins)
        });
        let mut all = all.or_else(|| (!gaps.is_empty()).then(Self::default))?;
        all.gaps = gaps;
        all.look_up();
        let thinned =
            Gap::new(count(all.thinned, "PC sample"), "the rarest were deleted to stay within --keep");
        all.gaps.extend((all.thinned > 0).then(|| thinned.fix("run with a larger --keep")));
        let timeless = Gap::new(
            "which PC samples fell between --from and --to",
            "samples have no times, so they cover the whole run",
        );
        all.gaps.extend((!recording.selection().window.is_whole()).then_some(timeless));
        Some(all)
    }

    fn merge(&mut self, samples: Samples, cubins: Cubins) {
        let index = |reason: &String| {
            self.reasons.iter().position(|known| known == reason).unwrap_or_else(|| {
                self.reasons.push(reason.clone());
                self.reasons.len() - 1
            })
        };
        let reasons: Vec<usize> = samples.reasons.iter().take(256).map(index).collect();
        for function in &samples.functions {
            let (places, functions) = self.cubins.entry(function.cubin).or_default();
            places.insert(cubins.clone());
            functions.entry(function.symbol.clone()).or_default();
        }
        let mut place = |&Row(function, offset, reason, count): &Row, is_new: bool| {
            let (function, reason) =
                (samples.functions.get(function as usize)?, *reasons.get(usize::from(reason))?);
            let offsets = self.cubins.get_mut(&function.cubin)?.1.get_mut(&function.symbol)?;
            let spot = *offsets.entry(offset).or_insert_with(|| {
                let (kernel, frames, stalls) = Default::default();
                self.spots.push(Spot { kernel, offset, frames, barrier: None, has_cubin: false, stalls });
                self.spots.len() - 1
            });
            let known = self.spots[spot].stalls.entry(reason).or_default();
            *known = known.saturating_add(if is_new { count } else { 0 });
            Some((spot, reason, count))
        };
        samples.rows.iter().for_each(|row| _ = place(row, true));
        for mut launch in samples.launches {
            let rows = std::mem::take(&mut launch.rows).iter().filter_map(|row| place(row, false)).collect();
            self.launches.push(Launch { rank: samples.rank, launch, rows });
        }
        self.launches.drain(..self.launches.len().saturating_sub(MOST_LAUNCHES));
        (self.tier, self.period_cycles) = (samples.tier, samples.period_cycles);
        self.dropped = self.dropped.saturating_add(samples.dropped);
        self.unattributed = self.unattributed.saturating_add(samples.unattributed);
        self.thinned = self.thinned.saturating_add(samples.thinned);
    }

    /// It holds one cubin in memory at a time.
    fn look_up(&mut self) {
        let mut missing = 0;
        for (hash, (places, functions)) in std::mem::take(&mut self.cubins) {
            let found = places.iter().find_map(|place| Some((place.read(hash)?, place.source_lines(hash))));
            missing += if found.is_none() { functions.len() as u64 } else { 0 };
            let (bytes, sources) = found.unzip();
            let listing = bytes.as_ref().map(|bytes| match bytes {
                Ok(bytes) => {
                    Listing::open(bytes).map_err(|error| format!("cubin {hash:016x} cannot be read: {error}"))
                }
                Err(error) => Err(error.to_string()),
            });
            let listing = listing.and_then(|listing| {
                listing.map_err(|why| self.gaps.push(Gap::new("some GPU source lines", why))).ok()
            });
            let text =
                |frame: &Frame| sources.as_ref()?.get(frame.file.as_ref()?)?.get(&frame.line?).cloned();
            let with_text = |mut frames: Vec<Frame>| {
                for frame in &mut frames {
                    frame.source = text(frame);
                }
                frames
            };
            for (symbol, offsets) in functions {
                let bare = Frame { function: Some(readable_name(&symbol)), ..Frame::default() };
                for spot in offsets.into_values() {
                    let spot = &mut self.spots[spot];
                    let found =
                        listing.as_ref().and_then(|listing| listing.instruction(&symbol, spot.offset));
                    spot.kernel = found.as_ref().and_then(|found| found.kernel).unwrap_or(&symbol).to_owned();
                    spot.has_cubin = found.is_some();
                    (spot.frames, spot.barrier) = found.map_or_else(
                        || (vec![bare.clone()], None),
                        |found| (with_text(found.frames), found.barrier.map(with_text)),
                    );
                }
            }
        }
        let what = format!("the source lines of {}", count(missing, "GPU function"));
        let gap = Gap::new(what, "the recording lacks their cubins")
            .fix("copy the job's whole folder, or run with a larger --keep");
        self.gaps.extend((missing > 0).then_some(gap));
    }
}
