//! What the processes here see of a process of another host.

use std::sync::Arc;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::note::{FeedProxy, StandInLayer, ToBridge};
use super::{BoardKey, Feed, FeedKey, Note, Opening, Posted, ProcessKey, Relay, Signal};
use crate::blob::{Blobs, Requirements};
use crate::control::Record;
use crate::rendezvous::{Board, Rendezvous};
use crate::service::{Layer, Membership, Process, Profile};
use crate::types::domain_name::LOCAL;
use crate::types::reference::{Incarnation, ProcessId};
use crate::{BlobMut, Domain, Error, Reference, Result};

/// A bridge may have thousands of stand-ins, and is idle all the same.
const TICK: Duration = Duration::from_secs(4);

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
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("every kernel has that clock");
        let profile = Profile {
            id,
            tick: TICK,
            whereabouts: Some((pid, host.into())),
            started_ns: Some(Duration::from(now).as_nanos() as u64),
        };
        let layers: Vec<Arc<dyn Layer>> =
            vec![Arc::new(StandInLayer(bridge.clone())), Arc::new(Blobs::new())];
        let domain = Domain::new(Membership::start(profile, rendezvous, layers)?, LOCAL);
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
        self.process().set_last_record(Record::Dying);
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
        let process = self.process();
        process.register()?;
        let mut names = process.lock_names();
        if let Some(holder) = holder {
            process.rendezvous.expect(worker)?;
            if holder.incarnation() != worker.incarnation() {
                process.rendezvous.switch(holder, worker)?;
            }
        } else {
            process.rendezvous.claim(&worker.entry_name(), worker)?;
        }
        names.keep(worker, &self.bridge.0);
        Ok(())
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
