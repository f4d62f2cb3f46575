//! What the processes here see of a process of another host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::note::{FeedProxy, ToBridge};
use super::{BoardKey, Feed, FeedKey, Note, Opening, Posted, ProcessKey, Relay, Signal};
use crate::blob::{Blobs, Requirements};
use crate::rendezvous::{Board, Rendezvous};
use crate::service::{Layer, Membership, Process, StandsIn};
use crate::types::domain_name::LOCAL;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{BlobMut, Domain, Error, Reference, Result};

/// Acts here for one process of another host. Dropping the stand-in and its feeds makes that process unreachable.
#[derive(Debug)]
pub struct StandIn {
    domain: Domain,
    bridge: ToBridge,
    budget_bytes: usize,
}

impl StandIn {
    /// Starts standing in for a process, whose blobs here may take `budget_bytes`.
    pub fn start(
        relay: &Relay,
        process: ProcessKey,
        host: &str,
        pid: u32,
        budget_bytes: Option<usize>,
    ) -> Result<Self> {
        let id = ProcessId::from_bytes(process);
        let bridge = relay.bridge.clone();
        let rendezvous = Rendezvous::open(relay.rendezvous().into())?;
        if rendezvous.is_alive(id)? {
            return Err(Error::InvalidOption { problem: "that process is on this host" });
        }
        let stands_in = StandsIn::new(pid, host);
        let layers: Vec<Arc<dyn Layer>> = vec![Arc::new(bridge.clone()), Arc::new(Blobs::new())];
        let domain =
            Domain::new(Membership::start(id, Some(stands_in), rendezvous, layers)?, LOCAL);
        let budget_bytes = budget_bytes.unwrap_or(domain.blobs.store.budget_bytes() / 2);
        // What waits in a queue must leave room to deliver its head: for a payload's copy, and for gaps.
        domain.set_blob_budget(budget_bytes.saturating_mul(3))?;
        Ok(Self { domain, bridge, budget_bytes })
    }

    fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Hangs up in a way that tells the processes here of a death, rather than an outage.
    pub fn end_as_dead(self) {
        if let Some(stands_in) = &self.process().stands_in {
            stands_in.has_died.store(true, Relaxed);
        }
    }

    /// A way to deliver in the name of one of the process's workers.
    pub fn feed(&self, key: FeedKey, opening: &Opening) -> Feed {
        let proxy = Box::new(FeedProxy { bridge: self.bridge.clone(), key });
        Feed::new(&self.domain, self.bridge.0.for_proxy(opening.sender.clone(), proxy), opening)
    }

    /// Allocates for a blob that has yet to come. Gives nothing while the budget is used up, and fails if
    /// the blob could never fit.
    pub fn reserve(&self, size_bytes: usize) -> Result<Option<BlobMut>> {
        Error::check_limit("bytes of a blob", size_bytes, self.budget_bytes)?;
        let used_bytes = self.domain.blob_usage()?.used_bytes;
        if used_bytes > self.budget_bytes - size_bytes {
            Ok(None)
        } else {
            self.allocate(size_bytes)
        }
    }

    /// As [`reserve`](Self::reserve), for a blob that is being delivered, which may pass the budget.
    pub fn allocate(&self, size_bytes: usize) -> Result<Option<BlobMut>> {
        let requirements = Requirements {
            placement: self.bridge.0.reference.placement(),
            huge_pages: false,
            align_bytes: nearwire_shm::LINE_BYTES,
        };
        self.domain.blobs.store.check_fits(size_bytes, &[])?;
        match self.domain.blobs.try_allocate(
            self.process(),
            requirements,
            size_bytes,
            &self.bridge.0,
        ) {
            Err(error) if error.is_shortage() => Ok(None),
            outcome => outcome,
        }
    }

    /// The most that the process's blobs may take.
    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    /// Gives one of the process's workers its name, in place of any live holder.
    pub fn hold_name(&self, worker: &Reference, holder: Option<&Reference>) -> Result<()> {
        self.process().seize_name(worker, holder, &self.bridge.0)
    }

    /// Frees the name, if that worker has it.
    pub fn release_name(&self, worker: &Reference) {
        self.process().release_name(worker);
    }

    /// Puts one of the process's postings on its board.
    pub fn post(&self, posted: &Posted) -> Result<()> {
        self.process().post_item(
            posted.posting.owner.worker,
            posted.board,
            posted.posting.fields.clone(),
        )?;
        self.process().tell_listeners_soon(posted.board);
        Ok(())
    }

    /// Takes a posting off its board.
    pub fn withdraw(&self, board: BoardKey, worker: u64) {
        self.process().withdraw_item(worker, Board(board));
    }

    /// Sends a signal to a process here.
    pub fn signal(&self, to: ProcessKey, worker: u64, signal: Signal) {
        // Only the incarnation is used, so the rest of the reference may as well be the bridge's.
        let incarnation = Incarnation { process: ProcessId::from_bytes(to), worker };
        let own = &self.bridge.0.reference;
        let target = Reference::new(incarnation, own.entry_name(), own.ring(), None);
        self.process().control().signal(&target, signal);
    }

    /// Has a [`Note::CaughtUp`] with these numbers follow all that the stand-in has been sent so far.
    pub fn catch_up(&self, host: u64, ticket: u64) {
        let bridge = self.bridge.clone();
        self.process().after_sockets(move |_| bridge.post(Note::CaughtUp { host, ticket }));
    }

    /// Answers a [`Note::Inspect`].
    pub fn report(&self, asker: ProcessKey, report: &[u8]) {
        if let Ok(Some(peer)) = self.process().route_to(ProcessId::from_bytes(asker)) {
            crate::inspect::exchange::send_report(&peer, report);
        }
    }
}
