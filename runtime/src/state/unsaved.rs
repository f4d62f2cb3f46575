//! What has changed in a broker's replica since that was last given to the store.
//!
//! However long the store takes, this holds no more than the replica and the store do.

use foldhash::{HashMap, HashSet};

use super::write::Uuid;

#[derive(Default)]
pub(super) struct Unsaved {
    /// The table's slots that have been written, each with whether its topic is new to the store.
    pub(super) slots: HashMap<usize, bool>,
    /// The topics that the store has, and that the table has forgotten. One may since have come back in a slot.
    pub(super) forgotten_topics: Vec<Box<[u8]>>,
    /// The writers of whom more has been seen.
    pub(super) writers: HashSet<Uuid>,
}

impl Unsaved {
    pub(super) fn has_topics(&self) -> bool {
        !self.slots.is_empty() || !self.forgotten_topics.is_empty()
    }

    #[inline(never)]
    pub(super) fn note_write(&mut self, slot: usize, is_new: bool) {
        self.slots.entry(slot).or_insert(is_new);
    }

    pub(super) fn note_removal(&mut self, slot: usize, topic: &[u8]) {
        let is_new = self.slots.remove(&slot).unwrap_or(false);
        if !is_new {
            self.forgotten_topics.push(topic.into());
        }
    }

    #[inline(never)]
    pub(super) fn note_writer(&mut self, writer: Uuid) {
        self.writers.insert(writer);
    }
}
