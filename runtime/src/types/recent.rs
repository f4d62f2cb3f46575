//! A map that forgets its oldest entry when it is full.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;

/// Holds the last `LIMIT` keys that were added.
#[derive(Debug)]
pub(crate) struct Recent<K, V, const LIMIT: usize> {
    values: HashMap<K, V>,
    /// Oldest first.
    keys: VecDeque<K>,
}

impl<K, V, const LIMIT: usize> Default for Recent<K, V, LIMIT> {
    fn default() -> Self {
        Self { values: HashMap::default(), keys: VecDeque::new() }
    }
}

impl<K: Copy + Eq + Hash, V, const LIMIT: usize> Recent<K, V, LIMIT> {
    /// A key that is there already keeps its age.
    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.values.insert(key, value).is_some() {
            return;
        }
        if self.keys.len() == LIMIT
            && let Some(oldest) = self.keys.pop_front()
        {
            self.values.remove(&oldest);
        }
        self.keys.push_back(key);
    }

    /// Takes a pass over all keys, if this one is among them.
    pub(crate) fn remove(&mut self, key: &K) {
        if self.values.remove(key).is_some() {
            self.keys.retain(|other| other != key);
        }
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.values.contains_key(key)
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_key_goes_and_only_a_removal_makes_a_key_new() {
        let mut recent = Recent::<char, u8, 3>::default();
        for (key, value) in [('a', 1), ('b', 2), ('c', 3), ('a', 4)] {
            recent.insert(key, value);
        }
        recent.remove(&'b');
        recent.insert('b', 5);
        recent.insert('d', 6);
        let values = ['a', 'b', 'c', 'd'].map(|key| recent.get(&key).copied());
        assert_eq!(values, [None, Some(5), Some(3), Some(6)]);
    }
}
