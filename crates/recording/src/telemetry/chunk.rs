//! The samples of one file, in memory, and how they are thinned.

use foldhash::HashMap;

use super::{Kind, Point, Series};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunk {
    /// Each series keeps about one point in this much time. 0 if none was thinned.
    pub step_us: u64,
    pub columns: Vec<(Series, Vec<Point>)>,
}

impl Chunk {
    pub fn points(&self) -> usize {
        self.columns.iter().map(|(_, points)| points.len()).sum()
    }

    pub fn append(&mut self, later: Self) {
        self.step_us = self.step_us.max(later.step_us);
        let places: HashMap<Series, usize> =
            self.columns.iter().enumerate().map(|(at, (series, _))| (series.clone(), at)).collect();
        for (series, points) in later.columns {
            match places.get(&series) {
                Some(at) => self.columns[*at].1.extend(points),
                None => self.columns.push((series, points)),
            }
        }
    }

    /// Doubles the step until some points go. `false` if none can.
    pub fn thin(&mut self) -> bool {
        /// Sampling periods are round in milliseconds, so this leaves none of them half thinned.
        const FIRST_STEP_US: u64 = 1024;
        let (before, mut step_us) = (self.points(), self.step_us);
        while let Some(doubled) = step_us.checked_mul(2) {
            step_us = doubled.max(FIRST_STEP_US);
            self.columns.iter_mut().for_each(|(series, points)| thin(series.kind, points, step_us));
            if self.points() < before {
                self.step_us = step_us;
                return true;
            }
        }
        false
    }
}

/// The first and the last time stay, and so do a counter's increase and a gauge's mean.
fn thin(kind: Kind, points: &mut Vec<Point>, step_us: u64) {
    let Some((first, rest)) = points.split_first() else { return };
    let together = |a: &Point, b: &Point| a.unix_us / step_us == b.unix_us / step_us;
    let largest = points.iter().map(|point| point.value.abs()).fold(0.0, f64::max);
    let mut kept = vec![*first];
    for group in rest.chunk_by(together) {
        let (last, since_us) = (group[group.len() - 1], kept[kept.len() - 1].unix_us);
        match kind {
            Kind::Gauge if group.iter().any(|point| point.value != last.value) => {
                kept.push(Point { value: rounded(mean(group, since_us), largest), ..last });
            }
            Kind::Gauge | Kind::Counter => kept.push(last),
            Kind::Event => {
                const MOST_CODES: usize = 16;
                let from = kept.len();
                for point in group {
                    if kept.len() - from < MOST_CODES && kept[from..].iter().all(|p| p.value != point.value) {
                        kept.push(*point);
                    }
                }
            }
        }
    }
    *points = kept;
}

/// A point stands for the time since the one before it.
fn mean(points: &[Point], mut since_us: u64) -> f64 {
    let (mut mean, mut total) = (0.0, 0.0);
    for point in points {
        let weight = point.unix_us.saturating_sub(since_us).max(1) as f64;
        total += weight;
        mean = mean * (1.0 - weight / total) + point.value * (weight / total);
        since_us = point.unix_us;
    }
    mean
}

/// To five digits of the column's largest value, since more would only cost space.
fn rounded(value: f64, largest: f64) -> f64 {
    let decimals = 4 - largest.log10().floor().clamp(-18.0, 26.0) as i32;
    let scale = 10f64.powi(decimals.abs());
    if decimals > 0 { (value * scale).round() / scale } else { (value / scale).round() * scale }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thinned(kind: Kind, values: &[f64]) -> Vec<(u64, f64)> {
        let mut points = (3..).zip(values).map(|(unix_us, &value)| Point { unix_us, value }).collect();
        thin(kind, &mut points, 4);
        points.iter().map(|point| (point.unix_us, point.value)).collect()
    }

    #[test]
    fn a_gauge_keeps_its_mean_a_counter_its_ends_and_an_event_each_code() {
        let values = [1.0, 2.0, 2.0, 3.0, 3.0, 9.0];
        assert_eq!(thinned(Kind::Gauge, &values), [(3, 1.0), (7, 2.5), (8, 9.0)]);
        assert_eq!(thinned(Kind::Counter, &values), [(3, 1.0), (7, 3.0), (8, 9.0)]);
        assert_eq!(thinned(Kind::Event, &values), [(3, 1.0), (4, 2.0), (6, 3.0), (8, 9.0)]);
    }
}
