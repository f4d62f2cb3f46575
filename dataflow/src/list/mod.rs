//! Keyed objects, partitioned across ranks.

mod object;
mod share;
mod store;

use std::cell::{Ref, RefMut};
use std::fmt;
use std::rc::Rc;

pub use self::object::Object;
use self::share::Missing;
pub(crate) use self::share::{Place, Shared};
pub(crate) use self::store::NO_SLOT;
use crate::{Combiner, Data, Job, Key, Result};

/// This rank's part of a list of objects, each a key and a value.
///
/// Every key is owned by one rank. Messages find an object that is with its owner, or has
/// [migrated](crate::Migrate). One that was [added](Self::add) elsewhere needs
/// [`globalise`](Self::globalise) first.
pub struct List<K: Key + ?Sized, V>(pub(crate) Rc<Shared<K, V>>);

impl Job {
    /// Makes an empty list.
    pub fn list<K: Key + ?Sized, V: Data>(&mut self) -> List<K, V> {
        let shared = Shared::new(self);
        List(self.add(shared))
    }
}

impl<K: Key + ?Sized, V: Data> List<K, V> {
    /// Has a message to a missing key create the object. By default it fails the job.
    #[must_use]
    pub fn creating(self, create: impl FnMut(&K) -> V + 'static) -> Self {
        self.0.share.borrow_mut().missing = Missing::Create(Box::new(create));
        self
    }

    /// Has a message to a missing key be dropped, and [counted](Self::dropped).
    #[must_use]
    pub fn dropping(self) -> Self {
        self.0.share.borrow_mut().missing = Missing::Drop;
        self
    }

    /// Makes one of two objects with the same key that meet on a rank. By default that is an error.
    #[must_use]
    pub fn merging(self, combiner: impl Combiner<V>) -> Self {
        self.0.share.borrow_mut().merge = Some(Box::new(combiner));
        self
    }

    /// How many objects this rank has.
    pub fn len(&self) -> usize {
        self.0.share.borrow().store.len()
    }

    /// Whether this rank has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many messages this rank has dropped. Those that a sender has combined count as one.
    pub fn dropped(&self) -> u64 {
        self.0.share.borrow().dropped
    }

    /// The rank that owns a key. It is the same in all lists with this type of key.
    pub fn owner(&self, key: &K) -> usize {
        self.0.share.borrow().owner(key)
    }

    /// Adds an object on this rank, at once.
    pub fn add(&mut self, key: &K, value: V) -> Result<()> {
        self.0.share.borrow_mut().add(key, value)
    }

    /// The value of an object on this rank.
    pub fn find(&self, key: &K) -> Option<Ref<'_, V>> {
        let share = self.0.share.borrow();
        let slot = share.store.find(key)?;
        Some(Ref::map(share, |share| share.store.value(slot)))
    }

    /// As [`find`](Self::find), to change it.
    pub fn find_mut(&mut self, key: &K) -> Option<RefMut<'_, V>> {
        let share = self.0.share.borrow_mut();
        let slot = share.store.find(key)?;
        Some(RefMut::map(share, |share| share.store.value_mut(slot)))
    }

    /// Takes an object on this rank out of the list. If it had migrated here, messages to its key stop
    /// coming here, even if it is added again.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let mut share = self.0.share.borrow_mut();
        let slot = share.store.find(key)?;
        Some(share.remove(slot).1)
    }

    /// Sends each of this rank's objects to the rank that owns its key, when the step ends. The messages
    /// of the same step find them there.
    pub fn globalise(&mut self) {
        self.0.share.borrow_mut().is_globalising = true;
    }

    /// Calls `function` for each of this rank's objects. It stops as soon as the job fails.
    #[inline]
    pub fn execute(&mut self, mut function: impl FnMut(Object<'_, K, V>)) -> Result<()> {
        self.try_execute(|object| {
            function(object);
            Ok(())
        })
    }

    /// As [`execute`](Self::execute), but it also stops at the function's first error.
    #[inline]
    pub fn try_execute(
        &mut self,
        mut function: impl FnMut(Object<'_, K, V>) -> Result<()>,
    ) -> Result<()> {
        let share = &mut *self.0.share.borrow_mut();
        for slot in 0..share.store.slot_count() {
            share.check()?;
            if share.store.is_full(slot) {
                function(Object { share, slot, list: self.0.id })?;
            }
        }
        share.check()
    }
}

impl<K: Key + ?Sized, V> fmt::Debug for List<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<Self>())
    }
}
