use std::any::type_name;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use nearwire_shm::ring::Kind;

use super::link::Link;
use super::parcel::Shape;
use crate::limits::MAX_ALIGN_BYTES;
use crate::wait::Deadline;
use crate::{
    Blob, Envelope, Error, Outbox, PayloadType, PlainSlot, Priority, Progress, Reference, Result,
    Sent, Slot, Typed, numa,
};

/// What a send does when its ring is full, and an allocation when the budget is used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Wait for room, or for the receiver's end.
    #[default]
    Wait,
    /// Wait so long at most for each message, then fail with [`Error::TimedOut`].
    Timeout(Duration),
    /// Wait until then at most, then fail with [`Error::TimedOut`].
    Deadline(Instant),
    /// Fail at once with [`Error::Full`].
    Fail,
    /// Drop the message, and count it in [`Sender::dropped`]. A reservation has no place to lend
    /// then, so it is counted and fails with [`Error::Full`].
    Drop,
}

impl WhenFull {
    /// When a wait that starts now ends. Gives nothing for the choices that do not wait.
    pub(crate) fn deadline(self) -> Option<Deadline> {
        match self {
            Self::Fail | Self::Drop => None,
            Self::Wait => Some(Deadline::NEVER),
            Self::Timeout(timeout) => Some(Deadline::after(timeout)),
            Self::Deadline(instant) => Some(Deadline::at(instant)),
        }
    }
}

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
    /// It has a current link.
    pub(super) outbox: &'a mut Outbox,
    /// Whether it goes on to the successor after reporting an end.
    pub(super) follows_name: bool,
    pub(super) when_full: WhenFull,
    is_batch: bool,
}

impl<'a> Sender<'a> {
    #[inline]
    pub(super) fn new(outbox: &'a mut Outbox, follows_name: bool) -> Self {
        Self { outbox, follows_name, when_full: WhenFull::default(), is_batch: false }
    }

    /// Chooses what happens when a ring is full. The default is to wait.
    #[inline]
    #[must_use]
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Makes the ring for a priority now, to spare the first message that work.
    pub fn prepare(&mut self, priority: Priority) -> Result<()> {
        if self.current().rings[priority as usize].as_ref().is_some_and(|ring| ring.is_open()) {
            return Ok(());
        }
        // There is no message to count as dropped.
        let when_full =
            if self.when_full == WhenFull::Drop { WhenFull::Fail } else { self.when_full };
        let mut sender = Sender { outbox: self.outbox, when_full, ..*self };
        sender.reserve(Envelope::new("").priority(priority), 0).map(drop)
    }

    /// Copies a message into the ring. Once this returns, it outlives this process.
    #[inline(always)]
    pub fn send<'e>(&mut self, envelope: impl Into<Envelope<'e>>, payload: &[u8]) -> Result<Sent> {
        let envelope = envelope.into();
        if self.is_ready(envelope, payload.len()) {
            return Ok(self.slot(envelope, payload.len()).fill(payload));
        }
        if let Some(routing) = envelope.routing {
            let ring = self.current().rings[envelope.priority as usize].as_ref();
            if envelope.blobs.is_empty()
                && ring.is_some_and(|ring| ring.is_ready_for(routing, envelope, payload.len()))
            {
                return Ok(self.slot(envelope, payload.len()).tagged(envelope).fill(payload));
            }
            return self.prepare_and_fill(envelope, payload);
        }
        // In parts, or the envelope would be put on the stack before each send.
        self.prepare_and_send(
            envelope.action,
            envelope.flag,
            envelope.priority,
            envelope.blobs,
            envelope.payload_type,
            payload,
        )
    }

    /// Sends if that takes no further ado. Returns false otherwise.
    #[inline(always)]
    pub(crate) fn send_at_once(&mut self, envelope: Envelope<'_>, payload: &[u8]) -> bool {
        let is_ready = self.is_ready(envelope, payload.len());
        if is_ready {
            self.slot(envelope, payload.len()).fill(payload);
        }
        is_ready
    }

    #[cold]
    fn prepare_and_send(
        &mut self,
        action: &str,
        flag: i64,
        priority: Priority,
        blobs: &[Blob],
        payload_type: Option<&PayloadType>,
        payload: &[u8],
    ) -> Result<Sent> {
        self.prepare_and_fill(
            Envelope { action, flag, priority, blobs, payload_type, routing: None },
            payload,
        )
    }

    fn prepare_and_fill(&mut self, envelope: Envelope<'_>, payload: &[u8]) -> Result<Sent> {
        Ok(match self.make_ready(envelope, payload.len())? {
            true => self.prepared_slot(envelope, payload.len()).fill(payload),
            false => Sent::DROPPED,
        })
    }

    /// Lends the place of a payload in the ring, to write and then [commit](Slot::commit).
    #[inline(always)]
    pub fn reserve<'e>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        payload_bytes: usize,
    ) -> Result<Slot<'_>> {
        let envelope = envelope.into();
        if !self.is_ready(envelope, payload_bytes) {
            std::hint::cold_path();
            self.prepare_to_reserve(envelope, payload_bytes)?;
            return Ok(self.prepared_slot(envelope, payload_bytes));
        }
        Ok(self.slot(envelope, payload_bytes))
    }

    /// Copies a plain value into the ring, for [`Message::plain`](crate::Message::plain).
    #[inline]
    pub fn send_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        check_alignment::<T>()?;
        self.send(envelope, bytemuck::bytes_of(value))
    }

    /// Lends the place of a plain value in the ring, so that it is never on the stack.
    #[inline]
    pub fn reserve_plain<'e, T: Pod>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
    ) -> Result<PlainSlot<'_, T>> {
        check_alignment::<T>()?;
        self.reserve(envelope, size_of::<T>()).map(PlainSlot::new)
    }

    /// Copies a value into the ring with its declared type, for
    /// [`Message::typed`](crate::Message::typed).
    #[inline]
    pub fn send_typed<'e, T: Typed>(
        &mut self,
        envelope: impl Into<Envelope<'e>>,
        value: &T,
    ) -> Result<Sent> {
        self.send_plain(envelope.into().payload_type(PayloadType::of::<T>()), value)
    }

    /// As [`reserve_plain`](Self::reserve_plain), with the declared type.
    #[inline]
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
        crate::cbor::encode_payload(value, &mut bytes)?;
        Ok(bytes)
    }

    #[cfg(feature = "serde")]
    pub(super) fn recycle(&mut self, mut bytes: Vec<u8>) {
        bytes.clear();
        bytes.shrink_to(self.receiver().ring_bytes());
        self.outbox.scratch = bytes;
    }

    /// Starts a run of sends that call the receiver's attention only once: when the batch is
    /// dropped, or a ring fills. Until then it may not see them, whatever their priority, so keep
    /// a batch short-lived.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch(Sender { outbox: self.outbox, is_batch: true, ..*self })
    }

    /// As a [batch](Self::batch), but the caller must [`announce`](Self::announce).
    #[inline(always)]
    pub(crate) fn unannounced(self) -> Self {
        Self { is_batch: true, ..self }
    }

    #[inline]
    pub(crate) fn announce(&mut self) {
        self.current_mut().announce();
    }

    /// Writes any record into the ring that has been made for the normal priority, if that has room.
    #[cfg(fuzzing)]
    pub fn forge(&mut self, kind: u8, action: u32, (flag, tag): (i64, u64), payload: &[u8]) {
        let kinds = [Kind::Message, Kind::Action, Kind::Parcel, Kind::Spill, Kind::Token];
        let header = nearwire_shm::ring::Header {
            kind: kinds[usize::from(kind) % kinds.len()],
            action,
            flag,
        };
        let writer = &mut self.current_mut().ring(Priority::Normal).writer;
        if writer.has_room(payload.len()) {
            let mut reservation = writer.reserve(payload.len());
            reservation.fill(payload);
            reservation.set_tag(tag);
            reservation.commit(header);
        }
    }

    /// The incarnation that messages go to now.
    pub fn receiver(&self) -> &Reference {
        &self.current().receiver
    }

    /// How many messages to it were dropped under [`WhenFull::Drop`].
    pub fn dropped(&self) -> u64 {
        self.current().dropped
    }

    /// How far it has come. Asking often slows a busy receiver.
    pub fn progress(&self) -> Progress {
        self.current().progress()
    }

    /// Asks the kernel where the pages of a ring are, having [prepared](Self::prepare) it.
    pub fn pages(&mut self, priority: Priority) -> Result<numa::Pages> {
        self.prepare(priority)?;
        let pages = self.current_mut().ring(priority).writer.segment().pages();
        pages.map_err(|error| Error::segment("reading a ring's placement", error))
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self, envelope: Envelope<'_>, payload_bytes: usize) -> bool {
        let ring = self.current().rings[envelope.priority as usize].as_ref();
        envelope.routing.is_none()
            && envelope.blobs.is_empty()
            && ring.is_some_and(|ring| ring.is_ready(envelope, payload_bytes))
    }

    /// The message must have been prepared.
    #[inline]
    pub(super) fn prepared_slot(
        &mut self,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> Slot<'_> {
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), self.receiver().max_inline_bytes());
        if shape.kind == Kind::Message && !self.receiver().can_move() {
            return self.slot(envelope, payload_bytes).tagged(envelope);
        }
        let Outbox { current: Some(link), stay, .. } = self.outbox else {
            unreachable!("a sender has a link");
        };
        let (ring, loans) = (link.ring(envelope.priority), &stay.domain.membership.process.loans);
        Slot::with_parcel(ring, loans, envelope.flag, payload_bytes, shape, self.is_batch)
            .tagged(envelope)
    }

    /// The ring must be ready.
    #[inline(always)]
    fn slot(&mut self, envelope: Envelope<'_>, payload_bytes: usize) -> Slot<'_> {
        let is_batch = self.is_batch;
        Slot::new(
            self.current_mut().ring(envelope.priority),
            envelope.flag,
            payload_bytes,
            is_batch,
        )
    }

    #[inline(always)]
    pub(super) fn current(&self) -> &Link {
        self.outbox.current.as_ref().expect("a sender has a link")
    }

    #[inline(always)]
    pub(super) fn current_mut(&mut self) -> &mut Link {
        self.outbox.current.as_mut().expect("a sender has a link")
    }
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
        self.0.current_mut().announce();
    }
}
