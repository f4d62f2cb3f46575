//! nearwire, through its public API, with no option set but the way to wait.

use anyhow::{Result, ensure};
use nearwire::{
    Domain, Envelope, Inbox, Message, Placement, Pool, Priority, Reference, Sender, Worker,
    WorkerBuilder,
};

use super::LINE_BYTES;
use crate::payload::{FRAME_BYTES, FRAMES_IN_FLIGHT, Opening, SMALL_BYTES, Size, Stamp};
use crate::protocol::{PATIENCE, Role, Wait};
use crate::side::{BATCH, Door, Link, Side};
use crate::sites::Site;

const ACTION: &str = "measure";

const LARGE_RING_BYTES: usize = 4 << 20;

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    connect(side, |side, link, _| side.serve::<BYTES>(link))
}

/// As [`run`], on two nodes, once the kernel has said that the ring is where it should be.
pub fn run_placed(side: &mut Side, site: Site) -> Result<()> {
    let role = side.setup.role;
    crate::cpus::confine(&[site.choose(&side.setup.cpus, role)?.0])?;
    connect(side, |side, mut link, _| {
        let (pages, (_, node)) =
            (link.sender.pages(Priority::Normal)?, site.choose(&side.setup.cpus, role.other())?);
        ensure!(
            pages.only_node() == Some(node),
            "the ring has {pages}, and not all on node {node}"
        );
        side.serve::<SMALL_BYTES>(link)
    })
}

pub fn run_door(side: &mut Side, opening: Opening) -> Result<()> {
    let mut builder = join(side)?.worker(side.setup.role.name()).wait(nearwire::Wait::Spin);
    if opening == Opening::LargeRing {
        builder = builder.ring_bytes(LARGE_RING_BYTES);
    }
    let worker = builder.open()?;
    side.meet()?;
    side.serve_door(Opener { worker, opening, next: None })
}

struct Opener {
    worker: Worker,
    opening: Opening,
    /// One that has no link yet.
    next: Option<Worker>,
}

impl Door for Opener {
    type Sender = Worker;

    fn prepare(&mut self) -> Result<()> {
        let open = || self.worker.domain().unnamed().open();
        self.next = (self.opening == Opening::Sender).then(open).transpose()?;
        Ok(())
    }

    fn open(&mut self, payload: &[u8; SMALL_BYTES]) -> Result<Worker> {
        let mut worker =
            self.next.take().map_or_else(|| self.worker.domain().unnamed().open(), Ok)?;
        worker.to(Role::Follower.name())?.send(ACTION, payload)?;
        Ok(worker)
    }

    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        read(self.worker.recv()?.payload());
        Ok(())
    }
}

pub fn join(side: &Side) -> Result<Domain> {
    Ok(Domain::builder().rendezvous(side.setup.folder.join("rendezvous")).join()?)
}

pub fn with_wait(worker: WorkerBuilder, wait: Wait) -> WorkerBuilder {
    match wait {
        Wait::Spin | Wait::SpinOnPause => worker.wait(nearwire::Wait::Spin),
        Wait::Default => worker,
        Wait::Sleep => worker.wait(nearwire::Wait::Sleep),
    }
}

/// Sends the first `BYTES` of blobs of `blob_bytes`, or else small messages. Receives either.
pub fn run_blobs<const BYTES: usize>(side: &mut Side, blob_bytes: Option<usize>) -> Result<()> {
    connect(side, |side, link, pool| serve_blobs::<BYTES>(side, link, pool, blob_bytes))
}

pub fn serve_blobs<const BYTES: usize>(
    side: &mut Side,
    link: Nearwire<'_>,
    pool: Pool,
    blob_bytes: Option<usize>,
) -> Result<()> {
    if BYTES == FRAME_BYTES {
        link.domain.set_blob_budget(FRAMES_IN_FLIGHT * FRAME_BYTES)?;
    }
    side.serve::<BYTES>(Blobs { link, pool, blob_bytes })
}

fn connect(
    side: &mut Side,
    serve: impl FnOnce(&mut Side, Nearwire<'_>, Pool) -> Result<()>,
) -> Result<()> {
    connect_in(side, join(side)?, serve)
}

pub fn connect_in(
    side: &mut Side,
    domain: Domain,
    serve: impl FnOnce(&mut Side, Nearwire<'_>, Pool) -> Result<()>,
) -> Result<()> {
    let role = side.setup.role;
    let worker = with_wait(domain.worker(role.name()), side.setup.wait);
    let worker = match side.setup.size {
        Size::Placed(site) => {
            worker.placement(Placement::Strict(site.choose(&side.setup.cpus, role)?.1))
        }
        _ => worker,
    };
    let (inbox, mut outbox) = worker.open()?.split();
    side.meet()?;
    let peer = outbox.wait_for(role.other().name(), PATIENCE)?;
    let pool = outbox.pool();
    let mut sender = outbox.to(&peer)?;
    sender.prepare(Priority::Normal)?;
    let link = Nearwire { inbox, sender, domain, peer: &peer, others: Vec::new() };
    serve(side, link, pool)
}

pub struct Nearwire<'a> {
    inbox: Inbox,
    sender: Sender<'a>,
    domain: Domain,
    peer: &'a Reference,
    /// The further senders.
    others: Vec<Worker>,
}

impl<const BYTES: usize> Link<BYTES> for Nearwire<'_> {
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
        self.inbox.recv_batch(BATCH, |message: &Message| read(message.payload()))?;
        Ok(())
    }

    fn add_sender(&mut self, stamp: Stamp) -> Result<()> {
        let mut worker = self.domain.unnamed().open()?;
        worker.send(self.peer, ACTION, &stamp.to_bytes::<BYTES>())?;
        self.others.push(worker);
        Ok(())
    }
}

struct Blobs<'a> {
    link: Nearwire<'a>,
    pool: Pool,
    blob_bytes: Option<usize>,
}

impl<const BYTES: usize> Link<BYTES> for Blobs<'_> {
    #[inline(always)]
    fn send(&mut self, stamp: Stamp) -> Result<()> {
        let Some(blob_bytes) = self.blob_bytes else {
            return Link::<SMALL_BYTES>::send(&mut self.link, stamp);
        };
        let mut blob = self.pool.allocate(blob_bytes)?;
        stamp.write(&mut blob[..BYTES.max(LINE_BYTES)]);
        self.link.sender.send(Envelope::new(ACTION).blobs(&[blob.freeze()]), b"")?;
        Ok(())
    }

    #[inline(always)]
    fn recv(&mut self, mut read: impl FnMut(&[u8])) -> Result<()> {
        let message = self.link.inbox.recv()?;
        read(match message.blobs() {
            [blob] => &blob.bytes()?[..BYTES],
            _ => message.payload(),
        });
        Ok(())
    }
}
