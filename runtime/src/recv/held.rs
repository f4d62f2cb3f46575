//! Messages that have left their ring, but that their receiver has yet to finish.

use std::collections::BTreeSet;

/// Stands for a message that is [held](crate::Message::hold), until it is given to
/// [`Inbox::finish`](crate::Inbox::finish).
///
/// If it is dropped instead, the message stays unfinished for good, and so do its sender's later ones at that priority.
#[derive(Debug)]
#[must_use = "the message stays unfinished until this is given to `Inbox::finish`"]
pub struct Receipt {
    /// The number of the worker that has received the message.
    pub(super) worker: u64,
    pub(super) flow: u64,
    pub(super) sequence: u64,
}

/// The held messages of one flow.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Held {
    /// The sequence number just before the oldest held message, or the greatest number if none is held.
    most_finished: u64,
    sequences: BTreeSet<u64>,
}

impl Default for Held {
    fn default() -> Self {
        Self { most_finished: u64::MAX, sequences: BTreeSet::new() }
    }
}

impl Held {
    pub(super) fn insert(&mut self, sequence: u64) {
        self.sequences.insert(sequence);
        self.most_finished = self.most_finished.min(sequence - 1);
    }

    /// Returns false if that message was not held.
    pub(super) fn remove(&mut self, sequence: u64) -> bool {
        let was_held = self.sequences.remove(&sequence);
        self.most_finished = self.sequences.first().map_or(u64::MAX, |oldest| oldest - 1);
        was_held
    }

    /// How many of the first `released` messages are finished. A sender learns one count, so that stops before the
    /// oldest held message.
    #[inline(always)]
    pub(super) fn finished_of(&self, released: u64) -> u64 {
        released.min(self.most_finished)
    }
}
