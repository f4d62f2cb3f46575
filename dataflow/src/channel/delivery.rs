//! What both kinds of push share: the way from a key to an object's slot.

use std::cell::RefCell;
use std::rc::Rc;

use crate::exchange::{Mail, Outgoing, Post};
use crate::key::owner;
use crate::list::{Place, Shared};
use crate::{Data, Job, Key, List, Result};

/// A list, whatever its values are.
trait Destination<K: ?Sized> {
    fn place(&self, key: &K) -> Result<Place>;
}

impl<K: Key + ?Sized, V: Data> Destination<K> for Shared<K, V> {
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

    /// Gives `take` each message for an object on this rank, with its slot.
    #[inline]
    pub(super) fn deliver<M: Data>(
        &self,
        (mail, onward): (&mut Mail, &mut Post),
        mut take: impl FnMut(usize, M),
    ) -> Result<()> {
        let mut outgoing = self.outgoing.borrow_mut();
        mail.pairs(outgoing.lane, |key, message| {
            match self.destination.place(key)? {
                Place::Slot(slot) => take(slot, message),
                Place::Rank(rank) => outgoing.write_pair(rank, key, &message),
                Place::Nowhere => {}
            }
            Ok(())
        })?;
        outgoing.hand_over(onward);
        Ok(())
    }
}
