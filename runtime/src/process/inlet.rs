//! A reader's way back to the process that writes its ring.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use super::connection::Turn;
use super::crossing::{Opening, ProcessKey};
use super::record::Record;
use super::{Mailbox, Peer, Trouble};
use crate::blob::{Debts, Unready};
use crate::inspect::meter::Metered;
use crate::{Error, Priority, Reference};

/// More than it takes to read a full socket.
const TURNS_TO_CATCH_UP: usize = 64;

/// Goes with the reading end of a ring. Dropping it tells the writer that the ring is closed.
#[derive(Debug)]
pub(crate) struct Inlet {
    pub(super) peer: Arc<Peer>,
    pub(super) receiver: Weak<Mailbox>,
    /// The ring's number in the writer's process.
    pub(super) ring: u64,
    /// The ring's number in this process.
    pub(crate) key: u64,
    /// What a bridge calls it: its key, or the flow of the ring whose sequel it is.
    pub(crate) flow: u64,
    /// The number of the worker that it leads to: the inbox's own, or a guest's.
    pub(crate) to: u64,
    /// The key of the ring that must be read to its end first.
    pub(crate) follows: Option<u64>,
    pub(crate) sender: Reference,
    /// The same for rings that its sender publishes to one group.
    pub(crate) stream: u32,
    pub(crate) priority: Priority,
    pub(crate) debts: Arc<Debts>,
    pub(crate) metered: Metered,
    /// The last message whose loans were taken. The writer takes back those of later ones.
    pub(crate) taken: u64,
    /// For a ring to another host, until the bridge is told of it.
    pub(crate) opening: Option<Box<Opening>>,
    /// Where the writer has been told that its receiver is.
    pub(crate) diverted_to: OnceLock<Reference>,
    /// Whether the writer needs no further word.
    pub(crate) is_settled: bool,
}

impl Inlet {
    /// Wakes a writer that waits for room.
    pub(crate) fn offer_room(&self) {
        self.peer.post(Record::Room { ring: self.ring }, None);
    }

    /// Tells the writer where its receiver is now, unless it has been told.
    pub(crate) fn divert(&self, to: &Reference) {
        if self.diverted_to.set(to.clone()).is_ok() {
            self.peer.post(Record::Moved { ring: self.ring, to: to.clone() }, None);
        }
    }

    /// Repeats `attempt` while it lacks something that may be in the socket. All that a message
    /// needs was put there before it was committed.
    #[inline]
    pub(crate) fn catching_up<T>(
        &self,
        mut attempt: impl FnMut(&Debts) -> Result<T, Unready>,
    ) -> Result<T, Unready> {
        let mut turn = Turn::Unfinished;
        for _ in 0..TURNS_TO_CATCH_UP {
            turn = match (attempt(&self.debts), turn) {
                (Err(Unready::Unknown), Turn::Unfinished) => self.peer.take_turn(),
                (Err(Unready::Unknown), Turn::Stalled(error)) => {
                    return Err(Unready::Short(Error::system("receiving a blob", error)));
                }
                (outcome, _) => return outcome,
            };
        }
        Err(Unready::Unknown)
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

    /// Whether both lead to one process. In a bridge they may not.
    pub(crate) fn shares_process(&self, other: &Self) -> bool {
        self.peer.process.ptr_eq(&other.peer.process)
    }

    pub(crate) fn leads_to(&self, process: ProcessKey) -> bool {
        self.peer.process.upgrade().is_some_and(|own| own.id.into_bytes() == process)
    }

    /// Whether its stand-in has gone.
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
