//! The seams by which the layers above take part in the control plane, with no need for it to know them.

use std::any::Any;
use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use super::{Endpoint, Peer, Process};
use crate::control::{Record, Resident};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{Reason, Reference};

/// A layer's state in one process, with the records and events that it wants.
///
/// Any thread may call these, with none of the service's locks held unless a method says otherwise.
#[expect(unused_variables, reason = "the names are for implementers")]
pub(crate) trait Layer: Any + Send + Sync {
    /// Returns true if the record was this layer's, so that no one else sees it. An error is why the connection is of
    /// no further use.
    fn take_record(
        &self,
        process: &Process,
        from: &Arc<Peer>,
        record: &Record,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<bool, &'static str> {
        Ok(false)
    }

    /// Shows a record that waits behind one for which this process has no descriptor to spare.
    fn look_ahead(&self, from: &Arc<Peer>, record: &Record) {}

    /// The inbox that takes the rings to every worker, if this layer has one.
    fn inbox_for_all(&self, process: &Process) -> Option<Arc<Endpoint>> {
        None
    }

    /// A peer has closed one of our rings after the message `taken`, or else as broken.
    fn ring_closed(&self, peer: &Peer, ring: u64, taken: Option<u64>) {}

    /// A connection ends. Unless this process is leaving, all our rings on it have ended.
    fn connection_ended(&self, peer: &Arc<Peer>, parting: Parting) {}

    /// Another process has hung up, and our watchers have been told.
    fn process_ended(&self, process: &Process, other: ProcessId) {}

    /// One of our workers ends. Its watchers are told next.
    fn own_worker_ends(&self, process: &Process, worker: u64) {}

    /// A worker that this process has asked about is in a process that is missing.
    fn worker_missing(&self, process: &Process, location: Incarnation, reason: &Reason) {}

    /// Something is wrong with one of our workers. It may be called under any lock, and often.
    fn trouble(
        &self,
        process: &Process,
        origin: &Reference,
        trouble: Trouble,
        comment: fmt::Arguments<'_>,
    ) {
    }

    /// At each [tick](super::Profile::tick), on the service thread.
    fn tick(&self, process: &Process) {}

    /// At every second tick.
    fn sweep(&self) {}

    /// This process leaves the rendezvous, and every socket is closed.
    fn leave(&self) {}
}

/// How a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// The peer has broken the protocol, and may live on.
    Refused,
    /// The peer has hung up.
    HungUp,
    /// This process is about to hang up, and lives on.
    Leaving,
}

/// What the runtime itself finds wrong.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Throttled,
    Dropped,
    /// Messages were overwritten, as a lossy ring allows.
    Missed,
    BrokenLink,
    Placement,
    GaveUp,
    /// A queue's message is given to no further member.
    SetAside,
    /// A publisher has gone before its queues had finished.
    Unfinished,
}

/// Runs *guests*: workers with no inbox of their own.
pub(crate) trait Guests: Send + Sync {
    /// `gets_ring` says that a ring to the guest is being opened.
    fn find(&self, guest: u64, gets_ring: bool) -> Option<Resident<Endpoint>>;
}

/// Sends in the name of a worker that is elsewhere, and has no thread of its own to be woken.
pub(crate) trait Proxy: fmt::Debug + Send + Sync {
    /// A ring has room, or has ended.
    fn wake(&self);

    /// A ring's receiver has moved. Only the true sender can end that ring, behind what is on its way.
    fn note_move(&self, to: Reference);
}

/// What a layer keeps of one peer. It lasts while the connection does, or a ring from the peer is unread.
#[derive(Debug, Default)]
pub(crate) struct PeerData(OnceLock<Arc<dyn Any + Send + Sync>>);

impl PeerData {
    /// All callers must ask for one type.
    pub(crate) fn get_or_init<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let data = self.0.get_or_init(|| Arc::new(make())).clone();
        data.downcast().expect("one layer keeps data on peers")
    }
}
