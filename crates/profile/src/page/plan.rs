//! The page's units of time and the size of its tiles.

use gpuwhy_recording::Recording;
use serde::Serialize;

use crate::report::Report;

/// How the room is spent. It is settled before the records are read, from their number.
#[derive(Clone, Copy, Serialize)]
pub struct Plan {
    /// Unix time. The page's times count from here, as those of `--from` do.
    #[serde(skip)]
    pub origin_ns: u64,
    /// The unit of the timeline's times.
    pub tick_ns: u64,
    /// Whether work carries the time of its launch.
    pub has_launches: bool,
    #[serde(skip)]
    pub tile_rows: usize,
    #[serde(skip)]
    pub tile_groups: u64,
}

impl Plan {
    pub fn new(recording: &Recording, report: &Report, most_bytes: u64) -> Self {
        let phases: u64 = report.phases.0.iter().map(|phase| phase.count).sum();
        let rows = report.totals.work() + report.totals.calls + phases;
        // A row takes about five bytes to the nanosecond, three at 32 ns, and a little over one at 256 ns.
        let tick_ns = match most_bytes / rows.max(1) {
            8.. => 1,
            4.. => 32,
            _ => 256,
        };
        let tile_rows = (rows / (most_bytes / 1000).max(1)).clamp(8192, 1 << 18);
        let tiles = rows / tile_rows + 8 * report.processes.len() as u64;
        Self {
            origin_ns: *recording.lifetime_ns().start(),
            tick_ns,
            has_launches: tick_ns == 1,
            tile_rows: tile_rows as usize,
            tile_groups: (most_bytes / 300 / tiles.max(1)).clamp(1, 48),
        }
    }

    pub fn since_origin(&self, unix_ns: u64) -> i64 {
        // A double holds every whole number up to here.
        const MOST: i128 = 1 << 52;
        (i128::from(unix_ns) - i128::from(self.origin_ns)).clamp(-MOST, MOST) as i64
    }

    pub fn ticks(&self, unix_ns: u64) -> i64 {
        (self.since_origin(unix_ns) + self.tick_ns as i64 / 2) >> self.tick_ns.ilog2()
    }
}
