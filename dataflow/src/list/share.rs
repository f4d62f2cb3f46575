//! One rank's share of a list, and how objects come and go.
//!
//! A message goes to the rank that owns its key. If the object has migrated, the owner knows where to,
//! and sends the message on. It learns that from the rank that sent the object off, in the same round as
//! the object travels, so it is never out of date when messages are delivered.

use std::cell::RefCell;

use super::store::Store;
use crate::exchange::{Mail, Outgoing, Post};
use crate::job::{Part, still_borrowed};
use crate::key::owner;
use crate::table::Table;
use crate::{Combiner, Data, Error, Job, Key, Result};

/// What becomes of a message whose key has no object.
pub(crate) enum Missing<K: ?Sized, V> {
    Fail,
    Drop,
    Create(Box<dyn FnMut(&K) -> V>),
}

/// Where a message goes.
pub(crate) enum Place {
    Slot(usize),
    Rank(usize),
    Nowhere,
}

pub(crate) struct Share<K: Key + ?Sized, V> {
    pub(crate) rank: usize,
    pub(crate) store: Store<K, V>,
    pub(crate) missing: Missing<K, V>,
    pub(crate) merge: Option<Box<dyn Combiner<V>>>,
    pub(crate) dropped: u64,
    pub(crate) is_globalising: bool,
    /// The ranks of the objects that this one owns and that have migrated.
    away: Table<K, usize, 2>,
    /// To owners: the key, and the rank that no longer has its object.
    left: Outgoing,
}

/// The objects that are on their way into a list. They are apart from the [`Share`], which is borrowed
/// while its own objects are sent.
pub(crate) struct Arrivals {
    objects: Outgoing,
    /// To owners: the key, and the rank that its object goes to.
    placed: Outgoing,
}

pub(crate) struct Shared<K: Key + ?Sized, V> {
    pub(crate) share: RefCell<Share<K, V>>,
    pub(crate) arrivals: RefCell<Arrivals>,
    /// Tells this list from the others of its job.
    pub(crate) id: u32,
}

impl Arrivals {
    pub(crate) fn send<K: Key + ?Sized>(&mut self, key: &K, value: &impl Data, rank: usize) {
        let size = self.objects.size();
        if rank >= size {
            let problem = format!("an object cannot migrate to rank {rank} of a job of {size}");
            self.objects.fate.fail(Error::invalid(problem));
            return;
        }
        self.objects.write_pair(rank, key, value);
        let owner = owner(key, size);
        if owner != rank {
            self.placed.write_pair(owner, key, &rank);
        }
    }
}

fn duplicate<K: Key + ?Sized>(key: &K) -> Error {
    Error::DuplicateKey { key: key.describe() }
}

impl<K: Key + ?Sized, V> Share<K, V> {
    pub(crate) fn owner(&self, key: &K) -> usize {
        owner(key, self.left.size())
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.left.fate.check()
    }

    pub(crate) fn remove(&mut self, slot: usize) -> (K::Stored, V) {
        let object = self.store.remove(slot);
        let key = K::view(&object.0);
        let owner = self.owner(key);
        if owner != self.rank {
            self.left.write_pair(owner, key, &self.rank);
        }
        object
    }
}

impl<K: Key + ?Sized, V: Data> Share<K, V> {
    pub(crate) fn add(&mut self, key: &K, value: V) -> Result<()> {
        match (self.store.find(key), &self.merge) {
            (Some(slot), Some(merge)) => merge.combine(self.store.value_mut(slot), value),
            (None, _) if self.away.get(key).is_none() => _ = self.store.insert(key.store(), value),
            _ => return Err(duplicate(key)),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn place(&mut self, key: &K) -> Result<Place> {
        if let Some(slot) = self.store.find(key) {
            return Ok(Place::Slot(slot));
        }
        if let Some(&rank) = self.away.get(key) {
            return Ok(Place::Rank(rank));
        }
        match &mut self.missing {
            Missing::Create(create) => Ok(Place::Slot(self.store.insert(key.store(), create(key)))),
            Missing::Fail => Err(Error::MissingKey { key: key.describe() }),
            Missing::Drop => {
                self.dropped += 1;
                Ok(Place::Nowhere)
            }
        }
    }
}

impl<K: Key + ?Sized, V> Shared<K, V> {
    pub(crate) fn new(job: &mut Job) -> Self {
        let share = Share {
            rank: job.rank(),
            store: Store::default(),
            missing: Missing::Fail,
            merge: None,
            dropped: 0,
            is_globalising: false,
            away: Table::default(),
            left: job.new_lane(),
        };
        let arrivals = Arrivals { objects: job.new_lane(), placed: job.new_lane() };
        Self { id: share.left.lane, share: share.into(), arrivals: arrivals.into() }
    }
}

impl<K: Key + ?Sized, V: Data> Part for Shared<K, V> {
    fn depart(&self, post: &mut Post) -> Result<()> {
        let share = &mut *self.share.try_borrow_mut().map_err(still_borrowed)?;
        let mut arrivals = self.arrivals.borrow_mut();
        if std::mem::take(&mut share.is_globalising) {
            for slot in 0..share.store.slot_count() {
                let owner = share.store.is_full(slot).then(|| share.owner(share.store.key(slot)));
                if let Some(owner) = owner.filter(|&owner| owner != share.rank) {
                    let (key, value) = share.remove(slot);
                    arrivals.send(K::view(&key), &value, owner);
                }
            }
        }
        share.store.compact();
        share.left.hand_over(post);
        arrivals.objects.hand_over(post);
        arrivals.placed.hand_over(post);
        Ok(())
    }

    fn arrive(&self, mail: &mut Mail, _: &mut Post) -> Result<()> {
        let (share, arrivals) = (&mut *self.share.borrow_mut(), self.arrivals.borrow());
        mail.pairs(share.left.lane, |key: &K, rank: usize| {
            if share.away.get(key) == Some(&rank) {
                share.away.remove(key);
            }
            Ok(())
        })?;
        mail.pairs(arrivals.objects.lane, |key, value| share.add(key, value))?;
        mail.pairs(arrivals.placed.lane, |key: &K, rank: usize| {
            // Two that meet on one rank are that rank's to merge or refuse.
            let is_elsewhere = share.away.get(key).is_some_and(|&other| other != rank);
            if is_elsewhere || share.store.find(key).is_some() {
                return Err(duplicate(key));
            }
            if rank >= share.left.size() {
                return Err(Error::encoding::<usize>(format!("there is no rank {rank}")));
            }
            share.away.upsert(key, rank, |_, _| {});
            Ok(())
        })
    }
}
