//! nearwire, through its public API, with no option set but the way to wait.

use anyhow::{Result, ensure};
use nearwire::{
    Domain, Envelope, Inbox, Message, Placement, Pool, Priority, Reference, Sender, Worker,
    WorkerBuilder,
};

use crate::numa::NumaLayout;
use crate::os::cpus::pin_to;
use crate::payload::{CACHE_LINE_BYTES, FRAME_BYTES, FRAMES_IN_FLIGHT, SMALL_BYTES, Stamp};
use crate::protocol::{Role, Setup, TIMEOUT, Wait};
use crate::scenario::{NewSender, RingNode, Scenario};
use crate::side::{Connection, MAX_BATCH, SenderFactory, Side};

const ACTION: &str = "measure";

/// The size of ring that a recorder allows.
const LARGE_RING_BYTES: usize = 4 << 20;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    connect(side, |side, connection, _| side.serve::<BYTES>(connection))
}

/// As [`run`], on two NUMA nodes. It fails unless the kernel has put the ring where it was asked
/// to.
pub fn run_numa(side: &mut Side, ring_node: RingNode) -> Result<()> {
    let role = side.setup.role;
    let layout = NumaLayout::choose(&side.setup.cpus, ring_node)?;
    pin_to(&[layout.cpu_of(role)])?;
    connect(side, |side, mut connection, _| {
        let pages = connection.sender.pages(Priority::Normal)?;
        let node = layout.node_of_ring_to(role.other());
        ensure!(
            pages.only_node() == Some(node),
            "the ring has {pages}, and not all on node {node}"
        );
        side.serve::<SMALL_BYTES>(connection)
    })
}

pub fn run_new_senders(side: &mut Side, kind: NewSender) -> Result<()> {
    let mut builder =
        join_domain(&side.setup)?.worker(side.setup.role.name()).wait(nearwire::Wait::Spin);
    if kind == NewSender::LargeRing {
        builder = builder.ring_bytes(LARGE_RING_BYTES);
    }
    let worker = builder.open()?;
    side.wait_for_other_side()?;
    side.serve_new_senders(WorkerFactory { worker, kind, prepared: None })
}

struct WorkerFactory {
    worker: Worker,
    kind: NewSender,
    /// A worker for the next sender, if opening the worker is not to be timed.
    prepared: Option<Worker>,
}

impl SenderFactory for WorkerFactory {
    type Sender = Worker;

    fn prepare(&mut self) -> Result<()> {
        if self.kind == NewSender::InOpenWorker {
            self.prepared = Some(self.worker.domain().unnamed().open()?);
        }
        Ok(())
    }

    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Worker> {
        let mut worker =
            self.prepared.take().map_or_else(|| self.worker.domain().unnamed().open(), Ok)?;
        worker.to(Role::Follower.name())?.send(ACTION, payload)?;
        Ok(worker)
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        read(self.worker.recv()?.payload());
        Ok(())
    }
}

pub fn join_domain(setup: &Setup) -> Result<Domain> {
    Ok(Domain::builder().rendezvous(setup.rendezvous()).join()?)
}

pub fn with_wait(worker: WorkerBuilder, wait: Wait) -> WorkerBuilder {
    match wait {
        Wait::Spin | Wait::SpinOnPause => worker.wait(nearwire::Wait::Spin),
        Wait::Default | Wait::Asyncio => worker,
        Wait::Sleep => worker.wait(nearwire::Wait::Sleep),
    }
}

/// Sends blobs of `blob_bytes`, or small messages if that is none, and receives either. Only the
/// first `BYTES` of a blob are checked.
pub fn run_blobs<const BYTES: usize>(side: &mut Side, blob_bytes: Option<usize>) -> Result<()> {
    connect(side, |side, connection, pool| serve_blobs::<BYTES>(side, connection, pool, blob_bytes))
}

pub fn serve_blobs<const BYTES: usize>(
    side: &mut Side,
    connection: Nearwire<'_>,
    pool: Pool,
    blob_bytes: Option<usize>,
) -> Result<()> {
    if BYTES == FRAME_BYTES {
        connection.domain.set_blob_budget(FRAMES_IN_FLIGHT * FRAME_BYTES)?;
    }
    side.serve::<BYTES>(Blobs { connection, pool, blob_bytes })
}

fn connect(
    side: &mut Side,
    serve: impl FnOnce(&mut Side, Nearwire<'_>, Pool) -> Result<()>,
) -> Result<()> {
    connect_in(side, join_domain(&side.setup)?, serve)
}

/// Opens this side's worker in `domain`, links it to the other side's, and calls `serve`. It cannot
/// return the connection instead, because a `Sender` borrows its outbox.
pub fn connect_in(
    side: &mut Side,
    domain: Domain,
    serve: impl FnOnce(&mut Side, Nearwire<'_>, Pool) -> Result<()>,
) -> Result<()> {
    let role = side.setup.role;
    let mut worker = with_wait(domain.worker(role.name()), side.setup.wait);
    if let Scenario::Numa(ring_node) = side.setup.scenario {
        let node = NumaLayout::choose(&side.setup.cpus, ring_node)?.node_of_ring_to(role);
        worker = worker.placement(Placement::Strict(node));
    }
    let (inbox, mut outbox) = worker.open()?.split();
    side.wait_for_other_side()?;
    let peer = outbox.wait_for(role.other().name(), TIMEOUT)?;
    let pool = outbox.pool();
    let mut sender = outbox.to(&peer)?;
    sender.prepare(Priority::Normal)?;
    let connection = Nearwire { inbox, sender, domain, peer: &peer, idle_senders: Vec::new() };
    serve(side, connection, pool)
}

pub struct Nearwire<'a> {
    inbox: Inbox,
    sender: Sender<'a>,
    domain: Domain,
    peer: &'a Reference,
    /// The workers that `add_sender` has opened.
    idle_senders: Vec<Worker>,
}

impl<const BYTES: usize> Connection<BYTES> for Nearwire<'_> {
    /// Small payloads go by copy, as most callers send them, and large ones are written in place.
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        if BYTES <= SMALL_BYTES {
            self.sender.send(ACTION, &stamp.to_bytes::<BYTES>())?;
        } else {
            let mut slot = self.sender.reserve(ACTION, BYTES)?;
            stamp.write(&mut slot[..BYTES]);
            slot.commit();
        }
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        read(self.inbox.recv()?.payload());
        Ok(())
    }

    #[inline(always)]
    fn recv_batch(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        self.inbox.recv_batch(MAX_BATCH, |message: &Message| read(message.payload()))?;
        Ok(())
    }

    fn add_sender(&mut self, stamp: Stamp) -> Result<()> {
        let mut worker = self.domain.unnamed().open()?;
        worker.send(self.peer, ACTION, &stamp.to_bytes::<BYTES>())?;
        self.idle_senders.push(worker);
        Ok(())
    }
}

struct Blobs<'a> {
    connection: Nearwire<'a>,
    pool: Pool,
    blob_bytes: Option<usize>,
}

impl<const BYTES: usize> Connection<BYTES> for Blobs<'_> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let Some(blob_bytes) = self.blob_bytes else {
            return Connection::<SMALL_BYTES>::send(&mut self.connection, stamp);
        };
        let mut blob = self.pool.allocate(blob_bytes)?;
        stamp.write(&mut blob[..BYTES.max(CACHE_LINE_BYTES)]);
        self.connection.sender.send(Envelope::new(ACTION).blobs(&[blob.freeze()]), b"")?;
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let message = self.connection.inbox.recv()?;
        read(match message.blobs() {
            [blob] => &blob.bytes()?[..BYTES],
            _ => message.payload(),
        });
        Ok(())
    }
}
