//! The ways to send on one link, from the quickest to the most general.

use std::any::type_name;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use nearwire_shm::biased::{Entered, enter_or_give_back};
use nearwire_shm::ring::Kind;

use super::attachments::Shape;
use super::link::{Link, Occupancy, Rings};
use super::ring::Ring;
use super::slot::Begun;
use crate::control::LinkState;
use crate::limits::MAX_ALIGN_BYTES;
use crate::message::label::{Caption, Label, Way};
use crate::{
    Envelope, Error, Outbox, PayloadType, PlainSlot, Priority, Progress, Reference, Result, Sent,
    Slot, Typed, WhenFull, numa,
};

/// The ways to send to one receiver. It comes from [`Outbox::to`], and is free to make again.
///
/// ```no_run
/// use nearwire::WhenFull;
/// # let mut worker = nearwire::Worker::unnamed()?;
/// let mut viewer = worker.to("viewer")?.when_full(WhenFull::Drop);
/// viewer.send("pose", b"by copy")?;
///
/// let mut slot = viewer.reserve("pose", 1024)?;
/// slot[..8].copy_from_slice(b"in place");
/// slot.truncate(8);
/// slot.commit();
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Debug)]
pub struct Sender<'a> {
    /// Its current link is the one to send on.
    pub(super) outbox: &'a mut Outbox,
    /// Whether it goes on to the successor after reporting an end.
    pub(super) follows_name: bool,
    pub(super) when_full: WhenFull,
    pub(super) is_batch: bool,
    /// Whether a ring that it makes has its full size from the start.
    pub(super) makes_whole_rings: bool,
}

impl<'a> Sender<'a> {
    #[inline(always)]
    pub(super) fn new(outbox: &'a mut Outbox, follows_name: bool) -> Self {
        Self {
            outbox,
            follows_name,
            when_full: WhenFull::default(),
            is_batch: false,
            makes_whole_rings: false,
        }
    }

    /// Chooses what happens when a ring is full. The default is to wait.
    #[inline]
    #[must_use]
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Makes the ring for a priority now, at its full size. That spares the first message some work, and later ones
    /// the system calls by which a ring grows.
    pub fn prepare(&mut self, priority: Priority) -> Result<()> {
        Sender { makes_whole_rings: true, ..self.reborrow() }.make_ring(priority)?;
        match self.link().ring(priority) {
            Some(mut ring) => {
                ring.writer.allocate_all().map_err(|error| Error::segment("growing a ring", error))
            }
            // It has ended meanwhile, which the next send reports.
            None => Ok(()),
        }
    }

    /// Makes the ring for a priority, unless it is there.
    pub(crate) fn make_ring(&mut self, priority: Priority) -> Result<()> {
        if self.ring_bytes(priority).is_some() {
            return Ok(());
        }
        // There is no message to count as dropped.
        let when_full =
            if self.when_full == WhenFull::Drop { WhenFull::Fail } else { self.when_full };
        self.reborrow()
            .when_full(when_full)
            .reserve(Envelope::new("").priority(priority), 0)
            .map(drop)
    }

    /// Copies a message into the ring. Once this returns, it outlives this process.
    #[inline(always)]
    pub fn send<'e>(&mut self, envelope: impl Into<Envelope<'e>>, payload: &[u8]) -> Result<Sent> {
        let envelope = envelope.into();
        if let Some(sent) = self.send_quickly(&envelope, payload) {
            return Ok(sent);
        }
        // Copies, or the originals would be put on the stack before each send.
        self.reborrow().send_otherwise(&Envelope { ..envelope }, payload)
    }

    /// Sends a message that has a quick [`Way`], if that needs no preparing.
    #[inline(always)]
    pub(crate) fn send_quickly(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> Option<Sent> {
        let (Envelope { action, flag, priority, .. }, is_batch) = (*envelope, self.is_batch);
        match envelope.way(payload.len()) {
            Way::Short => self.link().send_at_once(
                Caption::with_default_label(envelope),
                envelope,
                payload,
                is_batch,
            ),
            Way::Long => send_long(self.link(), action, payload, flag, priority, is_batch),
            Way::Typed => {
                let caption = self.outbox.labels.recent_caption(envelope)?;
                self.link().send_at_once(caption, envelope, payload, is_batch)
            }
            Way::TypedLong => {
                let label = self.outbox.labels.recent_caption(envelope)?.label;
                send_typed_long(self.link(), label, action, payload, (flag, priority), is_batch)
            }
            Way::Other => None,
        }
    }

    /// Sends any inline record, if that needs no preparing.
    #[inline(always)]
    pub(crate) fn send_at_once(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> Option<Sent> {
        let (caption, is_batch) =
            (self.outbox.labels.caption_if_inline(envelope, payload.len())?, self.is_batch);
        let link = self.link();
        if envelope.postmark.is_none()
            && let Some(sent) = link.send_at_once(caption, envelope, payload, is_batch)
        {
            return Some(sent);
        }
        // Copies, or the originals would be put on the stack before each send.
        send_postmarked(link, Caption { ..caption }, &Envelope { ..*envelope }, payload, is_batch)
    }

    #[inline(never)]
    fn send_otherwise(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> Result<Sent> {
        let sent = match envelope.way(payload.len()) {
            Way::Short => self.send_short_with_postmark(envelope, payload),
            _ => self.send_at_once(envelope, payload),
        };
        match sent {
            Some(sent) => Ok(sent),
            None => self.prepare_and_send(envelope, payload),
        }
    }

    /// As [`send_at_once`](Self::send_at_once), for a [short](Way::Short) message. The usual reason why that has not been
    /// sent quickly is that its receiver asks for send times.
    #[inline(never)]
    fn send_short_with_postmark(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<Sent> {
        let (short, is_batch) = (envelope.if_short(payload.len())?, self.is_batch);
        let caption = Caption::with_default_label(&short);
        self.link().send_postmarked_at_once(caption, &short, payload, is_batch)
    }

    /// As [`send_at_once`](Self::send_at_once), for a message with pooled blobs.
    #[inline(always)]
    pub(super) fn send_attachments_at_once(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<Sent> {
        if envelope.blobs.is_empty() || envelope.check(payload.len()).is_err() {
            return None;
        }
        let Outbox { links, labels, worker, .. } = &mut *self.outbox;
        let (caption, link, blobs) =
            (labels.caption(envelope, payload.len())?, links.current_mut(), &worker.domain.blobs);
        let shape =
            Shape::of(payload.len(), envelope.blobs.len(), link.receiver.max_inline_bytes());
        let is_ready = |ring: &Entered<'_, Ring>| {
            shape.kind == Kind::Attachments
                && ring.is_ready_for_postmark(caption, shape.record_bytes)
        };
        let mut ring = link.ring(envelope.priority).filter(is_ready)?;
        let sent =
            ring.write_attachments(&blobs.loans, caption, envelope, payload, shape.record_bytes)?;
        if !self.is_batch {
            ring.announce();
        }
        drop(ring);
        blobs.stock_up_after(envelope.blobs);
        Some(sent)
    }

    #[cold]
    #[inline(never)]
    fn prepare_and_send(&mut self, envelope: &Envelope<'_>, payload: &[u8]) -> Result<Sent> {
        if let Some(sent) = self.send_attachments_at_once(envelope, payload) {
            return Ok(sent);
        }
        if !self.make_ready(*envelope, payload.len())? {
            return Ok(Sent::DROPPED);
        }
        Ok(self.prepared_slot(*envelope, payload.len()).fill(payload))
    }

    /// Lends the place of a payload in the ring, to write and then [commit](Slot::commit).
    #[inline(always)]
    pub fn reserve<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload_bytes: usize,
    ) -> Result<Slot<'_>> {
        self.reborrow().into_slot(envelope.into(), payload_bytes)
    }

    /// As [`reserve`](Self::reserve), for a slot that outlives this sender.
    #[inline(always)]
    pub(super) fn into_slot(
        self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Slot<'a>> {
        let Self { mut outbox, follows_name, when_full, is_batch, makes_whole_rings } = self;
        if let Some(caption) = outbox.labels.short_caption(&envelope, payload_bytes) {
            let entered = enter_or_give_back(
                outbox,
                #[inline(always)]
                |outbox| {
                    outbox.links.current_mut().ready_ring(caption, envelope.priority, payload_bytes)
                },
            );
            match entered {
                Ok(mut ring) => {
                    let place = ring.reserve_inline(caption, &envelope, payload_bytes).place();
                    return Ok(Slot::inline(ring, place, payload_bytes, is_batch));
                }
                Err(given_back) => outbox = given_back,
            }
        }
        // Copies, or the originals would be put on the stack before each reservation.
        let record = Sender { outbox, follows_name, when_full, is_batch, makes_whole_rings }
            .begin_otherwise(&Envelope { ..envelope }, payload_bytes)?;
        Ok(Slot::begun(outbox, envelope.priority, record, payload_bytes, is_batch))
    }

    /// Begins any record, and leaves its ring held.
    #[inline(never)]
    fn begin_otherwise(&mut self, envelope: &Envelope<'_>, payload_bytes: usize) -> Result<Begun> {
        let outbox = &mut *self.outbox;
        if let Some(caption) = outbox.labels.caption_if_inline(envelope, payload_bytes) {
            if envelope.postmark.is_none()
                && let Some(ring) =
                    outbox.links.current_mut().ready_ring(caption, envelope.priority, payload_bytes)
            {
                let mut held = ManuallyDrop::new(ring);
                let place = held.reserve_inline(caption, envelope, payload_bytes).place();
                return Ok(Begun { place, shape: None });
            }
            let link = outbox.links.current;
            if let Some(place) = outbox.begin_postmarked_on(link, caption, envelope, payload_bytes)
            {
                return Ok(Begun { place, shape: Some(Shape::of(payload_bytes, 0, usize::MAX)) });
            }
        }
        if !self.make_ready(*envelope, payload_bytes)? {
            return Err(self.full());
        }
        Ok(self.begin_prepared(envelope, payload_bytes))
    }

    #[cold]
    fn begin_prepared(&mut self, envelope: &Envelope<'_>, payload_bytes: usize) -> Begun {
        let link = self.link();
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), link.receiver.max_inline_bytes());
        let ring = link.rings.hold().by_priority[envelope.priority as usize].as_mut();
        let ring = ring.expect("a prepared ring is held");
        let place = ring.reserve_prepared(shape.kind, envelope, payload_bytes, shape.record_bytes);
        Begun { place, shape: Some(shape) }
    }

    /// Copies a plain value into the ring, for [`Message::plain`](crate::Message::plain).
    #[inline(always)]
    pub fn send_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        check_alignment::<T>()?;
        self.send(envelope, bytemuck::bytes_of(value))
    }

    /// Lends the place of a plain value in the ring, so that it is never on the stack.
    #[inline(always)]
    pub fn reserve_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainSlot<'_, T>> {
        check_alignment::<T>()?;
        self.reserve(envelope, size_of::<T>()).map(PlainSlot::new)
    }

    /// Copies a value into the ring with its declared type, for
    /// [`Message::typed`](crate::Message::typed).
    #[inline(always)]
    pub fn send_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        self.send_plain(envelope.into().payload_type(PayloadType::of::<T>()), value)
    }

    /// As [`reserve_plain`](Self::reserve_plain), with the declared type.
    #[inline(always)]
    pub fn reserve_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainSlot<'_, T>> {
        self.reserve_plain(envelope.into().payload_type(PayloadType::of::<T>()))
    }

    /// Sends a value as CBOR, for [`Message::decode`](crate::Message::decode).
    #[cfg(feature = "serde")]
    pub fn send_serde<'e, T: serde::Serialize + ?Sized>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        let bytes = self.encode(value)?;
        let sent = self.send(envelope, &bytes);
        self.recycle(bytes);
        sent
    }

    #[cfg(feature = "serde")]
    pub(super) fn encode<T: serde::Serialize + ?Sized>(&mut self, value: &T) -> Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.outbox.scratch);
        crate::types::cbor::encode_payload(value, &mut bytes)?;
        Ok(bytes)
    }

    #[cfg(feature = "serde")]
    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        bytes.shrink_to(self.receiver().ring_bytes());
        self.outbox.scratch = bytes;
    }

    /// Starts a series of sends that call the receiver's attention only once: when the batch is
    /// dropped, or a ring fills. Until then it may not see them, whatever their priority, so keep
    /// a batch short-lived.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch(self.reborrow().unannounced())
    }

    /// As a [batch](Self::batch), but the caller must [`announce`](Self::announce).
    #[inline(always)]
    pub(crate) fn unannounced(self) -> Self {
        Self { is_batch: true, ..self }
    }

    /// With `true`, sends as a [batch](Self::batch) does, for code that cannot keep a [`Batch`] between its sends, such
    /// as a binding. The receiver may not see the messages until a batch to it is dropped, which may be an empty one.
    #[inline(always)]
    #[must_use]
    pub fn batched_if(self, is_batch: bool) -> Self {
        Self { is_batch, ..self }
    }

    /// Sees to it that the receiver will find all that has been sent.
    #[inline]
    pub(crate) fn announce(&mut self) {
        self.link().announce();
    }

    /// The same for one priority.
    #[inline]
    pub(crate) fn announce_at(&mut self, priority: Priority) {
        if let Some(mut ring) = self.link().ring(priority) {
            ring.announce();
        }
    }

    /// Writes any record into the ring that has been made for the normal priority, if that has room.
    #[cfg(fuzzing)]
    pub fn forge(
        &mut self,
        kind: u8,
        label: u16,
        action: &str,
        (flag, tag): (i64, u64),
        payload: &[u8],
    ) {
        use nearwire_shm::ring::{Header, MAX_ACTION_BYTES, room_bytes};
        let kinds = [
            Kind::Message,
            Kind::Definition,
            Kind::Attachments,
            Kind::Spill,
            Kind::Token,
            Kind::Description,
        ];
        let header = Header { kind: kinds[usize::from(kind) % kinds.len()], label, flag };
        if let Some(mut ring) = self.link().ring(Priority::Normal)
            && action.len() <= MAX_ACTION_BYTES
            && ring.writer.has_room(room_bytes(action, payload.len()))
        {
            let mut reservation = ring.writer.reserve(header, action, payload.len());
            // Over an action, a tag makes bytes that may be no text.
            if tag != 0 {
                reservation.set_tag(tag);
            }
            reservation.send(payload);
        }
    }

    /// The incarnation that messages go to now.
    #[inline]
    pub fn receiver(&self) -> &Reference {
        &self.outbox.links.current().receiver
    }

    /// How many messages to this receiver were dropped under [`WhenFull::Drop`].
    pub fn dropped(&self) -> u64 {
        self.outbox.links.current().dropped
    }

    /// How far the receiver has come. Asking often slows a busy one.
    pub fn progress(&self) -> Progress {
        self.outbox.links.current().rings.look(Rings::progress).unwrap_or_default()
    }

    /// Whether the link has found that its receiver has ended, and is not merely out of reach.
    pub(crate) fn has_ended_for_good(&self) -> bool {
        let state = self.outbox.links.current().rings.look(Rings::state);
        matches!(state, Some(LinkState::Ended(end)) if !end.is_cut_off())
    }

    pub(crate) fn occupancy(&self) -> Occupancy {
        self.outbox.links.current().rings.look(Rings::occupancy).unwrap_or_default()
    }

    /// Asks the kernel where the pages of a ring are, having [prepared](Self::prepare) it.
    pub fn pages(&mut self, priority: Priority) -> Result<numa::Pages> {
        loop {
            self.prepare(priority)?;
            // If the ring has ended meanwhile, the next turn reports that.
            if let Some(ring) = self.link().ring(priority) {
                let pages = ring.writer.segment().pages();
                return pages.map_err(|error| Error::segment("reading a ring's placement", error));
            }
        }
    }

    /// Whether a message can be sent with no preparing, whatever its postmark.
    #[inline]
    pub(crate) fn is_ready(&mut self, envelope: &Envelope<'_>, payload_bytes: usize) -> bool {
        let caption = self.outbox.labels.caption_if_inline(envelope, payload_bytes);
        caption.is_some_and(|caption| {
            self.link().ring_for_postmark(caption, envelope.priority, payload_bytes).is_some()
        })
    }

    /// The message must have been [prepared](Self::try_prepare).
    #[inline]
    pub(super) fn prepared_slot(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Slot<'_> {
        let record = self.begin_prepared(&envelope, payload_bytes);
        Slot::begun(self.outbox, envelope.priority, record, payload_bytes, self.is_batch)
    }

    #[inline(always)]
    fn reborrow(&mut self) -> Sender<'_> {
        Sender { outbox: self.outbox, ..*self }
    }

    #[inline(always)]
    pub(super) fn link(&mut self) -> &mut Link {
        self.outbox.links.current_mut()
    }
}

/// Sends an inline record that may need a postmark, if that needs no preparing.
#[inline(never)]
fn send_postmarked(
    link: &mut Link,
    caption: Caption<'_>,
    envelope: &Envelope<'_>,
    payload: &[u8],
    is_batch: bool,
) -> Option<Sent> {
    link.send_postmarked_at_once(caption, envelope, payload, is_batch)
}

/// Sends a message of [`Way::Long`], if that needs no preparing. Its parts come one by one, and so in registers.
#[inline(never)]
fn send_long(
    link: &mut Link,
    action: &str,
    payload: &[u8],
    flag: i64,
    priority: Priority,
    is_batch: bool,
) -> Option<Sent> {
    let envelope = Envelope::new(action).flag(flag).priority(priority);
    // The caller knows this, but the compiler does not.
    if envelope.way(payload.len()) != Way::Long {
        return None;
    }
    link.send_at_once(Caption::with_default_label(&envelope), &envelope, payload, is_batch)
}

/// As [`send_long`], for a message of [`Way::TypedLong`] whose type has this label.
#[inline(never)]
fn send_typed_long(
    link: &mut Link,
    label: Label,
    action: &str,
    payload: &[u8],
    (flag, priority): (i64, Priority),
    is_batch: bool,
) -> Option<Sent> {
    let envelope = Envelope::new(action).flag(flag).priority(priority);
    if envelope.way(payload.len()) != Way::Long {
        return None;
    }
    let caption = Caption { label, ..Caption::with_default_label(&envelope) };
    link.send_at_once(caption, &envelope, payload, is_batch)
}

#[inline(always)]
pub(crate) fn check_alignment<T>() -> Result<()> {
    match align_of::<T>() {
        0..=MAX_ALIGN_BYTES => Ok(()),
        align_bytes => Err(Error::Alignment { type_name: type_name::<T>(), align_bytes }),
    }
}

/// A [`Sender`] that puts off waking its receiver. See [`Sender::batch`].
#[derive(Debug)]
pub struct Batch<'a>(Sender<'a>);

impl<'a> Deref for Batch<'a> {
    type Target = Sender<'a>;

    #[inline]
    fn deref(&self) -> &Sender<'a> {
        &self.0
    }
}

impl DerefMut for Batch<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Drop for Batch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.announce();
    }
}
