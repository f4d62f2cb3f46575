//! Opening a worker.

use super::NameFirst;
use crate::limits::{DEFAULT_RING_BYTES, MAX_RING_BYTES, MIN_RING_BYTES};
use crate::send::OutboxOptions;
use crate::types::reference::{Guest, RingSpec};
use crate::{
    Address, Domain, Error, Inbox, Outbox, Placement, Reference, Result, Wait, Worker, numa,
};

impl Domain {
    /// Starts setting up a worker with a name.
    pub fn worker(&self, name: &str) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), Some(name))
    }

    /// Starts setting up a worker that only its reference reaches. It costs no entry in the
    /// rendezvous.
    pub fn unnamed(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.clone(), None)
    }
}

/// Sets a worker up. The options for rings are those for rings *to* it.
#[derive(Debug)]
#[must_use]
pub struct WorkerBuilder {
    domain: Domain,
    name: Option<String>,
    placement: Option<Placement>,
    ring_bytes: usize,
    huge_pages: bool,
    send_times: bool,
    wait: Wait,
    /// Whether it takes the rings of guests.
    pub(crate) is_system: bool,
}

const HUGE_PAGE_BYTES: usize = 2 << 20;

impl WorkerBuilder {
    pub(crate) fn new(domain: Domain, name: Option<&str>) -> Self {
        Self {
            domain,
            name: name.map(str::to_owned),
            placement: None,
            ring_bytes: DEFAULT_RING_BYTES,
            huge_pages: false,
            send_times: false,
            wait: Wait::default(),
            is_system: false,
        }
    }

    /// Where rings go. The default prefers the node that the opening thread runs on, so pin that
    /// thread first, with [`numa::pin_to_cpu`] or [`numa::pin_to_node`].
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Short for a [`Placement::Preferred`].
    pub fn node(self, node: u32) -> Self {
        self.placement(Placement::Preferred(node))
    }

    /// The size that each ring may grow to, within the [`limits`](crate::limits), rounded up to 4 KiB. A payload
    /// of half of it or more travels as a blob.
    pub fn ring_bytes(self, ring_bytes: usize) -> Self {
        Self { ring_bytes, ..self }
    }

    /// Backs rings with huge pages, and rounds their size up to 2 MiB.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// Has each message to the worker bring its [send time](crate::Message::sent_ns). That costs its sender one reading
    /// of the clock.
    pub fn send_times(self, send_times: bool) -> Self {
        Self { send_times, ..self }
    }

    /// How the worker waits.
    pub fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    /// Opens the worker. Others can reach it from the moment that this returns.
    pub fn open(self) -> Result<Worker> {
        let Self { domain, name, placement, ring_bytes, huge_pages, send_times, wait, is_system } =
            self;
        domain.check_process()?;
        let address = match &name {
            Some(name) => Address::new(name, domain.name())?,
            None => Address::unchecked("", domain.name()),
        };
        if !(MIN_RING_BYTES..=MAX_RING_BYTES).contains(&ring_bytes) {
            return Err(Error::InvalidRingSize { bytes: ring_bytes });
        }
        let bytes =
            ring_bytes.next_multiple_of(if huge_pages { HUGE_PAGE_BYTES } else { MIN_RING_BYTES });
        let placement = placement.unwrap_or_else(|| Placement::Preferred(numa::current_node()));
        let ring = RingSpec { bytes, placement, huge_pages, send_times };
        let incarnation = domain.next_incarnation();
        let guest = is_system.then_some(Guest {
            system: incarnation.worker,
            threshold: 1,
            limit: 1,
            moves: None,
        });

        // The inbox comes first: a sender may link as soon as the name is there.
        let inbox = Inbox::open(domain, Reference::new(incarnation, address, ring, guest), wait)?;
        let worker = inbox.worker().clone();
        worker
            .domain
            .membership
            .process
            .claim_name(&worker.endpoint.reference, &worker.endpoint)?;
        Ok(Worker {
            name: NameFirst(Some(worker.clone())),
            inbox,
            outbox: Outbox::new(worker, wait, OutboxOptions::default()),
        })
    }
}
