//! One rank's objects of a list, side by side and found by key.

use hashbrown::HashTable;

use crate::Key;
use crate::table::hash;

const SEED: u64 = 1;

pub(crate) const NO_SLOT: usize = usize::MAX;

/// An object keeps its slot until [`compact`](Self::compact), so channels can hold messages by slot.
pub(crate) struct Store<K: Key + ?Sized, V> {
    slots: Vec<Option<(K::Stored, V)>>,
    index: HashTable<usize>,
}

impl<K: Key + ?Sized, V> Default for Store<K, V> {
    fn default() -> Self {
        Self { slots: Vec::new(), index: HashTable::new() }
    }
}

#[inline]
fn full<T>(slot: Option<T>) -> T {
    slot.expect("the index and objects hold only full slots")
}

impl<K: Key + ?Sized, V> Store<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub(crate) fn slot_count(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(crate) fn is_full(&self, slot: usize) -> bool {
        self.slots[slot].is_some()
    }

    #[inline]
    pub(crate) fn key(&self, slot: usize) -> &K {
        K::view(&full(self.slots[slot].as_ref()).0)
    }

    #[inline]
    pub(crate) fn value(&self, slot: usize) -> &V {
        &full(self.slots[slot].as_ref()).1
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, slot: usize) -> &mut V {
        &mut full(self.slots[slot].as_mut()).1
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<usize> {
        let probe = key.probe();
        let is_it = |&slot: &usize| K::matches(probe, &full(self.slots[slot].as_ref()).0);
        self.index.find(hash::<K>(SEED, probe), is_it).copied()
    }

    /// Replaces a guess at each key's slot with the truth, or with [`NO_SLOT`]. In a loop this short the
    /// processor waits for many cache misses at once.
    pub(crate) fn find_all(&self, keys: &[&K], slots: &mut [usize]) {
        for (key, slot) in keys.iter().zip(slots) {
            let guess = self.slots.get(*slot).and_then(Option::as_ref);
            if !guess.is_some_and(|object| K::matches(key.probe(), &object.0)) {
                *slot = self.find(key).unwrap_or(NO_SLOT);
            }
        }
    }

    /// The key must not be there.
    pub(crate) fn insert(&mut self, key: K::Stored, value: V) -> usize {
        let Self { slots, index } = self;
        slots.push(Some((key, value)));
        let hash = |&slot: &usize| hash::<K>(SEED, K::probe_of(&full(slots[slot].as_ref()).0));
        let slot = slots.len() - 1;
        index.insert_unique(hash(&slot), slot, hash);
        slot
    }

    pub(crate) fn remove(&mut self, slot: usize) -> (K::Stored, V) {
        let object = full(self.slots[slot].take());
        let hash = hash::<K>(SEED, K::probe_of(&object.0));
        full(self.index.find_entry(hash, |&other| other == slot).ok()).remove();
        object
    }

    /// Closes the gaps, once they are a quarter of all.
    pub(crate) fn compact(&mut self) {
        if self.len() * 4 < self.slots.len() * 3 {
            let objects = std::mem::take(self).slots.into_iter().flatten();
            objects.for_each(|(key, value)| _ = self.insert(key, value));
        }
    }
}
