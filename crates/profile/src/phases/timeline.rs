//! A value that changes over time.

/// Its value is 0 until it is first set.
#[derive(Default)]
pub struct Timeline {
    times: Vec<u64>,
    values: Vec<u32>,
    /// How many changes lay before the last look-up. The next is usually near.
    cursor: usize,
}

impl Timeline {
    /// Times must not fall from one call to the next.
    pub fn set(&mut self, ns: u64, value: u32) {
        if self.times.last() == Some(&ns) {
            self.times.pop();
            self.values.pop();
        }
        if self.latest() != value {
            self.times.push(ns);
            self.values.push(value);
        }
    }

    pub fn latest(&self) -> u32 {
        self.values.last().copied().unwrap_or(0)
    }

    pub fn at(&mut self, ns: u64) -> u32 {
        let last = self.cursor.checked_sub(1);
        if last.is_none_or(|at| self.times[at] <= ns)
            && self.times.get(self.cursor).is_none_or(|next| ns < *next)
        {
            return last.map_or(0, |at| self.values[at]);
        }
        let has_passed = |time: &u64| *time <= ns;
        let (from, to) = (self.cursor.saturating_sub(1), self.times.len().min(self.cursor + 8));
        self.cursor = match self.times[from..to].partition_point(has_passed) {
            passed if passed > 0 && (from + passed < to || to == self.times.len()) => from + passed,
            _ => self.times.partition_point(has_passed),
        };
        self.cursor.checked_sub(1).map_or(0, |at| self.values[at])
    }
}
