//! A slab of boxes that keeps one of them at its front, where it is reached by one load.

use std::ops::{Index, IndexMut};

use slab::Slab;

#[derive(Debug)]
#[repr(C)]
pub(super) struct Slots<T> {
    front: Option<Box<T>>,
    /// The slot of `front`, which is empty in `slab`.
    front_slot: usize,
    slab: Slab<Option<Box<T>>>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { front: None, front_slot: 0, slab: Slab::new() }
    }
}

impl<T> Slots<T> {
    #[inline(always)]
    pub(super) fn front(&self) -> Option<&T> {
        self.front.as_deref()
    }

    #[inline(always)]
    pub(super) fn front_mut(&mut self) -> Option<&mut T> {
        self.front.as_deref_mut()
    }

    #[inline(always)]
    pub(super) fn bring_to_front(&mut self, slot: usize) {
        if let Some(value) = self.slab[slot].take() {
            if let Some(former) = self.front.replace(value) {
                // That place is empty, and saying so spares the code for a drop.
                std::mem::forget(self.slab[self.front_slot].replace(former));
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
        self.slab.get_mut(slot)?.as_deref_mut().or(self.front.as_deref_mut())
    }

    pub(super) fn insert(&mut self, value: T) -> usize {
        self.slab.insert(Some(Box::new(value)))
    }

    pub(super) fn remove(&mut self, slot: usize) -> T {
        *self.slab.remove(slot).or_else(|| self.front.take()).expect("an empty slot is the front's")
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, slot: usize) -> &T {
        self.slab[slot].as_deref().or(self.front()).expect("an empty slot is the front's")
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut T {
        self.get_mut(slot).expect("the slot is in use")
    }
}
