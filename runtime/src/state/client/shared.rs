//! What a client's handles share with its thread, and what lasts from one session to the next.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::outboxes::Outboxes;
use crate::service::Endpoint;
use crate::state::Event;
use crate::state::write::{Uuid, Version};
use crate::types::wakeup::Wakeup;

/// With more than this of events waiting for the user, nothing is acknowledged until half are taken.
const MOST_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Shared {
    pub(super) sending: Mutex<Sending>,
    pub(super) events: Mutex<EventQueue>,
    /// Wakes those that wait for an event.
    pub(super) has_events: Wakeup,
    /// Wakes those that wait for the answer to a request.
    pub(super) has_answers: Wakeup,
    /// Wakes those that wait for room in a ring.
    pub(super) may_have_room: Wakeup,
}

pub(super) struct Sending {
    /// The version of the client's last write.
    pub(super) last: Version,
    /// There while the client is started.
    pub(super) outboxes: Option<Outboxes>,
}

impl Shared {
    /// For a new client, with a UUID of its own.
    pub(super) fn new() -> Self {
        let last = Version { writer: Uuid::random(), ..Version::default() };
        Self {
            sending: Mutex::new(Sending { last, outboxes: None }),
            events: Mutex::default(),
            has_events: Wakeup::default(),
            has_answers: Wakeup::default(),
            may_have_room: Wakeup::default(),
        }
    }

    /// Moves new events to the user's queue. Returns true if the queue is congested, in which case
    /// `thread` is interrupted once the user has taken enough.
    pub(super) fn add_events(&self, new: &mut Vec<Event>, thread: &Arc<Endpoint>) -> bool {
        let new_bytes: usize = new.iter().map(size_bytes).sum();
        let mut events = self.events.lock();
        if events.queue.is_empty() {
            // Swapping the two buffers copies no event.
            let empty = std::mem::replace(&mut events.queue, std::mem::take(new).into());
            *new = empty.into();
        } else {
            events.queue.extend(new.drain(..));
        }
        events.bytes += new_bytes;
        if events.bytes > MOST_WAITING_BYTES {
            events.congested_thread = Some(thread.clone());
        }
        events.congested_thread.is_some()
    }
}

/// The events that the user has yet to receive.
#[derive(Default)]
pub(super) struct EventQueue {
    queue: VecDeque<Event>,
    bytes: usize,
    /// The endpoint of the session's thread, while that waits for the queue to shrink.
    congested_thread: Option<Arc<Endpoint>>,
}

impl EventQueue {
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = self.queue.pop_front()?;
        self.bytes -= size_bytes(&event);
        if let Some(thread) =
            self.congested_thread.take_if(|_| self.bytes <= MOST_WAITING_BYTES / 2)
        {
            thread.interrupt();
        }
        Some(event)
    }
}

#[inline]
fn size_bytes(event: &Event) -> usize {
    size_of::<Event>() + event.update().map_or(0, |update| update.write.view().size_bytes())
}
