//! Decides whether an entry that the rendezvous no longer shows has been withdrawn, or only deleted.

use std::time::Instant;

use foldhash::{HashMap, HashSet};

use crate::control::RESTORING;
use crate::rendezvous::{NameOrItem, Rendezvous, Subject};

/// What is known of the missing entries. The caller works in rounds, and must ask about each missing entry in each
/// round, until that entry is found to be withdrawn.
#[derive(Debug, Default)]
pub(super) struct MissingEntries {
    /// The entries whose owners have said, just before this round, that they are withdrawn.
    withdrawn: HashSet<NameOrItem>,
    /// The entries of which nothing is left, each with since when: as found in this round, and in the last.
    traceless: HashMap<NameOrItem, Instant>,
    traceless_before: HashMap<NameOrItem, Instant>,
}

impl MissingEntries {
    pub(super) fn begin_round(&mut self) {
        self.withdrawn.clear();
        self.traceless_before = std::mem::take(&mut self.traceless);
    }

    pub(super) fn note_withdrawn(&mut self, entry: NameOrItem) {
        self.withdrawn.insert(entry);
    }

    pub(super) fn is_withdrawn(&mut self, entry: NameOrItem, rendezvous: &Rendezvous) -> bool {
        let (NameOrItem::Name(_, owner) | NameOrItem::Item(_, owner)) = entry;
        if self.withdrawn.contains(&entry) || !rendezvous.is_alive(owner.process).unwrap_or(true) {
            return true;
        }
        // The owner's note of a withdrawal is lost if the rendezvous was not being watched just then. A deletion that
        // is under way can look the same as that, but not for long.
        let is_traceless = !rendezvous.has_marker(entry)
            && rendezvous.is_registered(owner.process).unwrap_or(false)
            && !rendezvous.is_awaited(Subject::Process(owner.process));
        if !is_traceless {
            return false;
        }
        let since = self.traceless_before.get(&entry).copied().unwrap_or_else(Instant::now);
        self.traceless.insert(entry, since);
        since.elapsed() >= RESTORING
    }
}
