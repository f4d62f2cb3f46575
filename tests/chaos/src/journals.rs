//! Holds the facts about one journal against its promises.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::checker::check_turn;
use crate::fact::{JournalFact, Life, Order};

/// Far fewer messages than fit in the journal's limit on size.
const LEAST_KEPT: u64 = 500;

#[derive(Default)]
pub struct JournalChecker {
    /// The message at each position, as its first reader had it. A survivor reads along, so there are no holes.
    orders: Vec<Order>,
    slots: BTreeMap<usize, Slot>,
}

/// The writer and the reader of one slot, through all their lives.
#[derive(Debug, Default)]
struct Slot {
    /// The last number that is known to be confirmed.
    confirmed: u64,
    /// `confirmed`, when the calm began.
    due: u64,
    /// The last number that any reader has had.
    stored: u64,
    /// Which life has appended from each number on.
    authors: BTreeMap<u64, Life>,
    /// The reader's next position.
    position: u64,
    furthest_position: u64,
    saved_position: u64,
}

impl JournalChecker {
    pub fn judge(&mut self, slot: usize, by: Life, fact: JournalFact) -> Result<()> {
        let own = self.slots.entry(slot).or_default();
        match fact {
            JournalFact::Resumed { number } => {
                let known = own.confirmed.max(own.stored);
                ensure!(number >= known, "loss: the writer had come to {known}");
                own.confirmed = number;
                own.authors.insert(number + 1, by);
            }
            JournalFact::Confirmed { number } => own.confirmed = number,
            JournalFact::Opened { position } => {
                ensure!(
                    position >= own.saved_position,
                    "a cursor has lost its save of {}",
                    own.saved_position
                );
                ensure!(
                    position <= own.furthest_position,
                    "a cursor is past {}",
                    own.furthest_position
                );
                own.position = position;
            }
            JournalFact::Saved { position } => own.saved_position = position,
            JournalFact::Removed { first, next } => {
                ensure!(
                    next + LEAST_KEPT <= self.orders.len() as u64,
                    "loss: recent messages were removed"
                );
                own.advance(first, next)?;
            }
            JournalFact::Read { position, order } => {
                own.advance(position, position + 1)?;
                self.read(position, order)?;
            }
        }
        Ok(())
    }

    fn read(&mut self, position: u64, order: Order) -> Result<()> {
        if let Some(known) = self.orders.get(position as usize) {
            ensure!(*known == order, "the position had another message: {known:?}");
            return Ok(());
        }
        self.orders.push(order);
        let writer = self.slots.entry(order.slot).or_default();
        check_turn(writer.stored, order.number, false)?;
        writer.stored = order.number;
        let author = writer.authors.range(..=order.number).next_back().map(|(_, life)| *life);
        ensure!(author == Some(order.by), "that number was given to the life {author:?}");
        Ok(())
    }

    pub fn begin_calm(&mut self) {
        for slot in self.slots.values_mut() {
            slot.due = slot.confirmed;
        }
    }

    /// Something that was confirmed before the calm, and that no reader has had.
    pub fn outstanding(&self) -> Option<String> {
        let (slot, Slot { due, .. }) =
            self.slots.iter().find(|(_, slot)| slot.stored < slot.due)?;
        Some(format!("the append {due} of the slot {slot} is confirmed, and has not been read"))
    }
}

impl Slot {
    fn advance(&mut self, from: u64, to: u64) -> Result<()> {
        ensure!(from == self.position, "the reader was at {}", self.position);
        self.position = to;
        self.furthest_position = self.furthest_position.max(to);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use nearwire_tests::assert_says;

    use super::JournalFact::*;
    use super::*;

    fn read(position: u64, by: Life, number: u64) -> JournalFact {
        Read { position, order: Order { slot: 0, by, number } }
    }

    /// The life 1 has had three appends confirmed, has read two, and has saved its cursor after the first.
    fn checker() -> JournalChecker {
        let mut checker = JournalChecker::default();
        for fact in [
            Resumed { number: 0 },
            Confirmed { number: 3 },
            read(0, 1, 1),
            Saved { position: 1 },
            read(1, 1, 2),
        ] {
            checker.judge(0, 1, fact).unwrap();
        }
        checker
    }

    #[test]
    fn each_broken_promise_of_a_journal_is_found() {
        for (facts, cause) in [
            (&[Resumed { number: 2 }][..], "loss"),
            (&[read(2, 1, 2)], "duplicate"),
            (&[read(2, 1, 4)], "unreported loss"),
            (&[read(3, 1, 3)], "the reader was at 2"),
            (&[Opened { position: 0 }], "lost its save"),
            (&[Opened { position: 3 }], "past 2"),
            (&[Opened { position: 1 }, read(1, 1, 3)], "another message"),
            (&[Removed { first: 2, next: 3 }], "were removed"),
            (&[Resumed { number: 3 }, read(2, 1, 3), read(3, 1, 4)], "given to the life Some(2)"),
        ] {
            let mut checker = checker();
            let outcome = facts.iter().try_for_each(|fact| checker.judge(0, 2, *fact));
            assert_says(outcome.unwrap_err(), &[cause]);
        }
    }

    #[test]
    fn a_calm_lasts_until_all_that_was_confirmed_is_read() {
        let mut checker = checker();
        checker.begin_calm();
        assert!(checker.outstanding().is_some());
        checker.judge(0, 1, read(2, 1, 3)).unwrap();
        assert_eq!(checker.outstanding(), None);
    }
}
