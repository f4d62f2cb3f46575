//! The futures that wait for room in a broker's ring, in the order in which they came.
//!
//! Thousands may wait while a few hundred fit. So they are not all woken together: the client's thread wakes the first,
//! and each that stops waiting wakes the next two, until the ring is full again.

use std::collections::BTreeMap;
use std::task::Waker;

use nearwire_shm::fork::Origin;
use parking_lot::Mutex;

pub(super) struct RoomQueue {
    waiting: Mutex<Waiting>,
    origin: Origin,
}

#[derive(Default)]
struct Waiting {
    /// By ticket. One that has been woken is not here, so a future that is no longer polled holds no other up.
    wakers: BTreeMap<u64, Waker>,
    last_ticket: u64,
}

/// A future's place in the queue.
pub(super) struct Place<'a> {
    queue: &'a RoomQueue,
    /// There once the future has had to wait.
    ticket: Option<u64>,
}

impl RoomQueue {
    pub(super) fn new() -> Self {
        Self { waiting: Mutex::default(), origin: Origin::here() }
    }

    pub(super) fn place(&self) -> Place<'_> {
        Place { queue: self, ticket: None }
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.lock().wakers.len()
    }

    pub(super) fn wake_first(&self) {
        // A waker may do anything, so the lock goes first.
        let first = self.waiting.lock().wakers.pop_first();
        if let Some((_, waker)) = first {
            waker.wake();
        }
    }

    pub(super) fn wake_all(&self) {
        let all = std::mem::take(&mut self.waiting.lock().wakers);
        for waker in all.into_values() {
            waker.wake();
        }
    }
}

impl Place<'_> {
    pub(super) fn wait(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let mut waiting = self.queue.waiting.lock();
        let ticket = *self.ticket.get_or_insert_with(|| {
            waiting.last_ticket += 1;
            waiting.last_ticket
        });
        // Dropping a waker may do anything, so the lock goes first.
        let _replaced = waiting.wakers.insert(ticket, waker);
        drop(waiting);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        // In the child of a fork, the lock may be held by a thread that does not exist.
        if self.queue.origin.is_inherited() {
            return;
        }
        let _own = self.queue.waiting.lock().wakers.remove(&ticket);
        self.queue.wake_first();
        self.queue.wake_first();
    }
}
