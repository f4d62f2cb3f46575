//! Messages that a publisher keeps in private memory: its *history*, which is its last few, and those that it *owes*
//! a member.

use std::collections::VecDeque;
use std::sync::Arc;

use super::latest::Waiting;
use crate::message::postmark::Postmark;
use crate::types::priority::PRIORITIES;
use crate::{Envelope, Packet, Priority};

/// A message that is kept.
#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) packet: Packet,
    pub(crate) priority: Priority,
    pub(crate) postmark: Postmark,
}

impl Kept {
    /// Becomes a copy of a message, and uses its buffers again.
    #[inline(always)]
    pub(super) fn set(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        self.packet.set(envelope, payload);
        (self.priority, self.postmark) = (envelope.priority, envelope.postmark());
    }

    pub(crate) fn envelope(&self) -> Envelope<'_> {
        self.packet.envelope().priority(self.priority).postmarked(&self.postmark)
    }
}

/// Kept messages, oldest first.
pub(super) type Queue = VecDeque<Arc<Kept>>;

/// Adds a message to a queue of the last `length`, and gives how many that pushes out. The oldest message's memory is
/// reused.
pub(super) fn push(
    queue: &mut Queue,
    length: usize,
    envelope: &Envelope<'_>,
    payload: &[u8],
) -> u64 {
    let (mut oldest, mut pushed_out) = (None, 0);
    while queue.len() >= length {
        oldest = queue.pop_front();
        pushed_out += 1;
    }
    let mut newest = oldest.unwrap_or_default();
    refill(&mut newest, envelope, payload);
    queue.push_back(newest);
    pushed_out
}

/// Puts a message in the place of another, whose memory is reused.
#[inline]
pub(super) fn refill(place: &mut Arc<Kept>, envelope: &Envelope<'_>, payload: &[u8]) {
    // The old message is not reused if another queue has it too, or if its buffer is far too large.
    if Arc::strong_count(place) > 1 || place.packet.payload.capacity() > 4096.max(4 * payload.len())
    {
        *place = Arc::default();
    }
    Arc::get_mut(place).expect("no one else has it").set(envelope, payload);
}

/// What a member must get before any other message: the history as it was when the member came, and for a lossy member
/// what has been published since while its ring could not be handed over.
#[derive(Default)]
pub(super) struct Owed {
    queues: [Queue; PRIORITIES],
    /// For a member that takes the latest of each action: what has been published since the queues were filled.
    pub(super) waiting: Option<Box<Waiting>>,
}

impl Owed {
    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(Queue::is_empty) && self.waiting.is_none()
    }

    /// The messages of one priority.
    pub(super) fn at(&mut self, priority: Priority) -> &mut Queue {
        &mut self.queues[priority as usize]
    }

    /// The message to send next.
    pub(super) fn first(&mut self) -> Option<Arc<Kept>> {
        if self.queues.iter().all(Queue::is_empty) {
            *self = self.waiting.take()?.messages.in_order().into_iter().collect();
        }
        self.queues.iter().find_map(Queue::front).cloned()
    }

    /// Gives up all messages, and says how many they were.
    pub(super) fn give_up(&mut self) -> u64 {
        let Self { queues, waiting } = std::mem::take(self);
        let waiting = waiting.map_or(0, |waiting| waiting.messages.len());
        (queues.iter().map(Queue::len).sum::<usize>() + waiting) as u64
    }
}

impl FromIterator<Arc<Kept>> for Owed {
    fn from_iter<I: IntoIterator<Item = Arc<Kept>>>(messages: I) -> Self {
        let mut owed = Self::default();
        for kept in messages {
            owed.at(kept.priority).push_back(kept);
        }
        owed
    }
}
