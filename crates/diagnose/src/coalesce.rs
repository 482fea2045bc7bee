//! The one coalescer: it groups host threads, warps and lanes alike.

use std::collections::HashMap;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_keep_the_order_of_first_appearance() {
        assert_eq!(coalesce([3, 2, 5, 4], |n| n % 2), [(1, vec![3, 5]), (0, vec![2, 4])]);
    }
}
