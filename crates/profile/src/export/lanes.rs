//! Spreads slices that overlap over lanes, since a Perfetto track only holds slices that nest.

use std::collections::VecDeque;

/// A lane remembers this many of its slices. All that is older counts as taken.
const REMEMBERED: usize = 1 << 16;
/// So many lanes are tried for a slice. One that fits in none gets a lane to itself.
const MOST_LANES: usize = 256;

#[derive(Default)]
pub struct Lanes {
    lanes: Vec<VecDeque<(u64, u64)>>,
    made: usize,
}

impl Lanes {
    /// Takes the first lane that has room. Slices may come in any order.
    pub fn place(&mut self, start: u64, end: u64) -> usize {
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            let at = match lane.back() {
                Some((_, last)) if *last > start => lane.partition_point(|(_, taken)| *taken <= start),
                _ => lane.len(),
            };
            // Events of one time keep the order of writing, so this slice's end must be before the next start.
            if lane.get(at).is_none_or(|(next, _)| end < *next) {
                lane.insert(at, (start, end));
                if lane.len() > REMEMBERED
                    && let Some((oldest, _)) = lane.pop_front()
                {
                    lane[0].0 = oldest;
                }
                return number;
            }
        }
        self.lanes.extend((self.made < MOST_LANES).then(|| VecDeque::from([(start, end)])));
        self.made += 1;
        self.made - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_slice_fills_its_gap_and_an_overlapping_one_moves_aside() {
        let mut lanes = Lanes::default();
        let slices = [(0, 10), (30, 40), (10, 20), (35, 50), (20, 30), (40, 40), (40, 45)];
        assert_eq!(slices.map(|(start, end)| lanes.place(start, end)), [0, 0, 0, 1, 1, 0, 0]);
    }

    #[test]
    fn what_is_forgotten_stays_taken() {
        let mut lanes = Lanes::default();
        assert!((0..2 * REMEMBERED as u64).all(|n| lanes.place(10 * n, 10 * n + 5) == 0));
        assert_eq!((lanes.place(1, 3), lanes.lanes[0].len()), (1, REMEMBERED));
    }
}
