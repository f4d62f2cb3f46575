//! What both kinds of push share: the way from a key to an object's slot.

use std::cell::RefCell;
use std::rc::Rc;

use crate::exchange::{Mail, Outgoing, Post};
use crate::key::owner;
use crate::list::{NO_SLOT, Place, Shared};
use crate::{Data, Job, Key, List, Result};

/// A list, whatever its values are.
trait Destination<K: ?Sized> {
    fn find_all(&self, keys: &[&K], slots: &mut [usize]);
    fn place(&self, key: &K) -> Result<Place>;
}

impl<K: Key + ?Sized, V: Data> Destination<K> for Shared<K, V> {
    fn find_all(&self, keys: &[&K], slots: &mut [usize]) {
        self.share.borrow().store.find_all(keys, slots);
    }

    fn place(&self, key: &K) -> Result<Place> {
        self.share.borrow_mut().place(key)
    }
}

pub(super) struct Delivery<K: Key + ?Sized> {
    pub(super) list: u32,
    destination: Rc<dyn Destination<K>>,
    outgoing: RefCell<Outgoing>,
}

impl<K: Key + ?Sized> Delivery<K> {
    pub(super) fn new<V: Data>(job: &mut Job, list: &List<K, V>) -> Self {
        Self { list: list.0.id, destination: list.0.clone(), outgoing: job.new_lane().into() }
    }

    #[inline]
    pub(super) fn send(&self, key: &K, message: &impl Data) {
        let mut outgoing = self.outgoing.borrow_mut();
        let owner = owner(key, outgoing.size());
        outgoing.write_pair(owner, key, message);
    }

    pub(super) fn hand_over(&self, post: &mut Post) {
        self.outgoing.borrow_mut().hand_over(post);
    }

    pub(super) fn count(&self, mail: &Mail) -> usize {
        mail.count(self.outgoing.borrow().lane)
    }

    /// Gives `take` each message for an object on this rank, with its slot. `slots` comes with a guess for
    /// each message, as far as there is one, and is left with the truth.
    #[inline]
    pub(super) fn deliver<M: Data>(
        &self,
        (mail, onward): (&mut Mail, &mut Post),
        slots: &mut Vec<usize>,
        mut take: impl FnMut(usize, M),
    ) -> Result<()> {
        // Not the same as for sends, which a list's `creating` may make meanwhile.
        let (mut outgoing, mut done) = (self.outgoing.borrow().twin(), 0);
        slots.resize(mail.count(outgoing.lane), NO_SLOT);
        mail.batches(outgoing.lane, |keys, messages| {
            let slots = &mut slots[done..][..keys.len()];
            done += keys.len();
            self.destination.find_all(keys, slots);
            for ((key, &slot), message) in keys.iter().zip(&*slots).zip(messages.drain(..)) {
                match if slot == NO_SLOT { self.destination.place(key)? } else { Place::Slot(slot) }
                {
                    Place::Slot(slot) => take(slot, message),
                    Place::Rank(rank) => outgoing.write_pair(rank, *key, &message),
                    Place::Nowhere => {}
                }
            }
            Ok(())
        })?;
        outgoing.hand_over(onward);
        Ok(())
    }
}
