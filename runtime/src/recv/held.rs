//! Messages that have left their ring, but that their receiver has yet to finish.

use std::collections::BTreeMap;
use std::sync::Weak;

use crate::service::Endpoint;

/// Stands for a message that is [held](crate::Message::hold), until it is shown to
/// [`Inbox::finish`](crate::Inbox::finish).
///
/// If it never is, the message stays unfinished for good, and so do its sender's later ones at that priority.
#[derive(Clone, Debug)]
#[must_use = "the message stays unfinished until this is given to `Inbox::finish`"]
pub struct Receipt {
    /// The endpoint of the inbox that holds the message. `None` if no sender is told what is finished.
    pub(super) inbox: Option<Weak<Endpoint>>,
    pub(super) flow: u64,
    pub(super) sequence: u64,
}

/// The sequence numbers of one flow's held messages, as the first and the last of each run. So a receiver that holds
/// every message, and finishes none, takes no more memory as they come.
#[derive(Debug, Default)]
pub(super) struct Held(BTreeMap<u64, u64>);

impl Held {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.0.keys().next().copied()
    }

    /// Adds the message that was received last, so no later one is held.
    pub(super) fn insert(&mut self, sequence: u64) {
        match self.0.values_mut().next_back() {
            Some(last) if *last + 1 >= sequence => *last = sequence,
            _ => _ = self.0.insert(sequence, sequence),
        }
    }

    /// Returns false if the message was not held.
    pub(super) fn remove(&mut self, sequence: u64) -> bool {
        let run = self.0.range(..=sequence).next_back();
        let Some((&first, &last)) = run.filter(|&(_, &last)| sequence <= last) else {
            return false;
        };
        if first == sequence {
            self.0.remove(&first);
        } else {
            self.0.insert(first, sequence - 1);
        }
        if sequence < last {
            self.0.insert(sequence + 1, last);
        }
        true
    }
}
