//! A map from keys.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use crate::Key;

/// The seeds are fixed, so that a job adds its numbers in the same order in each run. Tables that
/// are filled from one another need different ones, or the keys arrive in clumps.
pub(crate) struct Table<K: Key + ?Sized, V, const SEED: u64>(HashTable<(K::Stored, V)>);

impl<K: Key + ?Sized, V, const SEED: u64> Default for Table<K, V, SEED> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

#[inline(always)]
pub(crate) fn hash<K: Key + ?Sized>(seed: u64, probe: K::Probe<'_>) -> u64 {
    FixedState::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)).hash_one(probe)
}

impl<K: Key + ?Sized, V, const SEED: u64> Table<K, V, SEED> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let probe = key.probe();
        let found = self.0.find(hash::<K>(SEED, probe), |entry| K::matches(probe, &entry.0));
        found.map(|entry| &entry.1)
    }

    /// Inserts the value, or merges it into the one that is there.
    #[inline(always)]
    pub(crate) fn upsert(&mut self, key: &K, value: V, merge: impl FnOnce(&mut V, V)) {
        let probe = key.probe();
        let hash = hash::<K>(SEED, probe);
        match self.0.find_mut(hash, |entry| K::matches(probe, &entry.0)) {
            Some(entry) => merge(&mut entry.1, value),
            None => self.insert_new(hash, key, value),
        }
    }

    #[inline(never)]
    fn insert_new(&mut self, hashed: u64, key: &K, value: V) {
        let rehash = |entry: &(K::Stored, V)| hash::<K>(SEED, K::probe_of(&entry.0));
        self.0.insert_unique(hashed, (key.store(), value), rehash);
    }

    pub(crate) fn remove(&mut self, key: &K) {
        let probe = key.probe();
        let found = self.0.find_entry(hash::<K>(SEED, probe), |it| K::matches(probe, &it.0));
        found.into_iter().for_each(|entry| drop(entry.remove()));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (K::view(key), value))
    }

    /// Empties it, and keeps its room for the next step unless little of that was used.
    pub(crate) fn drain(&mut self, mut take: impl FnMut(&K, V)) {
        let was_sparse = self.0.len() < self.0.capacity() / 8;
        self.0.drain().for_each(|(key, value)| take(K::view(&key), value));
        if was_sparse {
            *self = Self::default();
        }
    }
}
