//! What the writer of a ring holds beside the ring's memory: the means to wake the reader, and to tell it of the ring's
//! end. The service thread also records here that the reader has ended or moved.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, OnceLock};

use nearwire_shm::doorbell::{Button, Woken};
use parking_lot::Mutex;

use super::endpoint::signal;
use super::{Endpoint, Peer};
use crate::Reference;
use crate::control::{End, Record};

/// The means to wake one receiver. All rings to that receiver on one connection share a bell.
#[derive(Debug, Default)]
pub(super) struct Bell {
    /// Whether a ring's offer has asked for the receiver's doorbell already.
    pub(super) is_requested: AtomicBool,
    /// The writer's side of the receiver's doorbell, once the receiver's process has sent it.
    pub(super) button: OnceLock<Button>,
    /// What to signal if the receiver waits on its descriptor rather than on the futex.
    pub(super) descriptor: OnceLock<Arc<OwnedFd>>,
}

/// Lets a ring end between two messages when its receiver moves. If no message is being written, the thread that learns
/// of the move ends the ring, so an idle sender does not hold the move up.
#[derive(Debug, Default)]
pub(super) struct Diversion {
    is_writing: bool,
    /// Where the receiver has moved to, if it has moved.
    to: Option<Reference>,
}

/// What keeps a ring's messages off the quickest path. They share a byte, so that a send checks all with one load.
#[derive(Debug)]
pub(super) struct Conditions(AtomicU8);

impl Conditions {
    /// The outlet's `end` or `fault` is set.
    const ENDED: u8 = 1;
    /// The receiver has asked for send times.
    const TIMED: u8 = 2;
    /// The receiver's process wants send times for now, to measure delays.
    const MEASURED: u8 = 4;

    pub(super) fn of(receiver: &Reference) -> Self {
        Self(AtomicU8::new(if receiver.ring().send_times { Self::TIMED } else { 0 }))
    }

    #[inline(always)]
    fn has_any(&self, conditions: u8) -> bool {
        // Relaxed: each is only a hint, and guards no data.
        self.0.load(Relaxed) & conditions != 0
    }
}

/// The part of a ring's writing end that the sender shares with the service thread.
pub(crate) struct Outlet {
    pub(crate) peer: Arc<Peer>,
    pub(crate) ring: u64,
    /// The receiving worker's number in its own process.
    pub(super) receiver: u64,
    pub(super) bell: Arc<Bell>,
    pub(crate) sender: Arc<Endpoint>,
    /// Why the ring has ended, unless the reason is a broken link.
    pub(super) end: OnceLock<End>,
    /// An [`End::Broken`]. It is kept apart from `end`, so that a later end of the receiver can still be recorded.
    pub(super) fault: OnceLock<End>,
    pub(super) conditions: Conditions,
    pub(super) diversion: Mutex<Diversion>,
    /// Called after `end` or `fault` is set, and when measuring starts or stops, on any thread.
    pub(super) on_end: Box<dyn Fn() + Send + Sync>,
    /// Called when the reader wakes the writer, on any thread.
    pub(super) on_room: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Outlet {
    #[inline]
    pub(crate) fn end(&self) -> Option<&End> {
        self.end.get().or(self.fault.get())
    }

    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        self.conditions.has_any(Conditions::ENDED)
    }

    /// Whether the ring has not ended, and its messages need no send time.
    #[inline(always)]
    pub(crate) fn is_usual(&self) -> bool {
        !self.conditions.has_any(u8::MAX)
    }

    /// Whether the ring's messages need their send time.
    #[inline(always)]
    pub(crate) fn is_timed(&self) -> bool {
        self.conditions.has_any(Conditions::TIMED | Conditions::MEASURED)
    }

    /// Whether the reader's process measures the ring's delay.
    #[cfg(feature = "relay")]
    pub(crate) fn is_measured(&self) -> bool {
        self.conditions.has_any(Conditions::MEASURED)
    }

    /// Takes the reader's word on whether its process measures the ring's delay.
    pub(super) fn set_measured(&self, is_on: bool) {
        // Relaxed, both: the condition guards no data. The callback's own ordering publishes it.
        if is_on {
            self.conditions.0.fetch_or(Conditions::MEASURED, Relaxed);
        } else {
            self.conditions.0.fetch_and(!Conditions::MEASURED, Relaxed);
        }
        // A send into a shared ring looks at no outlet. The callback has its publisher look.
        (self.on_end)();
    }

    /// How the reader's process has ended, if it has. Unlike [`end`](Self::end), this tells even of a retired ring.
    pub(crate) fn end_of_process(&self) -> Option<End> {
        self.peer.is_dead_or_unreachable().then(|| self.peer.end_on_hang_up())
    }

    /// Rings the receiver's doorbell. If this process lacks the button, or a descriptor that is needed, the receiver's
    /// process is asked over the socket to do the waking.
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

    /// Tells the reader that nothing more will be written, unless the reader has been told already or is gone.
    pub(crate) fn retire(&self, broken: Option<&str>) {
        if !self.peer.origin.is_inherited() && self.peer.take_outlet(self.ring).is_some() {
            let broken = broken.map(str::to_owned);
            self.peer.post(Record::Retire { ring: self.ring, broken }, None);
        }
    }

    /// Forgets the ring without telling the reader, which learns of the end when the connection hangs up.
    pub(crate) fn abandon(&self) {
        self.peer.take_outlet(self.ring);
    }

    /// For a ring whose receiver can move: call this with `true` before each message, and with `false` afterwards.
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

    /// Records why the ring has ended. Returns false if an end of that kind, broken or not, was recorded already.
    pub(super) fn set_end(&self, end: End) -> bool {
        // Relaxed: the flag is only a hint. It is stored first, so that a sender that has seen `end` also sees the
        // flag.
        self.conditions.0.fetch_or(Conditions::ENDED, Relaxed);
        let place = if matches!(end, End::Broken(_)) { &self.fault } else { &self.end };
        place.set(end).is_ok()
    }

    /// Records why the ring has ended, and wakes a sender that may be waiting for room.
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
