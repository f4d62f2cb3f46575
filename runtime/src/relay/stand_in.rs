//! A process of another host, to the processes here.

use std::sync::Arc;

use super::{Feed, FeedKey, Note, Opening, Posted, ProcessKey, Relay, Signal};
use crate::blob::Spec;
use crate::domain::LOCAL;
use crate::process::crossing::Crossing;
use crate::process::{Mailbox, Membership, Process, Record};
use crate::reference::{Incarnation, ProcessId};
use crate::rendezvous::{Board, Rendezvous};
use crate::{BlobMut, Domain, Error, Reference, Result};

/// When it and its feeds are dropped, that process is unreachable.
#[derive(Debug)]
pub struct StandIn {
    domain: Domain,
    bridge: Arc<Mailbox>,
    budget_bytes: usize,
}

impl Relay {
    /// Starts standing in for a process, whose blobs here may take `budget_bytes`.
    pub fn stand_in(
        &self,
        process: ProcessKey,
        host: &str,
        pid: u32,
        budget_bytes: Option<usize>,
    ) -> Result<StandIn> {
        let (id, bridge) = (ProcessId::from_bytes(process), self.outbox.mailbox().clone());
        let rendezvous = Rendezvous::open(self.domain().rendezvous().into())?;
        if rendezvous.is_alive(id)? {
            return Err(Error::InvalidOption { problem: "that process is on this host" });
        }
        let crossing = Crossing::stand_in(bridge.clone(), format!("{pid} {host}"));
        let domain = Domain::new(Membership::start(id, crossing, rendezvous)?, LOCAL);
        let budget_bytes =
            budget_bytes.unwrap_or(domain.membership.process.store.budget_bytes() / 2);
        // What waits in a queue must leave room to deliver its head: for a payload's copy, and for gaps.
        domain.set_blob_budget(budget_bytes.saturating_mul(3))?;
        Ok(StandIn { domain, bridge, budget_bytes })
    }
}

impl StandIn {
    fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Ends it as one whose process has died.
    pub fn bury(self) {
        self.process().crossing.has_died.get_or_init(|| ());
    }

    /// A way to deliver in the name of one of its workers.
    pub fn feed(&self, key: FeedKey, opening: &Opening) -> Feed {
        Feed::new(&self.domain, &self.bridge, key, opening)
    }

    /// Allocates for a blob that has yet to come. Gives nothing while the budget is used up, and fails if
    /// the blob could never fit.
    pub fn reserve(&self, size_bytes: usize) -> Result<Option<BlobMut>> {
        Error::check_limit("bytes of a blob", size_bytes, self.budget_bytes)?;
        self.process().loans.reap();
        let used_bytes = self.domain.blob_usage()?.used_bytes;
        if used_bytes > self.budget_bytes - size_bytes {
            Ok(None)
        } else {
            self.allocate(size_bytes)
        }
    }

    /// As [`reserve`](Self::reserve), for one that is being delivered. It may pass the budget.
    pub fn allocate(&self, size_bytes: usize) -> Result<Option<BlobMut>> {
        let spec = Spec {
            placement: self.bridge.reference.placement(),
            huge_pages: false,
            align_bytes: nearwire_shm::LINE_BYTES,
        };
        self.process().store.check_fits(size_bytes, &[])?;
        match self.process().try_allocate(spec, size_bytes, &self.bridge) {
            Err(error) if error.is_shortage() => Ok(None),
            outcome => outcome,
        }
    }

    /// The most that its blobs may take.
    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    /// Gives one of its workers the name, in place of any live holder.
    pub fn hold_name(&self, worker: &Reference, holder: Option<&Reference>) -> Result<()> {
        self.process().seize_name(worker, holder, &self.bridge)
    }

    /// Frees the name, if that worker has it.
    pub fn release_name(&self, worker: &Reference) {
        self.process().release_name(worker);
    }

    /// Puts one of its postings up.
    pub fn post(&self, posted: &Posted) -> Result<()> {
        self.process().post_item(
            posted.posting.owner.worker,
            posted.board,
            posted.posting.fields.clone(),
        )?;
        self.process().tell_listeners_soon(posted.board);
        Ok(())
    }

    /// Takes one down.
    pub fn withdraw(&self, board: [u8; 16], worker: u64) {
        self.process().withdraw_item(worker, Board(board));
    }

    /// Sends a signal to a process here.
    pub fn signal(&self, to: ProcessKey, worker: u64, signal: Signal) {
        let record = match signal {
            Signal::Watch => Record::Watch { worker },
            Signal::Down(reason) => Record::Down { worker, reason },
            Signal::Link { from, is_on } => Record::Link { worker, from, is_on },
            Signal::Exit { from, reason } => Record::Exit { worker, from, reason },
        };
        // Only its incarnation counts.
        let (incarnation, own) =
            (Incarnation { process: ProcessId::from_bytes(to), worker }, &self.bridge.reference);
        self.process()
            .signal(&Reference::new(incarnation, own.label().0, own.ring(), None), record);
    }

    /// Has a [`Note::CaughtUp`] with this key follow all that it has been sent so far.
    pub fn catch_up(&self, key: FeedKey) {
        self.process().after_sockets(move |process| process.note(Note::CaughtUp(key)));
    }

    /// Answers a [`Note::Inspect`].
    pub fn report(&self, asker: ProcessKey, report: &[u8]) {
        if let Ok(Some(peer)) = self.process().route_to(ProcessId::from_bytes(asker)) {
            crate::inspect::survey::send_report(&peer, report);
        }
    }
}
