use std::cell::{Ref, RefCell};
use std::rc::Rc;

use crate::exchange::{Mail, Outgoing, Post};
use crate::job::{Part, still_borrowed};
use crate::table::Table;
use crate::{Data, Job, Key, Result};

/// Pairs that every rank can read. A pair stays until its key is sent again; of several in one step, the
/// last from the highest rank stays.
pub struct Broadcast<K: Key + ?Sized, V>(Rc<Pairs<K, V>>);

super::handle!(Broadcast<K, V>);

struct Pairs<K: Key + ?Sized, V> {
    outgoing: RefCell<Outgoing>,
    table: RefCell<Table<K, V, 4>>,
}

impl Job {
    /// Makes a broadcast channel.
    pub fn broadcast<K: Key + ?Sized, V: Data>(&mut self) -> Broadcast<K, V> {
        let outgoing = self.new_lane().into();
        Broadcast(self.add(Pairs { outgoing, table: RefCell::default() }))
    }
}

impl<K: Key + ?Sized, V: Data> Broadcast<K, V> {
    /// Sends a pair to every rank, this one included, when the step ends.
    pub fn send(&self, key: &K, value: &V) {
        self.0.outgoing.borrow_mut().write_pair(0, key, value);
    }

    /// The value of a key.
    #[inline]
    pub fn get(&self, key: &K) -> Option<Ref<'_, V>> {
        Ref::filter_map(self.0.table.borrow(), |table| table.get(key)).ok()
    }

    /// Calls `function` for each pair.
    pub fn for_each(&self, mut function: impl FnMut(&K, &V)) {
        self.0.table.borrow().iter().for_each(|(key, value)| function(key, value));
    }

    /// How many pairs there are.
    pub fn len(&self) -> usize {
        self.0.table.borrow().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Forgets, on this rank, the pairs that have come.
    ///
    /// # Panics
    ///
    /// If one is borrowed.
    pub fn clear(&self) {
        self.0.table.take();
    }
}

impl<K: Key + ?Sized, V: Data> Part for Pairs<K, V> {
    fn depart(&self, post: &mut Post) -> Result<()> {
        self.outgoing.borrow_mut().hand_to_all(post);
        Ok(())
    }

    fn arrive(&self, mail: &mut Mail, _: &mut Post) -> Result<()> {
        let mut table = self.table.try_borrow_mut().map_err(still_borrowed)?;
        mail.pairs(self.outgoing.borrow().lane, |key, value| {
            table.upsert(key, value, |old, new| *old = new);
            Ok(())
        })
    }
}
