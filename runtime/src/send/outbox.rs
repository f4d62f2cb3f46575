//! The sending half of a worker. An outbox keeps one link for each receiver, and this file finds or adds the link for a
//! name or a reference. `sender.rs` then sends on that link.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use nearwire_shm::biased::Entered;
use nearwire_shm::ring::Place;

use super::attachments::Spills;
use super::call::Replies;
use super::links::{LinkId, Links};
use super::ring::Ring;
use crate::control::LinkState;
use crate::domain::WorkerState;
use crate::limits::DEFAULT_RING_BYTES;
use crate::message::label::{Caption, Labels};
use crate::service::Endpoint;
use crate::types::address::{Parsed, TargetKind};
use crate::types::wait::{Backoff, Deadline, Look, Spinner};
use crate::{
    Address, Domain, Envelope, Error, Pool, Priority, Reference, Result, Sender, Sent, StopHandle,
    Target, Wait,
};

/// The sending half of a [`Worker`](crate::Worker).
///
/// The first send to a receiver at a priority makes a ring, which takes some system calls. Once the ring has grown to
/// fit its traffic, a send takes no lock, does not allocate, and makes no system call while the receiver is awake.
///
/// Dropping an outbox loses nothing: what was sent is still delivered.
#[derive(Debug)]
pub struct Outbox {
    pub(super) links: Links,
    pub(crate) labels: Labels,
    pub(crate) spills: Spills,
    pub(super) spinner: Spinner,
    /// A buffer that is reused for encoding serde values.
    #[cfg(feature = "serde")]
    pub(super) scratch: Vec<u8>,
    /// Receives the replies to this outbox's calls. The first call makes it.
    pub(super) replies: Option<Box<Replies>>,
    pub(super) options: OutboxOptions,
    pub(super) worker: Arc<WorkerState>,
}

/// The settings of an extra outbox, which a layer opens beside a worker's own. A worker's main outbox has the defaults.
#[derive(Clone, Default)]
pub(crate) struct OutboxOptions {
    /// What each of the outbox's messages gives as its [group](crate::Message::group).
    pub(crate) group: Option<Arc<Address>>,
    /// Tells this outbox's rings from the sender's other rings. Zero for its main outbox.
    pub(crate) stream: u64,
    /// Called when one of the outbox's rings ends, on any thread.
    pub(crate) on_end: Option<Arc<dyn Fn() + Send + Sync>>,
    /// Called when a receiver gives a wake-up that the outbox has asked for, on any thread.
    pub(crate) on_room: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl fmt::Debug for OutboxOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboxOptions").field("group", &self.group).finish_non_exhaustive()
    }
}

impl Outbox {
    pub(crate) fn new(worker: Arc<WorkerState>, wait: Wait, options: OutboxOptions) -> Self {
        Self {
            links: Links::default(),
            labels: Labels::new(options.group.clone()),
            spills: Spills::default(),
            spinner: Spinner::new(wait),
            #[cfg(feature = "serde")]
            scratch: Vec::new(),
            replies: None,
            options,
            worker,
        }
    }

    /// Another outbox of the same worker, with rings of its own.
    pub(crate) fn sibling(&self, options: OutboxOptions) -> Self {
        Self::new(self.worker.clone(), self.spinner.wait(), options)
    }

    /// Adds a link for the caller alone, with lossy rings if `depth` is given. [`to`](Self::to) does not find the link,
    /// which stays until it is [closed](Self::close_link).
    pub(crate) fn open_link(&mut self, receiver: &Reference, depth: Option<u32>) -> LinkId {
        self.links.current = self.links.add_unlisted(receiver, depth);
        self.links.current
    }

    pub(crate) fn close_link(&mut self, link: LinkId) {
        self.links.remove_unlisted(link);
    }

    /// The sender on the link that was opened or used last.
    #[inline(always)]
    pub(crate) fn sender(&mut self) -> Sender<'_> {
        Sender::new(self, false)
    }

    #[inline(always)]
    pub(crate) fn sender_of(&mut self, link: LinkId) -> Sender<'_> {
        self.links.current = link;
        self.sender()
    }

    /// Sends a publisher's message with the count `published` on a link, as an inline record. Gives `None`, having sent
    /// nothing, if the link must first be prepared or the message needs a postmark.
    #[inline(always)]
    pub(crate) fn send_on(
        &mut self,
        link: LinkId,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
        (published, is_batch): (u64, bool),
    ) -> Option<Sent> {
        let ring = self.links.get(link).ring(envelope.priority);
        let mut ring =
            ring.filter(|ring| ring.is_ready_to_publish(caption, payload.len(), published))?;
        let sent = ring.write(caption, envelope, payload);
        if !is_batch {
            ring.announce();
        }
        Some(sent)
    }

    /// The same for a message that has its postmark.
    #[inline(always)]
    pub(crate) fn send_postmarked_on(
        &mut self,
        link: LinkId,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
        is_batch: bool,
    ) -> Option<Sent> {
        self.links.get(link).send_postmarked_at_once(caption, envelope, payload, is_batch)
    }

    /// Reserves an inline record on a link, or gives `None` where [`send_on`](Self::send_on) would. On success the link's
    /// biased lock stays held, so that the service thread cannot free the ring while the caller fills the record.
    #[inline(always)]
    pub(crate) fn begin_on(
        &mut self,
        link: LinkId,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
        published: u64,
    ) -> Option<Place> {
        let ring = self.links.get(link).ring(envelope.priority);
        let ring =
            ring.filter(|ring| ring.is_ready_to_publish(caption, payload_bytes, published))?;
        Some(ManuallyDrop::new(ring).reserve_inline(caption, envelope, payload_bytes).place())
    }

    /// The same for a record that may need a postmark, and so must be [completed](Ring::complete).
    #[inline(always)]
    pub(crate) fn begin_postmarked_on(
        &mut self,
        link: LinkId,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Option<Place> {
        let ring =
            self.links.get(link).ring_for_postmark(caption, envelope.priority, payload_bytes)?;
        Some(ManuallyDrop::new(ring).reserve_postmarked(caption, envelope, payload_bytes))
    }

    /// A link's ring, whose lock must have been [left held](Self::begin_on). Dropping the guard releases the lock.
    #[inline(always)]
    pub(crate) fn held_ring(
        &mut self,
        link: LinkId,
        priority: Priority,
    ) -> Option<Entered<'_, Ring>> {
        self.links
            .get(link)
            .rings
            .enter()
            .narrow(|rings| rings.by_priority[priority as usize].as_mut())
    }

    /// Refuses a payload that is too large for a default ring, and also too large to spill within the blob budget.
    pub(crate) fn check_payload_fits(&self, payload_bytes: usize) -> Result<()> {
        if payload_bytes <= DEFAULT_RING_BYTES {
            return Ok(());
        }
        self.worker.domain.blobs.store.check_fits(payload_bytes, &[])
    }

    /// The incarnation that this outbox's messages come from.
    pub fn reference(&self) -> &Reference {
        &self.worker.endpoint.reference
    }

    pub(crate) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.worker.endpoint
    }

    /// The domain in which bare names are looked for.
    pub fn domain(&self) -> &Domain {
        &self.worker.domain
    }

    /// A pool with this worker's placement. The worker's [stop handle](Self::stop_handle) ends the pool's waits.
    pub fn pool(&self) -> Pool {
        let Domain { membership, blobs, .. } = self.domain();
        Pool::new(membership.clone(), blobs.clone(), self.endpoint().clone())
    }

    /// A handle that ends this worker's waits, in both its inbox and its outbox.
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.worker.endpoint.clone())
    }

    /// Copies a message into the ring to `target`, waiting for room if need be. Short for
    /// [`to`](Self::to) and [`Sender::send`].
    #[inline(always)]
    pub fn send<'t, 'e>(
        &mut self,
        target: impl Into<Target<'t>>,
        envelope: impl Into<Envelope<'e>>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.to(target)?.send(envelope, payload)
    }

    /// Chooses a receiver. A name is looked up on first use, and again after a send has reported its holder's end.
    #[inline(always)]
    pub fn to<'t>(&mut self, target: impl Into<Target<'t>>) -> Result<Sender<'_>> {
        let (found, follows_name) = match target.into().0 {
            TargetKind::Reference(receiver) => match self.links.find(receiver) {
                Some(link) => (link, false),
                None => (self.link_to_reference(receiver)?, false),
            },
            TargetKind::Text(text) => match self.links.find_by_name(text) {
                Some(link) => (link, true),
                None => self.link_to_text(text)?,
            },
        };
        self.links.current = found;
        Ok(Sender::new(self, follows_name))
    }

    /// Waits until a worker holds the name, or a reference is within reach, and gives that incarnation.
    /// After `timeout` it fails with [`Error::NotFound`] or [`Error::Unreachable`]. It looks at least
    /// every 25 ms.
    pub fn wait_for<'t>(
        &mut self,
        target: impl Into<Target<'t>>,
        timeout: Duration,
    ) -> Result<Reference> {
        let (target, deadline, mut backoff) =
            (target.into(), Deadline::after(timeout), Backoff::new());
        loop {
            let ticket = self.worker.endpoint.room.ticket();
            match self.look_for(target, backoff.next(deadline))? {
                Look::Found(found) => return Ok(found),
                Look::Later(interval) => self.worker.endpoint.room.wait(ticket, Some(interval)),
            }
        }
    }

    /// Looks a target up once. If the target is missing, says to look again after `interval`, or fails if there is no
    /// `interval`.
    pub(super) fn look_for(
        &self,
        target: Target<'_>,
        interval: Option<Duration>,
    ) -> Result<Look<Reference>> {
        match self.domain().find(target) {
            Err(Error::NotFound { .. } | Error::Unreachable { .. })
                if self.worker.endpoint.is_stopped() =>
            {
                Err(Error::Stopped)
            }
            Err(error @ (Error::NotFound { .. } | Error::Unreachable { .. })) => {
                interval.map(Look::Later).ok_or(error)
            }
            found => found.map(Look::Found),
        }
    }

    #[cold]
    fn link_to_reference(&mut self, receiver: &Reference) -> Result<LinkId> {
        self.worker.domain.membership.process()?;
        Ok(self.links.find_or_add(receiver))
    }

    /// Finds or adds the link to a name or a printed reference. The flag is true if the text was a name.
    #[inline(never)]
    pub(super) fn link_to_text(&mut self, text: &str) -> Result<(LinkId, bool)> {
        let domain = &self.worker.domain;
        let process = domain.membership.process()?;
        let bare = text.strip_suffix(domain.name()).and_then(|rest| rest.strip_suffix('@'));
        let name = bare.filter(|bare| !bare.contains('@')).unwrap_or(text);
        if let Some(link) = self.links.find_by_name(name) {
            return Ok((link, true));
        }
        let address = match Target::from(text).parse(domain.name())? {
            Parsed::Name(address) => address,
            Parsed::Reference(receiver) => return Ok((self.links.find_or_add(&receiver), false)),
        };
        let receiver = domain.find(&address)?;
        let id = self.links.find_or_add(&receiver);
        let link = self.links.get(id);
        let rings = link.rings.enter();
        // A worker's entry in the rendezvous may outlast the worker by a moment. If the link knows of that end, the
        // name has no holder.
        if matches!(rings.state(), LinkState::Ended(end) if !end.is_cut_off())
            && link.receiver.incarnation() == receiver.incarnation()
        {
            return Err(process.rendezvous.not_found(address));
        }
        drop(rings);
        self.links.name(id, name);
        Ok((id, true))
    }
}

/// Closes the rings before the worker's state is dropped, so that each receiver learns that its ring has ended before
/// it learns that the worker has.
impl Drop for Outbox {
    fn drop(&mut self) {
        self.links = Links::default();
    }
}
