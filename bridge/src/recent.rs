//! A set that forgets its older members.

use std::hash::Hash;
use std::mem;

use foldhash::HashSet;

/// Holds the last `KEPT` values that were added, and at most twice as many.
pub(crate) struct Recent<T, const KEPT: usize> {
    /// When this set is full, it replaces `older`.
    newer: HashSet<T>,
    older: HashSet<T>,
}

impl<T, const KEPT: usize> Default for Recent<T, KEPT> {
    fn default() -> Self {
        Self { newer: HashSet::default(), older: HashSet::default() }
    }
}

impl<T: Eq + Hash, const KEPT: usize> Recent<T, KEPT> {
    pub(crate) fn insert(&mut self, value: T) {
        if self.newer.len() >= KEPT {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(value);
    }

    pub(crate) fn contains(&self, value: &T) -> bool {
        self.newer.contains(value) || self.older.contains(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_values_stay_and_at_most_twice_as_many() {
        let mut recent = Recent::<u32, 3>::default();
        for last in 0..20 {
            recent.insert(last);
            assert!((last.saturating_sub(2)..=last).all(|value| recent.contains(&value)));
            assert!((0..=last).filter(|value| recent.contains(value)).count() <= 6);
        }
    }
}
