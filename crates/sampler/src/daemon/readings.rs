//! The latest value of every series. Wraps and resets of counters are taken out here.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuwhy_recording::telemetry::{Kind, Point, Series};

use crate::source::{Reading, Value, scaled};

/// For each source.
pub const MOST_SERIES: usize = 4096;

pub struct Entry {
    pub series: Arc<Series>,
    pub first: f64,
    pub least: f64,
    pub most: f64,
    pub before: Option<f64>,
    pub last: Point,
    pub is_recorded: bool,
    /// A counter as the device last gave it, and as it would be without wraps and resets.
    counts: (u64, u128),
}

impl Entry {
    pub fn change(&self) -> f64 {
        self.before.map_or(0.0, |before| self.last.value - before)
    }
}

type ByName<T> = BTreeMap<String, T>;

#[derive(Default)]
pub struct Readings {
    /// By source, with its number of series; then by device and metric.
    sources: ByName<(usize, ByName<ByName<Entry>>)>,
    samples: Vec<(Arc<Series>, Point)>,
}

/// A fall from near the top of its range to near the bottom is a wrap. Any other fall is a reset to zero.
fn increase(before: u64, now: u64, bits: u32) -> u128 {
    let (before, now) = (u128::from(before), u128::from(now));
    let range = if before >> bits == 0 { 1 << bits } else { 1 << 64 };
    match now.checked_sub(before) {
        Some(increase) => increase,
        None if range - before + now <= range / 2 => range - before + now,
        None => now,
    }
}

impl Readings {
    /// `None` if there is no room for its series, or if that is of another kind.
    pub fn take(
        &mut self,
        source: &str,
        device: &str,
        unix_us: u64,
        value: Value,
        is_recorded: bool,
    ) -> Option<&Entry> {
        let Value(metric, unit, reading) = value;
        let kind = match reading {
            Reading::Gauge(_) => Kind::Gauge,
            Reading::Counter(..) => Kind::Counter,
            Reading::Event(_) => Kind::Event,
        };
        let is_new = self.entry(source, device, &metric).is_none();
        if is_new {
            let (count, devices) = self.sources.entry(source.into()).or_default();
            *count = Some(*count + 1).filter(|count| *count <= MOST_SERIES)?;
            let series = Series {
                source: source.into(),
                device: device.into(),
                metric: metric.to_string(),
                unit: unit.into(),
                kind,
            };
            let last = Point { unix_us, value: 0.0 };
            let entry = Entry {
                series: series.into(),
                first: 0.0,
                least: f64::MAX,
                most: f64::MIN,
                before: None,
                last,
                is_recorded,
                counts: (0, 0),
            };
            devices.entry(device.into()).or_default().insert(metric.to_string(), entry);
        }
        let entry = self
            .sources
            .get_mut(source)?
            .1
            .get_mut(device)?
            .get_mut(&*metric)
            .filter(|entry| entry.series.kind == kind)?;
        let value = match reading {
            Reading::Gauge(value) => value,
            Reading::Event(code) => code as f64,
            Reading::Counter(raw, count) => {
                entry.counts = (raw, entry.counts.1 + increase(entry.counts.0, raw, count.bits.min(64)));
                scaled(entry.counts.1 as f64, count.scale)
            }
        };
        (entry.first, entry.before) =
            if is_new { (value, None) } else { (entry.first, Some(entry.last.value)) };
        (entry.least, entry.most) = (entry.least.min(value), entry.most.max(value));
        entry.last = Point { unix_us, value };
        self.samples.extend(is_recorded.then(|| (entry.series.clone(), entry.last)));
        Some(entry)
    }

    pub fn entry(&self, source: &str, device: &str, metric: &str) -> Option<&Entry> {
        self.sources.get(source)?.1.get(device)?.get(metric)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.sources.values().flat_map(|(_, devices)| devices.values()).flat_map(BTreeMap::values)
    }

    /// Those since the last call.
    pub fn take_samples(&mut self) -> Vec<(Arc<Series>, Point)> {
        std::mem::take(&mut self.samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Count;

    fn totals<const N: usize>(bits: u32, raw: [u64; N]) -> [u64; N] {
        let mut readings = Readings::default();
        let value = |raw| Value("m".into(), "".into(), Reading::Counter(raw, Count { bits, scale: 1.0 }));
        raw.map(|raw| readings.take("s", "d", 0, value(raw), true).unwrap().last.value as u64)
    }

    #[test]
    fn a_counter_starts_at_the_devices_count_and_never_falls() {
        const TOP: u64 = 1 << 32;
        assert_eq!(totals(8, [250, 254, 3, 100, 7]), [250, 254, 259, 356, 363]);
        assert_eq!(totals(32, [TOP - 6, 10]), [TOP - 6, TOP + 10]);
        assert_eq!(totals(64, [TOP - 6, 10]), [TOP - 6, TOP + 4]);
        // It has shown itself to be wider than it might have been.
        assert_eq!(totals(32, [2 * TOP - 6, 10]), [2 * TOP - 6, 2 * TOP + 4]);
        assert_eq!(increase(u64::MAX - 1, 3, 64), 5);
    }

    #[test]
    fn a_source_has_a_limited_number_of_series() {
        let mut readings = Readings::default();
        let mut take = |source, n: usize| {
            readings
                .take(source, "", 0, Value(n.to_string().into(), "".into(), Reading::Gauge(1.0)), true)
                .is_some()
        };
        assert!((0..MOST_SERIES).all(|n| take("a", n)));
        assert_eq!([take("a", MOST_SERIES), take("a", 0), take("b", 0)], [false, true, true]);
    }
}
