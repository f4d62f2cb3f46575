//! The latest message of each action, in a publisher's private memory: for late subscribers, or for a member that
//! cannot be sent it yet.

use std::sync::Arc;

use super::history::{self, Kept};
use super::member::{Member, Source};
use crate::limits::MAX_LATEST_ACTIONS;
use crate::message::action_numbers::ActionNumbers;
use crate::service::Trouble;
use crate::{Blob, Envelope, Error, Outbox, Result};

#[derive(Default)]
pub(super) struct LatestMessages {
    numbers: ActionNumbers,
    /// By the action's number.
    messages: Vec<Arc<Kept>>,
}

/// The messages for a member that takes the latest of each action, while its ring or their blobs cannot be handed over.
#[derive(Default)]
pub(super) struct Waiting {
    pub(super) messages: LatestMessages,
    /// The size of their payloads and blobs.
    bytes: usize,
}

/// What may wait for one member, as a fraction of the blob budget. As much again may be in the queues of what it is owed.
const WAITING_SHARE: usize = 16;

fn size_bytes(payload: &[u8], blobs: &[Blob]) -> usize {
    blobs.iter().map(Blob::len).fold(payload.len(), usize::saturating_add)
}

impl Member {
    /// Keeps a message until the member's table can take it, in the place of the last of its action.
    #[cold]
    pub(super) fn keep_waiting(
        &mut self,
        outbox: &mut Outbox,
        source: &Source,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) {
        self.is_behind = true;
        let most_bytes = outbox.domain().blobs.budget_for_pins_bytes() / WAITING_SHARE;
        let Waiting { messages, bytes } = &mut **self.owed.waiting.get_or_insert_default();
        let former = messages.get(envelope).map(|Kept { packet, priority, .. }| {
            (*priority, size_bytes(&packet.payload, &packet.blobs))
        });
        let other_bytes = *bytes - former.map_or(0, |(_, bytes)| bytes);
        let new_bytes = other_bytes.saturating_add(size_bytes(payload, envelope.blobs));
        if messages.check_room(envelope).is_err() || other_bytes > 0 && new_bytes > most_bytes {
            let cause = "too many latest messages were waiting for a subscriber that was stopped";
            let process = &outbox.domain().membership.process;
            let comment = format_args!("{cause}: {}", self.reference.display_name());
            process.report(source.reference(outbox), Trouble::Dropped, comment);
            return self.signal_misses(outbox, source, 1, Some(cause.into()));
        }
        messages.set(envelope, payload);
        *bytes = new_bytes;
        if let Some((priority, _)) = former {
            self.sender(outbox).add_unwritten(priority, 1);
        }
    }
}

impl LatestMessages {
    /// How many actions it has.
    pub(super) fn len(&self) -> usize {
        self.messages.len()
    }

    /// Refuses a message whose action would be one too many.
    #[inline]
    pub(super) fn check_room(&mut self, envelope: &Envelope<'_>) -> Result<()> {
        let count = self.messages.len();
        if count < MAX_LATEST_ACTIONS || self.numbers.find(envelope).is_some() {
            return Ok(());
        }
        Error::check_limit("actions whose latest message is kept", count + 1, MAX_LATEST_ACTIONS)
    }

    /// The latest message of an envelope's action.
    fn get(&mut self, envelope: &Envelope<'_>) -> Option<&Kept> {
        Some(&self.messages[self.numbers.find(envelope)? as usize])
    }

    /// Keeps a message that there is [room](Self::check_room) for.
    #[inline]
    pub(super) fn set(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        let number = self.numbers.find(envelope).unwrap_or_else(|| {
            let number = self.messages.len() as u32;
            self.numbers.add(envelope.action, number);
            self.messages.push(Arc::default());
            number
        });
        history::refill(&mut self.messages[number as usize], envelope, payload);
    }

    /// The messages, in the order in which they were published.
    pub(super) fn in_order(&self) -> Vec<Arc<Kept>> {
        let mut messages = self.messages.clone();
        messages.sort_unstable_by_key(|kept| kept.postmark.published());
        messages
    }
}
