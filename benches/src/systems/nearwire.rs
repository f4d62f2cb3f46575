//! nearwire, through its public API, with no option set but the way to wait.

use anyhow::Result;
use nearwire::{Domain, Envelope, Inbox, Message, Pool, Priority, Reference, Sender, Worker};

use super::LINE_BYTES;
use crate::payload::{FRAME_BYTES, FRAMES_IN_FLIGHT, SMALL_BYTES, Stamp};
use crate::protocol::{PATIENCE, Wait};
use crate::side::{BATCH, Link, Side};

const ACTION: &str = "measure";

pub fn run<const BYTES: usize>(side: &mut Side) -> Result<()> {
    connect(side, |side, link, _| side.serve::<BYTES>(link))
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
    let domain = Domain::builder().rendezvous(side.setup.folder.join("rendezvous")).join()?;
    connect_in(side, domain, serve)
}

pub fn connect_in(
    side: &mut Side,
    domain: Domain,
    serve: impl FnOnce(&mut Side, Nearwire<'_>, Pool) -> Result<()>,
) -> Result<()> {
    let role = side.setup.role;
    let worker = domain.worker(role.name());
    let worker = match side.setup.wait {
        Wait::Spin | Wait::SpinOnPause => worker.wait(nearwire::Wait::Spin),
        Wait::Default => worker,
        Wait::Sleep => worker.wait(nearwire::Wait::Sleep),
    };
    let (inbox, mut outbox) = worker.open()?.split();
    side.meet()?;
    let peer = outbox.wait_for(role.other().name(), PATIENCE)?;
    let pool = outbox.pool();
    let mut sender = outbox.to(&peer)?;
    sender.link(Priority::Normal)?;
    let link = Nearwire { inbox, sender, domain, peer: &peer, others: Vec::new(), linked: 0 };
    serve(side, link, pool)
}

pub struct Nearwire<'a> {
    inbox: Inbox,
    sender: Sender<'a>,
    domain: Domain,
    peer: &'a Reference,
    /// The further senders, of which the first `linked` have sent their message.
    others: Vec<Worker>,
    linked: usize,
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

    fn open_senders(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.others.push(self.domain.unnamed().open()?);
        }
        Ok(())
    }

    fn link_senders(&mut self, stamp: Stamp) -> Result<()> {
        for worker in &mut self.others[self.linked..] {
            worker.send(self.peer, ACTION, &stamp.to_bytes::<BYTES>())?;
        }
        self.linked = self.others.len();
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
