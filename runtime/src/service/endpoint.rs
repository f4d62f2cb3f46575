//! How other threads get a worker's attention.

use std::any::Any;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::sync::{Arc, OnceLock};

use nearwire_shm::Futex;
use nearwire_shm::doorbell::{Button, Woken};
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::Reader;
use nix::sys::socket::{MsgFlags, send};
use parking_lot::Mutex;

use super::lossy::LossyReader;
use super::meter::WorkerCounters;
use super::waits::Waits;
use super::{Inlet, Proxy};
use crate::{Ending, Error, Reason, Reference};

/// News for an inbox.
#[derive(Debug)]
pub(crate) enum Event {
    /// A new ring to read.
    Ring(Box<Inlet>, Box<Reader>, Option<Box<LossyReader>>),
    /// The ring with this [key](Inlet::key) will get no more records.
    Retired { key: u64 },
    /// The writer of the ring with this key is unreachable. That is told at the ring's end, where the gap is.
    CutOff { key: u64 },
    /// The ring with this key must not be read.
    Broken { key: u64, cause: Box<str> },
    /// News that follows all that its worker has sent here so far.
    /// With it comes the inbox's own number.
    Ending(Box<Ending>, u64),
    /// The ring with this key, which was suspended, may be read again.
    Resume { key: u64 },
    /// The guest with this number has ended, so its rings close.
    Evict { guest: u64 },
    /// For whoever reads a forwarding inbox, in order with its messages.
    Note(Box<dyn Any + Send + Sync>),
    /// Something that the next receive returns.
    Notice(Error),
}

/// Why an inbox must leave its fast path.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Attention {
    Events = 1,
    /// A record has waited for long, so a doorbell bit may have been lost.
    Audit = 2,
    OutOfDescriptors = 4,
}

impl Attention {
    pub(crate) fn is_in(self, taken: u32) -> bool {
        taken & self as u32 != 0
    }
}

/// Shares the word with [`Attention`], but stays until it is lifted.
const STOPPED: u32 = 8;

/// How a plain worker ends.
#[derive(Debug, Default)]
pub(crate) struct ExitState {
    pub(crate) traps_exits: bool,
    pub(crate) reason: Option<Reason>,
}

/// The part of a worker that any thread of its process may use.
#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) origin: Origin,
    pub(crate) reference: Reference,
    pub(crate) exit: Mutex<ExitState>,
    /// These two are boxed, to keep their stores off the line that the inbox polls.
    pub(crate) counters: Box<Mutex<WorkerCounters>>,
    pub(crate) waits: Box<Waits>,
    /// The endpoint of the inbox that receives the replies to calls. Stopping this worker stops that inbox too.
    replies: OnceLock<Arc<Self>>,
    attention: AtomicU32,
    /// Gone once the inbox has closed.
    events: Mutex<Option<Vec<Event>>>,
    /// Set if the worker is elsewhere, and something here only sends in its name.
    pub(crate) proxy: Option<Box<dyn Proxy>>,
    button: Arc<Button>,
    pub(super) doorbell: Arc<OwnedFd>,
    /// The socket that makes the inbox's descriptor readable, once there is one.
    pub(crate) descriptor: OnceLock<Arc<OwnedFd>>,
    /// What the outbox sleeps on while a ring is full, and a pool while the budget is used up.
    pub(crate) room: Futex,
    /// The eventfd that an event loop polls in place of `room`, once one has asked for it.
    pub(crate) room_descriptor: OnceLock<OwnedFd>,
    #[cfg(feature = "tokio")]
    pub(crate) async_room: tokio::sync::Notify,
}

impl Endpoint {
    pub(crate) fn new(reference: Reference, button: Button, doorbell: Arc<OwnedFd>) -> Self {
        Self::with_bell(reference, Arc::new(button), doorbell)
    }

    /// One with no inbox, for a proxy to send as `sender`. It borrows this one's doorbell.
    pub(crate) fn for_proxy(&self, sender: Reference, proxy: Box<dyn Proxy>) -> Self {
        Self {
            proxy: Some(proxy),
            ..Self::with_bell(sender, self.button.clone(), self.doorbell.clone())
        }
    }

    fn with_bell(reference: Reference, button: Arc<Button>, doorbell: Arc<OwnedFd>) -> Self {
        Self {
            proxy: None,
            origin: Origin::here(),
            reference,
            exit: Mutex::default(),
            counters: Box::default(),
            waits: Box::default(),
            replies: OnceLock::new(),
            attention: AtomicU32::new(0),
            events: Mutex::new(Some(Vec::new())),
            button,
            doorbell,
            descriptor: OnceLock::new(),
            room: Futex::default(),
            room_descriptor: OnceLock::new(),
            #[cfg(feature = "tokio")]
            async_room: tokio::sync::Notify::new(),
        }
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.reference.incarnation().worker
    }

    pub(crate) fn stop_too(&self, replies: Arc<Self>) {
        let replies = self.replies.get_or_init(|| replies);
        // SeqCst: pairs with the fence in `raise`, so that one of us sees the other.
        fence(SeqCst);
        if self.is_stopped() {
            replies.stop();
        }
    }

    /// Returns false, having dropped the event, if the inbox has closed.
    pub(crate) fn post(&self, event: Event) -> bool {
        let mut events = self.events.lock();
        let Some(queue) = events.as_mut() else {
            drop(events);
            return false;
        };
        queue.push(event);
        drop(events);
        self.call(Attention::Events);
        true
    }

    pub(super) fn call(&self, attention: Attention) {
        self.raise(attention as u32);
    }

    /// Safe in a signal handler.
    fn raise(&self, flag: u32) {
        // Release: pairs with `take_attention`. SeqCst: pairs with the fence that the inbox passes
        // between making its descriptor and looking for work, so one of us sees the other.
        self.attention.fetch_or(flag, Release);
        // Within a run the inbox looks only at its doorbell.
        self.button.disturb();
        fence(SeqCst);
        self.button.wake();
        self.signal_descriptor();
    }

    /// Rings the doorbell for a sender that cannot.
    pub(super) fn ring(&self, bit: u16) {
        if self.button.ring(bit, &mut Woken::default()) {
            self.signal_descriptor();
        }
    }

    pub(crate) fn signal_descriptor(&self) {
        if let Some(descriptor) = self.descriptor.get() {
            signal(descriptor);
        }
    }

    /// Has a waiting send look again.
    pub(crate) fn wake_outbox(&self) {
        if let Some(proxy) = &self.proxy {
            proxy.wake();
        }
        self.room.wake();
        if let Some(descriptor) = self.room_descriptor.get() {
            // A count that cannot grow is readable already.
            let _ = nix::unistd::write(descriptor, &1_u64.to_ne_bytes());
        }
        #[cfg(feature = "tokio")]
        {
            // Several outboxes of one worker may wait at the same time.
            self.async_room.notify_waiters();
            self.async_room.notify_one();
        }
    }

    #[inline]
    pub(crate) fn needs_attention(&self) -> bool {
        // Relaxed: only a hint. Before a sleep, the futex ticket or a fence orders it.
        self.attention.load(Relaxed) & !STOPPED != 0
    }

    /// Whether it neither needs attention nor is stopped.
    #[inline(always)]
    pub(crate) fn has_no_events(&self) -> bool {
        // Relaxed: only a hint.
        self.attention.load(Relaxed) == 0
    }

    pub(crate) fn take_attention(&self) -> u32 {
        // Acquire: pairs with `raise`.
        self.attention.fetch_and(STOPPED, Acquire)
    }

    pub(crate) fn take_events(&self) -> Vec<Event> {
        self.events.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Refuses further events, and gives those not yet taken.
    pub(crate) fn close(&self) -> Vec<Event> {
        self.events.lock().take().unwrap_or_default()
    }

    /// Safe in a signal handler.
    pub(crate) fn stop(&self) {
        self.raise(STOPPED);
        self.room.wake();
        if let Some(replies) = self.replies.get() {
            replies.stop();
        }
    }

    /// As `stop`, for the inbox alone.
    pub(crate) fn interrupt(&self) {
        self.raise(STOPPED);
    }

    pub(crate) fn resume(&self) {
        // Relaxed: it publishes nothing.
        self.attention.fetch_and(!STOPPED, Relaxed);
        if let Some(replies) = self.replies.get() {
            replies.resume();
        }
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        // Acquire: the worker sees what the stopping thread did first, such as noting a reason.
        self.attention.load(Acquire) & STOPPED != 0
    }
}

/// Makes an inbox's descriptor readable. If the socket is full, it is readable already.
///
/// An eventfd would not do: a peer that shares one can make our write to it block.
pub(super) fn signal(socket: &OwnedFd) {
    let _ = send(socket.as_raw_fd(), &[0], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
}
