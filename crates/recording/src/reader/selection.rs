//! Narrows a recording to some ranks and a stretch of time.

use std::fs::File;
use std::io::BufReader;
use std::ops::RangeInclusive;

use serde::Serialize;

use super::{Recording, Track, WatcherFolder};
use crate::documents::SEGMENT_SUFFIX;
use crate::segment::last_state_of;
use crate::{Call, Span};

/// From one Unix time up to, but not at, another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Window {
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

impl Window {
    pub fn is_whole(self) -> bool {
        self == Self::default()
    }

    pub fn holds(self, ns: u64) -> bool {
        self.from_ns.is_none_or(|from| from <= ns) && self.to_ns.is_none_or(|to| ns < to)
    }

    /// A call is in the window in which it began.
    pub fn holds_call(self, call: &Call) -> bool {
        self.holds(call.start_ns)
    }

    /// Work goes with its launch, so that neither is ever seen without the other.
    pub fn holds_span(self, span: &Span) -> bool {
        self.holds(span.origin.map_or(span.start_ns, |origin| origin.ns))
    }

    /// The part of a stretch that lies inside.
    pub fn clip(self, start_ns: u64, end_ns: u64) -> Option<(u64, u64)> {
        let (start, end) =
            (start_ns.max(self.from_ns.unwrap_or(0)), end_ns.min(self.to_ns.unwrap_or(u64::MAX)));
        (start < end || self.holds(start_ns)).then_some((start, end))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Selection {
    #[serde(flatten)]
    pub window: Window,
    /// `None` for all.
    pub ranks: Option<Vec<u32>>,
}

impl Selection {
    pub fn is_whole(&self) -> bool {
        self.window.is_whole() && self.ranks.is_none()
    }

    pub fn has_rank(&self, rank: u32) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.binary_search(&rank).is_ok())
    }
}

impl Recording {
    /// When its first watcher began, and when its last one last wrote.
    pub fn lifetime_ns(&self) -> RangeInclusive<u64> {
        let manifests = || self.watchers.iter().map(|watcher| &watcher.manifest);
        // A manifest that was never updated stands in for a lost one, and its start is only a guess.
        let known = manifests().filter(|manifest| manifest.updated_unix_ms > 0);
        let start = known.map(|manifest| manifest.started_unix_ms).min().unwrap_or(0);
        let end = manifests().map(|manifest| manifest.updated_unix_ms).max().unwrap_or(0).max(start);
        start.saturating_mul(1_000_000)..=end.saturating_mul(1_000_000)
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Tracks and telemetry then carry this window to their readers.
    pub fn select_window(&mut self, window: Window) {
        self.selection.window = window;
    }

    /// Leaves only the tracks, PC samples and nodes of the wanted ranks. Gives all the ranks that there were.
    pub fn select_ranks(&mut self, is_wanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let ranks_of = |watcher: &WatcherFolder| -> Vec<_> {
            watcher.tracks(Window::default()).map(|track| track.rank()).collect()
        };
        let of_tracks: Vec<_> = self.watchers.iter().map(ranks_of).collect();
        for (watcher, ranks) in self.watchers.iter_mut().zip(&of_tracks) {
            let of_process = watcher.segments().zip(ranks);
            let kept = of_process.filter(|(_, rank)| rank.is_some_and(&is_wanted));
            let kept: Vec<String> = kept.flat_map(|(names, _)| names).cloned().collect();
            watcher.is_left_out = kept.is_empty();
            watcher.files.retain(|name| !name.ends_with(SEGMENT_SUFFIX) || kept.binary_search(name).is_ok());
        }
        let mut all: Vec<u32> = of_tracks.into_iter().flatten().flatten().collect();
        all.sort_unstable();
        all.dedup();
        self.selection.ranks = Some(all.iter().copied().filter(|rank| is_wanted(*rank)).collect());
        all
    }
}

impl Track<'_> {
    /// The latest that it had, since NCCL may tell it late. A launcher's own processes go with rank 0.
    /// `None` if nothing of it can be read.
    pub fn rank(&self) -> Option<u32> {
        let last = |path| last_state_of(BufReader::new(File::open(path).ok()?));
        Some(self.segments.iter().rev().find_map(last)?.rank.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_is_clipped_and_an_instant_belongs_to_one_window() {
        let window = Window { from_ns: Some(10), to_ns: Some(20) };
        let clipped =
            [(0, 10), (5, 15), (0, 30), (10, 10), (20, 20), (19, 25)].map(|(a, b)| window.clip(a, b));
        assert_eq!(clipped, [None, Some((10, 15)), Some((10, 20)), Some((10, 10)), None, Some((19, 20))]);
    }
}
