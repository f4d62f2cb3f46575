use std::cell::RefCell;
use std::rc::Rc;

use super::delivery::Delivery;
use crate::exchange::{Mail, Post};
use crate::job::Part;
use crate::table::Table;
use crate::{Combiner, Data, Job, Key, List, Object, Result};

/// Messages to the objects of a list, each of which reads one value. A sender combines its messages as
/// it goes, so a hot key costs one record from each rank.
///
/// To fetch one by name its type must be written, and a closure's cannot be: give it a
/// `fn(&mut M, M)` then.
pub struct Combined<K: Key + ?Sized, M, C = fn(&mut M, M)>(Rc<Combining<K, M, C>>);

super::handle!(Combined<K, M, C>);

struct Combining<K: Key + ?Sized, M, C> {
    delivery: Delivery<K>,
    combiner: C,
    sent: RefCell<Table<K, M, 3>>,
    /// By slot.
    received: RefCell<Vec<Option<M>>>,
    /// Where the last round's messages went. A job that iterates sends the same keys in the same order.
    slots: RefCell<Vec<usize>>,
}

impl Job {
    /// Makes a push-combined channel to a list.
    pub fn combined<K: Key + ?Sized, M: Data, C: Combiner<M>>(
        &mut self,
        list: &List<K, impl Data>,
        combiner: C,
    ) -> Combined<K, M, C> {
        let (delivery, (sent, received, slots)) = (Delivery::new(self, list), Default::default());
        Combined(self.add(Combining { delivery, combiner, sent, received, slots }))
    }
}

impl<K: Key + ?Sized, M: Data + Clone, C: Combiner<M>> Combined<K, M, C> {
    /// Sends a message, when the step ends.
    #[inline(always)]
    pub fn send(&self, key: &K, message: M) {
        let Combining { sent, combiner, .. } = &*self.0;
        sent.borrow_mut().upsert(key, message, |value, other| combiner.combine(value, other));
    }

    /// All that the last step sent to an object, combined, unless that was nothing.
    ///
    /// # Panics
    ///
    /// If the object is of another list.
    #[inline]
    #[track_caller]
    pub fn get<V>(&self, object: &Object<'_, K, V>) -> Option<M> {
        self.0.received.borrow().get(object.slot_in(self.0.delivery.list))?.clone()
    }
}

impl<K: Key + ?Sized, M: Data, C: Combiner<M>> Part for Combining<K, M, C> {
    fn depart(&self, post: &mut Post) -> Result<()> {
        self.received.borrow_mut().clear();
        self.sent.borrow_mut().drain(|key, message| self.delivery.send(key, &message));
        self.delivery.hand_over(post);
        Ok(())
    }

    fn arrive(&self, mail: &mut Mail, onward: &mut Post) -> Result<()> {
        if self.delivery.count(mail) == 0 {
            return Ok(());
        }
        let received = &mut *self.received.borrow_mut();
        self.delivery.deliver((mail, onward), &mut self.slots.borrow_mut(), |slot, message| {
            if slot >= received.len() {
                received.resize_with(slot + 1, || None);
            }
            match &mut received[slot] {
                Some(value) => self.combiner.combine(value, message),
                empty => *empty = Some(message),
            }
        })
    }
}
