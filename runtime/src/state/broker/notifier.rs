//! What a broker says once it has taken a write: updates to subscribers, and an answer to the writer.

use std::collections::BTreeMap;

use super::locks::Locks;
use super::subscribers::Subscribers;
use super::{ClientId, Outgoing};
use crate::state::frame::{Command, Confirmation, Purpose};
use crate::state::replica::{Offer, Taken};
use crate::state::table::{Put, Table};
use crate::state::write::{Kind, Uuid, Version};

pub(super) struct Notifier {
    pub(super) subscribers: Subscribers,
    /// The clients that wait for a confirmation, by writer and sequence number.
    pub(super) unconfirmed: BTreeMap<(Uuid, u64), ClientId>,
    /// The confirmations that have been gathered, each with its receiver.
    confirmations: Vec<(ClientId, Confirmation)>,
    /// They are here because they too must hear of each write.
    pub(super) locks: Locks,
    pub(super) outgoing: Outgoing,
}

impl Notifier {
    pub(super) fn new(backlog_bytes: usize) -> Self {
        Self {
            subscribers: Subscribers::new(backlog_bytes),
            unconfirmed: BTreeMap::new(),
            confirmations: Vec::new(),
            locks: Locks::default(),
            outgoing: Vec::new(),
        }
    }

    pub(super) fn send(&mut self, client: ClientId, command: Command) {
        self.outgoing.push((client, command.into()));
    }

    /// Adds the confirmations that have been gathered to the outgoing frames.
    #[inline]
    pub(super) fn flush_confirmations(&mut self) {
        if self.confirmations.is_empty() {
            return;
        }
        // Peers must have a write in their rings before its writer relies on it.
        self.subscribers.flush(&mut self.outgoing);
        for (client, confirmation) in self.confirmations.drain(..) {
            self.outgoing.push((client, Command::Confirmed(confirmation).into()));
        }
    }

    /// Drops all that is owed to a client that has ended.
    pub(super) fn forget(&mut self, client: ClientId) {
        self.subscribers.remove(client);
        self.unconfirmed.retain(|_, other| *other != client);
        self.confirmations.retain(|(other, _)| *other != client);
        self.outgoing.retain(|(other, _)| *other != client);
    }

    /// Tells all concerned of a write that has been put to `table`.
    #[inline]
    pub(super) fn notify(&mut self, table: &Table, taken: Taken<'_>) {
        self.publish_gap(table, &taken);
        if let Put::Applied { slot, old_revision: old_revision @ 1.., .. } = taken.put
            && let Some(old) = &table.replaced
        {
            self.subscribers.preserve_for_snapshots(slot, old.view(), old_revision);
        }
        if !self.locks.is_empty() && matches!(taken.put, Put::Applied { .. }) {
            self.locks.note_write(taken.offer.write);
        }
        self.publish_write(&taken);
        self.answer_writer(table, &taken);
    }

    /// Tells subscribers if this broker leaves out some of the writer's writes.
    #[inline(always)]
    fn publish_gap(&mut self, table: &Table, taken: &Taken<'_>) {
        let Offer { write, source, .. } = taken.offer;
        let Version { writer, sequence, .. } = write.version();
        // A peer's snapshot may have brought a later write of the same writer. Then this write is left
        // out too, and subscribers can still get it through that peer.
        let is_overtaken = write.kind() != Kind::Event
            && taken.is_in_turn
            && lost_to(table, taken).is_some_and(|winner| winner.writer == writer);
        if is_overtaken {
            self.subscribers.publish_gap(writer, sequence, source, &mut self.outgoing);
        } else if taken.is_after_gap {
            self.subscribers.publish_gap(writer, sequence - 1, source, &mut self.outgoing);
        }
    }

    /// Publishes a write that has changed the table, and an event in its turn even if it has not.
    #[inline(always)]
    fn publish_write(&mut self, taken: &Taken<'_>) {
        let Offer { write, source, .. } = taken.offer;
        let is_applied = matches!(taken.put, Put::Applied { .. });
        if taken.is_in_turn && (is_applied || write.kind() == Kind::Event) {
            self.subscribers.publish(Purpose::InTurn, write, source, &mut self.outgoing);
        } else if is_applied {
            let stored = write.to_stored();
            self.subscribers.publish(Purpose::Late, stored.view(), source, &mut self.outgoing);
        }
    }

    /// Refuses a write that did not fit, or confirms one whose writer waits.
    #[inline(always)]
    fn answer_writer(&mut self, table: &Table, taken: &Taken<'_>) {
        let Version { writer, sequence, .. } = taken.offer.write.version();
        let waiting = if self.unconfirmed.is_empty() {
            None
        } else {
            self.unconfirmed.remove(&(writer, sequence))
        };
        if let Put::Full { limit, unit } = taken.put {
            let problem = Put::problem(limit, unit);
            self.send(
                waiting.unwrap_or(taken.offer.source),
                Command::Refused { sequence, problem },
            );
        } else if let Some(client) = waiting {
            let winner = lost_to(table, taken).filter(|winner| winner.writer != writer);
            let lost_to = winner.map(|winner| winner.clock);
            self.confirm(client, Confirmation { first: sequence, last: sequence, lost_to });
        }
    }

    fn confirm(&mut self, client: ClientId, next: Confirmation) {
        match self.confirmations.last_mut() {
            Some((other, last)) if *other == client && last.is_followed_by(&next) => {
                last.last = next.last;
            }
            _ => self.confirmations.push((client, next)),
        }
    }
}

/// If a write was stale: the version that the table keeps.
#[inline(always)]
fn lost_to(table: &Table, taken: &Taken<'_>) -> Option<Version> {
    match taken.put {
        Put::Stale { slot } => Some(table.entries[slot].write.view().version()),
        _ => None,
    }
}
