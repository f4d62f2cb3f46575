//! What a client's handles share with its thread, and what lasts from one session to the next.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::descriptor::Descriptor;
use super::outboxes::Outboxes;
use super::room::RoomQueue;
use crate::Result;
use crate::service::Endpoint;
use crate::state::Event;
use crate::state::write::{Uuid, Version};
use crate::types::wakeup::Wakeup;

/// With more than this of events waiting for the user, nothing is acknowledged until half are taken.
const MOST_WAITING_BYTES: usize = 4 << 20;

pub(super) struct Shared {
    pub(super) sending: Mutex<Sending>,
    events: Mutex<EventQueue>,
    /// Made when the user asks for it. It is set and cleared only while `events` is locked.
    descriptor: OnceLock<Descriptor>,
    /// Wakes those that wait for an event.
    pub(super) has_events: Wakeup,
    pub(super) room_queue: RoomQueue,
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
            descriptor: OnceLock::new(),
            has_events: Wakeup::default(),
            room_queue: RoomQueue::new(),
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
        self.update_descriptor(&mut events);
        events.congested_thread.is_some()
    }

    /// Takes the next event. Finding none clears the descriptor.
    #[inline]
    pub(super) fn take_event(&self) -> Option<Event> {
        let mut events = self.events.lock();
        let event = events.pop();
        if event.is_none() {
            self.update_descriptor(&mut events);
        }
        event
    }

    pub(super) fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let mut events = self.events.lock();
        let descriptor = match self.descriptor.get() {
            Some(descriptor) => descriptor,
            None => {
                let new = Descriptor::open()?;
                self.descriptor.get_or_init(|| new)
            }
        };
        self.update_descriptor(&mut events);
        Ok(descriptor.borrow())
    }

    /// Makes the descriptor readable if events wait, and unreadable if none does.
    fn update_descriptor(&self, events: &mut EventQueue) {
        let has_events = !events.queue.is_empty();
        if let Some(descriptor) = self.descriptor.get()
            && events.is_signalled != has_events
        {
            descriptor.set_readable(has_events);
            events.is_signalled = has_events;
        }
    }
}

/// The events that the user has yet to receive.
#[derive(Default)]
struct EventQueue {
    queue: VecDeque<Event>,
    bytes: usize,
    /// Whether the descriptor is readable.
    is_signalled: bool,
    /// The endpoint of the session's thread, while that waits for the queue to shrink.
    congested_thread: Option<Arc<Endpoint>>,
}

impl EventQueue {
    #[inline]
    fn pop(&mut self) -> Option<Event> {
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
