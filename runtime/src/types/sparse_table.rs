//! A hash table for the path of a message.
//!
//! It is kept so empty that nearly every entry is in the first place that its hash gives. So a look-up is one load
//! and a comparison, in a third of the instructions that a general table takes.

/// The fewest places for so many entries. A larger table is kept less empty, because empty places there cost more in
/// memory and cache misses than a second probe does.
fn fewest_places(entries: usize) -> usize {
    (8 * entries.min(512)).max(4 * entries.min(8192)).max(2 * entries)
}

pub(crate) trait Entry: Copy {
    /// What an empty place holds. No key matches it.
    const EMPTY: Self;

    fn is_empty(&self) -> bool;

    fn hash(&self) -> u64;
}

/// Open addressing, with linear probing.
#[derive(Debug)]
pub(crate) struct SparseTable<E> {
    /// Its length is a power of two, or zero.
    places: Vec<E>,
    len: usize,
}

impl<E> Default for SparseTable<E> {
    fn default() -> Self {
        Self { places: Vec::new(), len: 0 }
    }
}

impl<E: Entry> SparseTable<E> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn wrap(&self, place: usize) -> usize {
        place & self.places.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub(crate) fn find(&self, hash: u64, is_wanted: impl Fn(&E) -> bool) -> Option<&E> {
        let mut place = self.wrap(hash as usize);
        let mut entry = self.places.get(place)?;
        // The first place comes apart from the loop, which would cost it some instructions.
        if is_wanted(entry) {
            return Some(entry);
        }
        std::hint::cold_path();
        while !entry.is_empty() {
            place = self.wrap(place + 1);
            entry = self.places.get(place)?;
            if is_wanted(entry) {
                return Some(entry);
            }
        }
        None
    }

    /// Adds an entry that it does not have.
    pub(crate) fn insert(&mut self, entry: E) {
        let len = self.len + 1;
        let places = fewest_places(len);
        if self.places.len() < places {
            let former =
                std::mem::replace(&mut self.places, vec![E::EMPTY; places.next_power_of_two()]);
            for entry in former.into_iter().filter(|entry| !entry.is_empty()) {
                self.put(entry);
            }
        }
        self.put(entry);
        self.len = len;
    }

    fn put(&mut self, entry: E) {
        let mut place = self.wrap(entry.hash() as usize);
        while !self.places[place].is_empty() {
            place = self.wrap(place + 1);
        }
        self.places[place] = entry;
    }

    pub(crate) fn remove(&mut self, hash: u64, is_wanted: impl Fn(&E) -> bool) {
        // Those after it may have been pushed past it, so all up to the next empty place are put in again.
        let (mut place, mut is_found) = (self.wrap(hash as usize), false);
        while let Some(&entry) = self.places.get(place).filter(|entry| !entry.is_empty()) {
            if is_found {
                self.places[place] = E::EMPTY;
                self.put(entry);
            } else if is_wanted(&entry) {
                self.places[place] = E::EMPTY;
                (self.len, is_found) = (self.len - 1, true);
            }
            place = self.wrap(place + 1);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.places.fill(E::EMPTY);
        self.len = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A number, with a hash that makes long runs, also across the table's end.
    impl Entry for u64 {
        const EMPTY: Self = u64::MAX;

        fn is_empty(&self) -> bool {
            *self == u64::MAX
        }

        fn hash(&self) -> u64 {
            (self % 16 * 3).wrapping_sub(20)
        }
    }

    #[test]
    fn it_holds_what_a_set_would_through_insertions_and_removals() {
        let (mut table, mut set) = (SparseTable::<u64>::default(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let number = random.u64(..100);
            if set.insert(number) {
                table.insert(number);
            } else {
                set.remove(&number);
                table.remove(number.hash(), |&other| other == number);
            }
            let found = (0..100)
                .filter(|number| table.find(number.hash(), |other| other == number).is_some());
            assert_eq!((BTreeSet::from_iter(found), table.len()), (set.clone(), set.len()));
        }
    }
}
