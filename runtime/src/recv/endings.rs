//! News of ends, which waits until all that its worker had sent has been received.

use std::collections::VecDeque;

use slab::Slab;

use super::mark::Mark;
use super::ring::Ring;
use super::slots::Slots;
use crate::{Ending, Error, Reason};

#[derive(Debug, Default)]
pub(super) struct Endings {
    /// Each with the number of rings that it waits for.
    waiting: Slab<(Box<Ending>, usize)>,
    rings: Vec<Awaited>,
    /// Those that had nothing to wait for.
    due: Vec<Error>,
    /// Whether one may tell of an outage, after which its worker can send again.
    pub(super) has_outage: bool,
}

/// A ring that endings wait for. Only its first mark is looked at, however many guests of its writer have ended.
#[derive(Debug)]
struct Awaited {
    slot: usize,
    key: u64,
    /// Each with its ending's place in `waiting`.
    marks: VecDeque<(Mark, usize)>,
}

impl Endings {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.rings.is_empty() && self.due.is_empty()
    }

    /// Gives the slots of the rings that must be read first.
    pub(super) fn add(
        &mut self,
        ending: Box<Ending>,
        inbox: u64,
        slots: &mut Slots<Ring>,
    ) -> Vec<usize> {
        let (location, owner) = (ending.worker.incarnation(), ending.worker.inbox_number());
        self.has_outage |= ending.reason == Reason::Unreachable;
        let (place, mut awaited) = (self.waiting.vacant_key(), Vec::new());
        for slot in 0..slots.end() {
            let Some(ring) = slots.get_mut(slot) else {
                continue;
            };
            let inlet = &ring.inlet;
            let sender = inlet.sender.incarnation();
            let is_its = sender.process == location.process && sender.worker == owner;
            // A ring to another guest may be suspended, and is not ours to wait for.
            if is_its
                && [inbox, ending.to].contains(&inlet.to)
                && let Some(mark) = Mark::at_end_of(ring)
            {
                let (key, mark) = (mark.key, (mark, place));
                match self.rings.iter_mut().find(|ring| ring.key == key) {
                    Some(ring) => ring.marks.push_back(mark),
                    None => self.rings.push(Awaited { slot, key, marks: [mark].into() }),
                }
                awaited.push(slot);
            }
        }
        match awaited.len() {
            0 => self.due.push(Error::Ending(ending)),
            rings => drop(self.waiting.insert((ending, rings))),
        }
        awaited
    }

    /// Turns those that need wait no longer into notices. Returns true if there was one.
    #[cold]
    pub(super) fn release(
        &mut self,
        slots: &mut Slots<Ring>,
        notices: &mut VecDeque<Error>,
    ) -> bool {
        let before = notices.len();
        self.rings.retain_mut(|Awaited { slot, key, marks }| {
            let ring =
                slots.get_mut(*slot).map(|ring| &*ring).filter(|ring| ring.inlet.key == *key);
            while let Some((_, place)) = marks.pop_front_if(|(mark, _)| mark.is_passed(ring)) {
                self.waiting[place].1 -= 1;
                if self.waiting[place].1 == 0 {
                    notices.push_back(Error::Ending(self.waiting.remove(place).0));
                }
            }
            !marks.is_empty()
        });
        notices.extend(self.due.drain(..));
        self.has_outage &= !self.is_empty();
        notices.len() > before
    }
}
