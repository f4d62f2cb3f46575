//! A writer's way to the process that reads its ring.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use nearwire_shm::doorbell::{Button, Woken};
use parking_lot::Mutex;

use super::endpoint::signal;
use super::{Endpoint, Peer};
use crate::Reference;
use crate::control::{End, Record};

/// The means to wake one receiver. All rings from this process to it share them.
#[derive(Debug, Default)]
pub(super) struct Bell {
    pub(super) is_requested: AtomicBool,
    pub(super) button: OnceLock<Button>,
    pub(super) descriptor: OnceLock<Arc<OwnedFd>>,
}

/// Lets a ring end between two messages when its receiver moves, however long the sender is idle.
#[derive(Debug, Default)]
pub(super) struct Diversion {
    is_writing: bool,
    to: Option<Reference>,
}

/// Goes with the writing end of a ring.
pub(crate) struct Outlet {
    pub(crate) peer: Arc<Peer>,
    pub(crate) ring: u64,
    pub(super) receiver: u64,
    pub(super) bell: Arc<Bell>,
    pub(crate) sender: Arc<Endpoint>,
    pub(super) end: OnceLock<End>,
    /// An [`End::Broken`], which the receiver's end may still follow.
    pub(super) fault: OnceLock<End>,
    /// Whether either is set. Unlike them, it can be read with no ordering.
    pub(super) has_ended: AtomicBool,
    pub(super) diversion: Mutex<Diversion>,
    /// Called after either is set, on any thread.
    pub(super) on_end: Box<dyn Fn() + Send + Sync>,
}

impl Outlet {
    #[inline]
    pub(crate) fn end(&self) -> Option<&End> {
        self.end.get().or(self.fault.get())
    }

    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        // Relaxed: only a hint to look at `end`.
        self.has_ended.load(Relaxed)
    }

    /// Rings the receiver's doorbell, through the socket if this process lacks the means.
    pub(crate) fn ring(&self, bit: u16, woken: &mut Woken) {
        let button = self.bell.button.get();
        if button.is_some_and(|button| !button.ring(bit, woken)) {
            return;
        }
        match button.and(self.bell.descriptor.get()) {
            Some(descriptor) => signal(descriptor),
            None => {
                let (worker, wants_descriptor) = (self.receiver, button.is_some());
                self.peer.post(Record::Wake { worker, bit, wants_descriptor }, None);
            }
        }
    }

    /// Tells the reader that nothing more will be written, unless it has been told or is gone.
    pub(crate) fn retire(&self, broken: Option<&str>) {
        if !self.peer.origin.is_inherited() && self.peer.take_outlet(self.ring).is_some() {
            let broken = broken.map(str::to_owned);
            self.peer.post(Record::Retire { ring: self.ring, broken }, None);
        }
    }

    /// Leaves the reader to learn of the end from the hang-up.
    pub(crate) fn abandon(&self) {
        self.peer.take_outlet(self.ring);
    }

    /// For a ring whose receiver can move: comes before each message, and after it with `false`.
    /// Returns false, having ended the ring, if the receiver has moved.
    pub(crate) fn set_writing(&self, is_writing: bool) -> bool {
        let mut diversion = self.diversion.lock();
        let to = diversion.to.clone();
        diversion.is_writing = is_writing && to.is_none();
        drop(diversion);
        to.map(|to| self.divert(to)).is_none()
    }

    /// Ends the ring because its receiver has moved: now, or after the message being written.
    pub(super) fn divert(&self, to: Reference) {
        let mut diversion = self.diversion.lock();
        diversion.to = Some(to.clone());
        if !diversion.is_writing {
            drop(diversion);
            self.finish(End::Moved(to));
            self.retire(None);
        }
    }

    /// Returns false if it had ended already.
    pub(super) fn set_end(&self, end: End) -> bool {
        // Relaxed: only a hint. It comes first, so that no send passes it after `end` was seen.
        self.has_ended.store(true, Relaxed);
        let place = if matches!(end, End::Broken(_)) { &self.fault } else { &self.end };
        place.set(end).is_ok()
    }

    pub(super) fn finish(&self, end: End) {
        if self.set_end(end) {
            (self.on_end)();
            self.sender.wake_outbox();
        }
    }
}

impl fmt::Debug for Outlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut outlet = f.debug_struct("Outlet");
        outlet.field("ring", &self.ring).field("end", &self.end).finish_non_exhaustive()
    }
}
