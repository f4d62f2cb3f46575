//! A slab that keeps one value in itself, where it is reached with no pointer to follow.

use std::ops::{Index, IndexMut};

use slab::Slab;

#[derive(Debug)]
pub(super) struct Slots<T> {
    front: Option<T>,
    /// The slot of `front`, which is empty in `slab`.
    front_slot: usize,
    slab: Slab<Option<T>>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { front: None, front_slot: 0, slab: Slab::new() }
    }
}

impl<T> Slots<T> {
    #[inline(always)]
    pub(super) fn front(&mut self) -> Option<&mut T> {
        self.front.as_mut()
    }

    pub(super) fn bring_to_front(&mut self, slot: usize) {
        if let Some(value) = self.slab[slot].take() {
            if let Some(former) = self.front.replace(value) {
                self.slab[self.front_slot] = Some(former);
            }
            self.front_slot = slot;
        }
    }

    /// More than any slot in use.
    pub(super) fn end(&self) -> usize {
        self.slab.capacity()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, slot: usize) -> Option<&mut T> {
        self.slab.get_mut(slot)?.as_mut().or(self.front.as_mut())
    }

    pub(super) fn insert(&mut self, value: T) -> usize {
        self.slab.insert(Some(value))
    }

    pub(super) fn remove(&mut self, slot: usize) -> T {
        self.slab.remove(slot).or_else(|| self.front.take()).expect("an empty slot is the front's")
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: usize) -> &T {
        self.slab[slot].as_ref().or(self.front.as_ref()).expect("an empty slot is the front's")
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut T {
        self.get_mut(slot).expect("the slot is in use")
    }
}
