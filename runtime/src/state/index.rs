//! Where a table's topics are: open addressing, with linear probing.
//!
//! A large table's time goes on cache misses. Here a look-up and an insertion touch one line, whose
//! place follows from the hash alone, so that [`Index::warm`] can fetch many at once.

/// Each cell holds a hash and one more than a slot, or zero. Its length is a power of two, and at most
/// three quarters are in use.
pub(super) struct Index {
    cells: Vec<(u32, u32)>,
    count: usize,
}

impl Default for Index {
    fn default() -> Self {
        Self { cells: vec![(0, 0); 8], count: 0 }
    }
}

impl Index {
    #[inline(always)]
    fn wrap(&self, place: usize) -> usize {
        place & (self.cells.len() - 1)
    }

    /// The first cell, from the hash's own on, that is empty or holds it with a slot that `is_it`.
    #[inline(always)]
    fn probe(&self, hash: u32, is_it: impl Fn(usize) -> bool) -> usize {
        let mut place = self.wrap(hash as usize);
        while let (other, slot @ 1..) = self.cells[place]
            && !(other == hash && is_it(slot as usize - 1))
        {
            place = self.wrap(place + 1);
        }
        place
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, is_it: impl Fn(usize) -> bool) -> Option<usize> {
        (self.cells[self.probe(hash, is_it)].1 as usize).checked_sub(1)
    }

    /// Brings these hashes' lines into the cache. No branch depends on a load, so the misses overlap.
    pub(super) fn warm(&self, hashes: &[u32]) {
        let cells = hashes.iter().map(|&hash| self.cells[self.wrap(hash as usize)].1);
        std::hint::black_box(cells.fold(0, u32::wrapping_add));
    }

    /// Makes room for so many more.
    #[inline]
    pub(super) fn reserve(&mut self, more: usize) {
        let least = (self.count + more).div_ceil(3) * 4;
        if least > self.cells.len() {
            self.grow(least.next_power_of_two());
        }
    }

    #[cold]
    fn grow(&mut self, length: usize) {
        for cell in std::mem::replace(&mut self.cells, vec![(0, 0); length]) {
            if cell.1 > 0 {
                let place = self.probe(cell.0, |_| false);
                self.cells[place] = cell;
            }
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32, slot: usize) {
        self.reserve(1);
        let place = self.probe(hash, |_| false);
        (self.cells[place], self.count) = ((hash, slot as u32 + 1), self.count + 1);
    }

    /// The slot must be there. Later cells close up, so that no probe stops short of one.
    pub(super) fn remove(&mut self, hash: u32, slot: usize) {
        let mut hole = self.probe(hash, |other| other == slot);
        let mut place = self.wrap(hole + 1);
        while let cell @ (hash, 1..) = self.cells[place] {
            if self.wrap(place.wrapping_sub(hash as usize)) >= self.wrap(place.wrapping_sub(hole)) {
                (self.cells[hole], hole) = (cell, place);
            }
            place = self.wrap(place + 1);
        }
        (self.cells[hole], self.count) = ((0, 0), self.count - 1);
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
