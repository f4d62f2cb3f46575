//! What the processes here see of a process of another host.

use std::sync::Arc;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::event::ToBridge;
use super::layers::{FeedProxy, StandInLayer};
use super::own_process::connect;
use super::{BoardKey, Event, Feed, LOCAL_DOMAIN, Opening, Posting, ProcessKey, Relay, Signal};
use crate::blob::{Blobs, Requirements};
use crate::control::Record;
use crate::rendezvous::{Board, Kind, Rendezvous, Subject};
use crate::service::{Layer, Membership, Process, Profile};
use crate::types::reference::{Incarnation, ProcessId};
use crate::{BlobMut, BlobUsage, Domain, Error, Reference, Result};

/// A bridge may have thousands of stand-ins, and is idle all the same.
const TICK: Duration = Duration::from_secs(4);

/// Acts here for one process of another host. Dropping the stand-in and its feeds makes that process unreachable.
#[derive(Debug)]
pub struct StandIn {
    domain: Domain,
    bridge: ToBridge,
    host: u64,
}

impl StandIn {
    /// Starts standing in for a process. It has no memory for blobs until it is [given some](Self::set_pool_limit).
    ///
    /// The rendezvous shows `pid` and `host_name`. `host` is the caller's own number, which comes back in events.
    pub fn start(
        relay: &Relay,
        process: ProcessKey,
        pid: u32,
        host: u64,
        host_name: &str,
    ) -> Result<Self> {
        let id = ProcessId::from_bytes(process);
        let bridge = relay.bridge.clone();
        let rendezvous = Rendezvous::open(relay.domain.rendezvous().into())?;
        if rendezvous.is_alive(id)? {
            return Err(Error::InvalidOption { problem: "that process is on this host" });
        }
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("every kernel has that clock");
        let profile = Profile {
            id,
            tick: TICK,
            whereabouts: Some((pid, host_name.into())),
            started_ns: Some(Duration::from(now).as_nanos() as u64),
        };
        // The limits on what lossy subscribers pin hold for the bridge as a whole.
        let blobs = Blobs { pins: relay.domain.blobs.pins.clone(), ..Blobs::new() };
        let layers: Vec<Arc<dyn Layer>> =
            vec![Arc::new(StandInLayer(bridge.clone())), Arc::new(blobs)];
        let domain = Domain::new(Membership::start(profile, rendezvous, layers)?, LOCAL_DOMAIN);
        domain.set_blob_budget(0)?;
        Ok(Self { domain, bridge, host })
    }

    fn process(&self) -> &Process {
        &self.domain.membership.process
    }

    /// Puts the process's entries back, if the rendezvous has been deleted. Otherwise that waits for the next tick.
    pub fn restore(&self) -> Result<()> {
        self.process().register()
    }

    /// Hangs up in a way that tells the processes here of a death, rather than an outage.
    pub fn end_as_dead(self) {
        self.process().set_last_record(Record::Dying);
    }

    /// A way to deliver a flow from one of the process's workers.
    pub fn feed(&self, opening: &Opening) -> Feed {
        let proxy = Box::new(FeedProxy {
            bridge: self.bridge.clone(),
            host: self.host,
            flow: opening.flow,
        });
        Feed::new(&self.domain, self.bridge.0.for_proxy(opening.sender.clone(), proxy), opening)
    }

    /// What the pool for the process's blobs takes, and may take.
    pub fn pool_usage(&self) -> BlobUsage {
        self.domain.blob_usage().expect("a bridge does not fork")
    }

    /// Bounds the pool. If it is larger already, its unused segments go back to the kernel.
    pub fn set_pool_limit(&self, limit_bytes: usize) {
        self.domain.blobs.store.set_budget(limit_bytes);
    }

    /// Allocates for one of the process's blobs. Gives nothing while memory is short, and fails with
    /// [`Error::OverBudget`] if the blob is larger than the pool's limit.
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
            let name = worker.entry_name();
            if process.rendezvous.is_awaited(Subject::Name(&name)) {
                return Err(process.rendezvous.name_taken(&name));
            }
            process.rendezvous.claim(&name, worker)?;
        }
        names.keep(worker, &self.bridge.0);
        Ok(())
    }

    /// Frees the name, if that worker has it.
    pub fn release_name(&self, worker: &Reference) {
        self.process().release_name(worker);
    }

    /// Puts a posting on a board, in place of the one that this worker has there. With no posting, or one that is
    /// unsound or not for that board, the old one is only withdrawn. Then [tell](Self::tell_of) of the board.
    pub fn post(&self, board: BoardKey, worker: u64, posting: Option<Posting>) -> Result<()> {
        let (process, board) = (self.process(), Board(board));
        if let Some(body) = posting.and_then(|posting| posting.into_checked_body(board, worker)) {
            process.post_item(worker, board, body)?;
        } else {
            process.withdraw_item(worker, board);
        }
        Ok(())
    }

    /// Tells those who follow a board of a change. Returns false if one may have missed that, because it is not back
    /// after a deletion of the rendezvous.
    pub fn tell_of(&self, board: BoardKey) -> bool {
        let (process, board) = (self.process(), Board(board));
        let is_awaited = process.rendezvous.is_awaited(Subject::Board(board, Kind::Listener));
        process.tell_listeners_soon(board);
        !is_awaited
    }

    /// Sends a signal to a process here.
    pub fn signal(&self, to: ProcessKey, worker: u64, signal: Signal) {
        // Only the incarnation is used, so the rest of the reference may as well be the bridge's.
        let incarnation = Incarnation { process: ProcessId::from_bytes(to), worker };
        let own = &self.bridge.0.reference;
        let target = Reference::new(incarnation, own.entry_name(), own.ring(), None);
        self.process().control().signal(&target, signal);
    }

    /// Has an [`Event::CaughtUp`] with this ticket follow all that the stand-in has been sent so far.
    pub fn catch_up(&self, ticket: u64) {
        let (bridge, host) = (self.bridge.clone(), self.host);
        self.process().after_sockets(move |_| bridge.post(Event::CaughtUp { host, ticket }));
    }

    /// Answers an [`Event::Inspect`].
    pub fn report(&self, asker: ProcessKey, report: &[u8]) {
        if let Some(peer) = connect(self.process(), asker) {
            crate::inspect::exchange::send_report(&peer, report);
        }
    }
}
