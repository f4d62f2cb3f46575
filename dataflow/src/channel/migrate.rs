use std::rc::Rc;

use crate::list::Shared;
use crate::{Data, Job, Key, List, Object};

/// Moves objects into a list, on a chosen rank. Messages to their keys follow them, from the same step on.
pub struct Migrate<K: Key + ?Sized, V>(Rc<Shared<K, V>>);

super::handle!(Migrate<K, V>);

impl Job {
    /// Makes a migrate channel to a list. From then on each step takes two rounds of exchange.
    pub fn migrate<K: Key + ?Sized, V: Data>(&mut self, list: &List<K, V>) -> Migrate<K, V> {
        self.expect_migrations();
        Migrate(list.0.clone())
    }
}

impl<K: Key + ?Sized, V: Data> Migrate<K, V> {
    /// Takes an object out of its list, which may be this channel's, at once. It arrives when the step
    /// ends. A rank that does not exist fails the job.
    pub fn send(&self, object: Object<'_, K, V>, rank: usize) {
        let (key, value) = object.take();
        self.send_new(K::view(&key), &value, rank);
    }

    /// As [`send`](Self::send), for an object that is in no list: one read from an input, say.
    pub fn send_new(&self, key: &K, value: &V, rank: usize) {
        self.0.arrivals.borrow_mut().send(key, value, rank);
    }
}
