//! The hash index from a topic to its slot in the table: open addressing, with linear probing.
//!
//! A large table's time goes on cache misses. Here a look-up and an insertion touch one line, whose
//! place follows from the hash alone, so that [`Index::warm`] can fetch many at once.

/// A topic's hash, and its slot plus one. A tuple, so that the allocator can supply zeroed cells.
type Cell = (u32, u32);

const EMPTY: Cell = (0, 0);

pub(super) struct Index {
    /// The length is a power of two, and at most three quarters of the cells are in use.
    cells: Vec<Cell>,
    count: usize,
}

impl Default for Index {
    fn default() -> Self {
        Self { cells: vec![EMPTY; 8], count: 0 }
    }
}

impl Index {
    #[inline(always)]
    fn wrap(&self, place: usize) -> usize {
        place & (self.cells.len() - 1)
    }

    /// Searches from the hash's home cell for the first cell that is empty, or that has this hash and a
    /// slot which `is_match` accepts.
    #[inline(always)]
    fn probe(&self, hash: u32, is_match: impl Fn(usize) -> bool) -> usize {
        let mut place = self.wrap(hash as usize);
        while let (cell_hash, slot_plus_one @ 1..) = self.cells[place]
            && !(cell_hash == hash && is_match(slot_plus_one as usize - 1))
        {
            place = self.wrap(place + 1);
        }
        place
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, is_match: impl Fn(usize) -> bool) -> Option<usize> {
        let (_, slot_plus_one) = self.cells[self.probe(hash, is_match)];
        (slot_plus_one as usize).checked_sub(1)
    }

    /// Brings these hashes' lines into the cache. No branch depends on a load, so the misses overlap.
    pub(super) fn warm(&self, hashes: &[u32]) {
        let cells = hashes.iter().map(|&hash| self.cells[self.wrap(hash as usize)].1);
        std::hint::black_box(cells.fold(0, u32::wrapping_add));
    }

    /// Makes room for `more` further topics.
    #[inline]
    pub(super) fn reserve(&mut self, more: usize) {
        let least = (self.count + more).div_ceil(3) * 4;
        if least > self.cells.len() {
            self.grow(least.next_power_of_two());
        }
    }

    #[cold]
    fn grow(&mut self, length: usize) {
        let old_cells = std::mem::replace(&mut self.cells, vec![EMPTY; length]);
        for cell @ (hash, slot_plus_one) in old_cells {
            if slot_plus_one > 0 {
                let place = self.probe(hash, |_| false);
                self.cells[place] = cell;
            }
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32, slot: usize) {
        self.reserve(1);
        let place = self.probe(hash, |_| false);
        self.cells[place] = (hash, slot as u32 + 1);
        self.count += 1;
    }

    /// Removes a slot, which must be in the index. Later cells move up, so that no search stops at the hole.
    pub(super) fn remove(&mut self, hash: u32, slot: usize) {
        let mut hole = self.probe(hash, |other| other == slot);
        let mut place = self.wrap(hole + 1);
        while let cell @ (hash, 1..) = self.cells[place] {
            let distance_from_home = self.wrap(place.wrapping_sub(hash as usize));
            let distance_from_hole = self.wrap(place.wrapping_sub(hole));
            if distance_from_home >= distance_from_hole {
                self.cells[hole] = cell;
                hole = place;
            }
            place = self.wrap(place + 1);
        }
        self.cells[hole] = EMPTY;
        self.count -= 1;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_is_there_however_hashes_collide_and_wrap(
            hashes in prop::array::uniform32(-6..6_i32),
            toggles in prop::collection::vec(0..32_usize, 0..200),
        ) {
            let (mut index, mut is_there) = (Index::default(), [false; 32]);
            for slot in toggles {
                is_there[slot] ^= true;
                let change = if is_there[slot] { Index::insert } else { Index::remove };
                change(&mut index, hashes[slot] as u32, slot);
                for slot in 0..32 {
                    let found = index.find(hashes[slot] as u32, |other| other == slot);
                    prop_assert_eq!(found, is_there[slot].then_some(slot));
                }
            }
        }
    }
}
