use std::fmt;
use std::ops::{Deref, DerefMut};

use super::share::Share;
use crate::Key;

/// An object, as [`List::execute`](crate::List::execute) lends it. It dereferences to its value.
pub struct Object<'a, K: Key + ?Sized, V> {
    pub(super) share: &'a mut Share<K, V>,
    pub(super) slot: usize,
    pub(super) list: u32,
}

impl<K: Key + ?Sized, V> Object<'_, K, V> {
    /// Its key.
    #[inline]
    pub fn key(&self) -> &K {
        self.share.store.key(self.slot)
    }

    /// Takes it out of its list. This is no method, so that it hides none of the value's.
    pub fn remove(object: Self) -> V {
        object.take().1
    }

    pub(crate) fn take(self) -> (K::Stored, V) {
        self.share.remove(self.slot)
    }

    /// Where a channel to that list has its messages.
    #[inline]
    #[track_caller]
    pub(crate) fn slot_in(&self, list: u32) -> usize {
        assert!(self.list == list, "this channel leads to another list than the object's");
        self.slot
    }
}

impl<K: Key + ?Sized, V> Deref for Object<'_, K, V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        self.share.store.value(self.slot)
    }
}

impl<K: Key + ?Sized, V> DerefMut for Object<'_, K, V> {
    #[inline]
    fn deref_mut(&mut self) -> &mut V {
        self.share.store.value_mut(self.slot)
    }
}

impl<K: Key + ?Sized, V: fmt::Debug> fmt::Debug for Object<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}", self.key().describe(), **self)
    }
}
