//! An outbox's table of links.
//!
//! The link in use is taken out, so that sending on it needs no lock. The others stay here, where
//! the service thread can free their rings when a receiver ends, however long the worker is idle.

use std::collections::VecDeque;

use foldhash::HashMap;
use slab::Slab;

use super::link::Link;
use super::ring::Ring;
use crate::Reference;
use crate::process::End;
use crate::reference::Incarnation;

/// How many ended links are kept, to tell a later send how far their receivers came.
const ENDED_LINKS_KEPT: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Links {
    /// Empty for the link that is taken out.
    slots: Slab<Option<Box<Link>>>,
    by_receiver: HashMap<Incarnation, usize>,
    by_name: HashMap<Box<str>, usize>,
    /// Oldest first.
    ended: VecDeque<usize>,
}

/// Rings to drop once the table is unlocked: that may send records, whose answers lock it again.
pub(super) type Leftovers = Vec<Ring>;

impl Links {
    #[inline]
    pub(super) fn take_by_name(&mut self, name: &str) -> Option<Box<Link>> {
        self.slots[*self.by_name.get(name)?].take()
    }

    /// The link to `receiver`, which is made if there is none.
    #[inline]
    pub(super) fn take(&mut self, receiver: &Reference) -> Box<Link> {
        let slots = &mut self.slots;
        let slot =
            *self.by_receiver.entry(receiver.identity()).or_insert_with(|| slots.insert(None));
        slots[slot].take().unwrap_or_else(|| Box::new(Link::new(receiver.clone(), slot)))
    }

    #[inline]
    pub(super) fn put_back(&mut self, mut link: Box<Link>) -> Leftovers {
        if link.is_unused() {
            self.forget(&mut link);
            return Vec::new();
        }
        let (slot, has_news) = (link.slot, link.fresh_end().is_some());
        self.slots[slot] = Some(link);
        if has_news { self.settle_slot(slot) } else { Vec::new() }
    }

    /// Has the receiver's name lead to a link that is taken out.
    pub(super) fn name(&mut self, link: &mut Link, name: &str) {
        link.name = Some(name.into());
        self.by_name.insert(name.into(), link.slot);
    }

    pub(super) fn unname(&mut self, link: &mut Link) {
        if let Some(name) = link.name.take() {
            self.by_name.remove(&name);
        }
    }

    /// Ends the link in a slot, if it is here and its receiver is gone.
    #[cold]
    pub(super) fn settle_slot(&mut self, slot: usize) -> Leftovers {
        let Some(mut link) = self.slots.get_mut(slot).and_then(Option::take) else {
            return Vec::new();
        };
        let leftovers = self.settle(&mut link);
        self.slots[slot] = Some(link);
        leftovers
    }

    /// Ends a link that is taken out, if its receiver is gone.
    pub(super) fn settle(&mut self, link: &mut Link) -> Leftovers {
        let Some(end) = link.fresh_end().cloned() else {
            return Vec::new();
        };
        self.end(link, end)
    }

    pub(super) fn end(&mut self, link: &mut Link, end: End) -> Leftovers {
        self.forget_oldest();
        self.ended.push_back(link.slot);
        link.end(end).into_iter().flatten().collect()
    }

    /// Has an ended link lead to where its receiver has moved.
    pub(super) fn restart(&mut self, link: &mut Link, receiver: Reference) {
        self.ended.retain(|&slot| slot != link.slot);
        let name = link.name.take();
        let Link { dropped, unwritten, .. } = *link;
        *link = Link::new(receiver, link.slot);
        (link.name, link.dropped, link.unwritten) = (name, dropped, unwritten);
    }

    fn forget_oldest(&mut self) {
        while self.ended.len() >= ENDED_LINKS_KEPT
            && let Some(slot) = self.ended.pop_front()
        {
            match self.slots[slot].take() {
                Some(mut link) => self.forget(&mut link),
                None => self.ended.push_back(slot),
            }
        }
    }

    fn forget(&mut self, link: &mut Link) {
        self.unname(link);
        self.by_receiver.remove(&link.receiver.identity());
        self.slots.remove(link.slot);
    }
}
