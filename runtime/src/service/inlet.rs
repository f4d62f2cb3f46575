//! A reader's way back to the process that writes its ring.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use super::meter::MeterGuard;
use super::unread_rings::RingCount;
use super::{Endpoint, Peer, PeerData, Trouble};
use crate::control::{Record, Signal, Turn};
use crate::types::reference::ProcessId;
use crate::{Priority, Reference};

/// In a [stream](crate::control::RingOffer::stream): the ring leads from a publisher to a member of a queue.
pub(crate) const QUEUE_STREAM: u64 = 2;

/// Goes with the reading end of a ring. Dropping it tells the writer that the ring is closed.
#[derive(Debug)]
pub(crate) struct Inlet {
    pub(crate) peer: Arc<Peer>,
    pub(crate) receiver: Weak<Endpoint>,
    /// The ring's number in the writer's process.
    pub(super) ring: u64,
    /// The ring's number in this process.
    pub(crate) key: u64,
    /// What a forwarding inbox calls the ring: its key, or else the flow of the ring that it goes on from.
    pub(crate) flow: u64,
    /// The number of the worker that it leads to: the inbox's own, or a guest's.
    pub(crate) to: u64,
    /// The key of the ring that must be read to its end first.
    pub(crate) follows: Option<u64>,
    pub(crate) sender: Reference,
    /// As in [`RingOffer`](crate::control::RingOffer).
    pub(crate) stream: u64,
    pub(crate) priority: Priority,
    pub(crate) peer_data: Arc<PeerData>,
    pub(crate) metered: MeterGuard,
    pub(super) _count: Arc<RingCount>,
    /// The last message whose loans were taken. The writer takes back those of later ones.
    pub(crate) taken: u64,
    /// For a ring that is forwarded, until its inbox has told of it.
    pub(crate) opening: Option<Box<Opening>>,
    /// Where the writer has been told that its receiver is.
    pub(crate) diverted_to: OnceLock<Reference>,
    /// Whether the writer needs no further word.
    pub(crate) is_settled: bool,
    /// Whether the inbox's own worker has asked for send times.
    pub(crate) wants_send_times: bool,
    /// For a ring that is forwarded: whether the writer has been told that the true receiver measures delays.
    pub(super) is_measured: bool,
}

/// The start of a flow whose messages are forwarded to a receiver elsewhere.
#[derive(Clone, Debug)]
pub struct Opening {
    /// Its number on the sender's side.
    pub flow: u64,
    /// Who writes it.
    pub sender: Reference,
    /// Whom its messages are for.
    pub receiver: Reference,
    /// The priority of its messages.
    pub priority: Priority,
    /// Tells it from the sender's other flows to that receiver.
    pub stream: u64,
    /// Zero unless it is lossy.
    pub depth: u32,
    /// How many messages came before its first.
    pub sent_before: u64,
}

impl Opening {
    /// Whether it leads from a publisher to a member of a queue.
    pub fn is_for_queue(&self) -> bool {
        self.stream & QUEUE_STREAM != 0
    }
}

/// Wakes the writer of one ring, from any thread.
#[cfg(feature = "actors")]
#[derive(Debug)]
pub(crate) struct Waker {
    peer: Arc<Peer>,
    ring: u64,
}

#[cfg(feature = "actors")]
impl Waker {
    pub(crate) fn wake(&self) {
        self.peer.post(Record::Room { ring: self.ring }, None);
    }
}

impl Inlet {
    #[inline]
    pub(crate) fn is_from_queue(&self) -> bool {
        self.stream & QUEUE_STREAM != 0
    }

    /// Whether its messages are for the inbox's own worker, rather than a guest or a receiver elsewhere. A forwarded
    /// ring says so only until its inbox has told of it.
    pub(crate) fn is_for_its_inbox(&self) -> bool {
        self.opening.is_none()
            && self.receiver.upgrade().is_some_and(|inbox| inbox.number() == self.to)
    }

    #[cfg(feature = "actors")]
    pub(crate) fn waker(&self) -> Waker {
        Waker { peer: self.peer.clone(), ring: self.ring }
    }

    /// Wakes a writer that waits for room, or for messages to be finished.
    pub(crate) fn offer_room(&self) {
        self.peer.post(Record::Room { ring: self.ring }, None);
    }

    /// For a ring that is forwarded: tells the writer whether the true receiver measures delays, unless it knows.
    pub(crate) fn set_measured(&mut self, is_on: bool) {
        if std::mem::replace(&mut self.is_measured, is_on) != is_on {
            self.peer.post(Record::Measuring { ring: self.ring, is_on }, None);
        }
    }

    /// Tells the writer where its receiver is now, unless it has been told.
    pub(crate) fn divert(&self, to: &Reference) {
        if self.diverted_to.set(to.clone()).is_ok() {
            self.peer.post(Record::Moved { ring: self.ring, to: to.clone() }, None);
        }
    }

    /// Reads the socket from the writer's process on this thread. All that a message needs was put there before the
    /// message was committed.
    pub(crate) fn read_socket(&self) -> Turn {
        self.peer.take_turn()
    }

    /// For a ring that is forwarded: signals its true receiver, as if the writer's process had.
    pub(crate) fn forward_signal(&self, signal: Signal) {
        if let Some(process) = self.peer.process.upgrade() {
            let record = Record::Signal { worker: self.to, signal };
            process.dispatch(&self.peer, record, None).expect("our own records are well formed");
        }
    }

    /// Raises an alarm for the inbox.
    pub(crate) fn report(&self, trouble: Trouble, comment: fmt::Arguments<'_>) {
        if let (Some(process), Some(receiver)) =
            (self.peer.process.upgrade(), self.receiver.upgrade())
        {
            process.report(&receiver.reference, trouble, comment);
        }
    }

    /// Has the inbox look at all its rings again in a while.
    pub(crate) fn call_back(&self) {
        if let Some(process) = self.peer.process.upgrade() {
            process.delayed.lock().push(self.receiver.clone());
        }
    }

    /// Whether both rings lead to one process. In a forwarding inbox they may not.
    pub(crate) fn shares_process(&self, other: &Self) -> bool {
        self.peer.process.ptr_eq(&other.peer.process)
    }

    pub(crate) fn leads_to(&self, process: ProcessId) -> bool {
        self.peer.process.upgrade().is_some_and(|own| own.id == process)
    }

    /// Whether the [`Process`](super::Process) that adopted the ring has gone. A forwarding inbox outlives those.
    pub(crate) fn is_orphan(&self) -> bool {
        self.peer.process.strong_count() == 0
    }

    /// As [`close`](Self::close), for a receiver on another host whose process has died.
    pub(crate) fn report_death(&mut self) {
        self.is_settled = true;
        self.peer.take_source(self.ring);
        self.peer.post(Record::Died { ring: self.ring, taken: self.taken }, None);
    }

    /// Tells the writer, unless it has been told.
    pub(crate) fn close(&mut self, broken: Option<&str>) {
        if !std::mem::replace(&mut self.is_settled, true) {
            self.peer.take_source(self.ring);
            let broken = broken.map(str::to_owned);
            self.peer.post(Record::Closed { ring: self.ring, taken: self.taken, broken }, None);
        }
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if !self.peer.origin.is_inherited() {
            self.close(None);
        }
    }
}
