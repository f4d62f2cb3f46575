use std::cell::{Ref, RefCell};
use std::rc::Rc;

use super::delivery::Delivery;
use crate::exchange::{Mail, Post};
use crate::job::{Part, still_borrowed};
use crate::{Data, Job, Key, List, Object, Result};

/// Messages to the objects of a list, each of which reads all of its own.
pub struct Push<K: Key + ?Sized, M>(Rc<Pushed<K, M>>);

super::handle!(Push<K, M>);

struct Pushed<K: Key + ?Sized, M> {
    delivery: Delivery<K>,
    /// What has come so far in this step, with its slot.
    unsorted: RefCell<Vec<(usize, M)>>,
    sorted: RefCell<Sorted<M>>,
}

struct Sorted<M> {
    messages: Vec<M>,
    /// Where each slot's messages start, and then where the last end.
    starts: Vec<usize>,
}

impl Job {
    /// Makes a push channel to a list.
    pub fn push<K: Key + ?Sized, M: Data>(&mut self, list: &List<K, impl Data>) -> Push<K, M> {
        let delivery = Delivery::new(self, list);
        let sorted = Sorted { messages: Vec::new(), starts: Vec::new() }.into();
        Push(self.add(Pushed { delivery, unsorted: RefCell::default(), sorted }))
    }
}

impl<K: Key + ?Sized, M: Data> Push<K, M> {
    /// Sends a message, when the step ends.
    #[inline]
    pub fn send(&self, key: &K, message: &M) {
        self.0.delivery.send(key, message);
    }

    /// What the last step sent to an object: by the sender's rank, and then in its order.
    ///
    /// # Panics
    ///
    /// If the object is of another list.
    #[inline]
    #[track_caller]
    pub fn get<V>(&self, object: &Object<'_, K, V>) -> Ref<'_, [M]> {
        let slot = object.slot_in(self.0.delivery.list);
        Ref::map(self.0.sorted.borrow(), |sorted| match sorted.starts.get(slot..slot + 2) {
            Some(&[start, end]) => &sorted.messages[start..end],
            _ => &[],
        })
    }
}

impl<K: Key + ?Sized, M: Data> Part for Pushed<K, M> {
    fn depart(&self, post: &mut Post) -> Result<()> {
        let mut sorted = self.sorted.try_borrow_mut().map_err(still_borrowed)?;
        *sorted = Sorted { messages: Vec::new(), starts: Vec::new() };
        self.delivery.hand_over(post);
        Ok(())
    }

    fn arrive(&self, mail: &mut Mail, onward: &mut Post) -> Result<()> {
        let mut unsorted = self.unsorted.borrow_mut();
        unsorted.reserve_exact(self.delivery.count(mail));
        self.delivery.deliver((mail, onward), &mut Vec::new(), |slot, message| {
            unsorted.push((slot, message))
        })
    }

    /// A counting sort, which keeps each object's messages in their order.
    fn settle(&self) {
        let unsorted = self.unsorted.take();
        let Some(last) = unsorted.iter().map(|entry| entry.0).max() else { return };
        let mut starts = vec![0; last + 2];
        unsorted.iter().for_each(|entry| starts[entry.0] += 1);
        (1..starts.len()).for_each(|slot| starts[slot] += starts[slot - 1]);
        let mut places: Vec<_> = unsorted.iter().map(|_| None).collect();
        for (slot, message) in unsorted.into_iter().rev() {
            starts[slot] -= 1;
            places[starts[slot]] = Some(message);
        }
        let messages = places.into_iter().map(|it| it.expect("each place is filled")).collect();
        *self.sorted.borrow_mut() = Sorted { messages, starts };
    }
}
