//! The one coalescer: it groups host threads, warps and lanes alike, and writes sets as ranges.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

/// Groups the items that have the same key. Groups and their members keep the order of first appearance.
pub fn coalesce<T, K: Hash + Eq + Clone>(
    items: impl IntoIterator<Item = T>,
    mut key: impl FnMut(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut index = HashMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let at = *index.entry(key(&item)).or_insert_with_key(|key: &K| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups
}

/// The distinct values in rising order.
pub fn distinct<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// Writes a set as "0-1,3-7". Past `most` ranges, the rest is only counted.
pub fn ranges<T: Into<u64>>(values: impl IntoIterator<Item = T>, most: usize) -> String {
    let values = distinct(values.into_iter().map(Into::into));
    let mut text = String::new();
    let mut written = 0;
    for run in values.chunk_by(|a, b| a + 1 == *b).take(most) {
        let comma = if written == 0 { "" } else { "," };
        let _ = match run {
            [first, .., last] => write!(text, "{comma}{first}-{last}"),
            _ => write!(text, "{comma}{}", run[0]),
        };
        written += run.len();
    }
    if written < values.len() {
        let _ = write!(text, " and {} more", values.len() - written);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_keep_the_order_of_first_appearance() {
        assert_eq!(coalesce([3, 2, 5, 4], |n| n % 2), [(1, vec![3, 5]), (0, vec![2, 4])]);
    }

    #[test]
    fn sets_become_ranges() {
        assert_eq!(ranges([7u32, 0, 1, 3, 4, 5, 6, 3], 8), "0-1,3-7");
        assert_eq!(ranges([0u32, 2, 4, 5, 9], 2), "0,2 and 3 more");
    }
}
