//! Payloads that are written in place.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use nearwire_shm::biased::Entered;
use nearwire_shm::ring::{Header, Kind};

use super::outcome::Sent;
use super::parcel::{Shape, Spills};
use super::ring::{Ring, message_header};
use crate::blob::Loans;
use crate::{Envelope, Outbox};

/// The place of a payload in a ring, as bytes. Dropping it sends nothing.
///
/// Until written, it holds leftovers of earlier messages or blobs.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct Slot<'a> {
    ring: Entered<'a, Ring>,
    header: Header,
    /// The size of the ring's reservation.
    record_bytes: usize,
    payload_bytes: usize,
    is_batch: bool,
    /// If the ring's parcel has been prepared, or its receiver can move.
    lender: Option<(&'a Loans, &'a mut Spills)>,
}

impl<'a> Slot<'a> {
    /// The ring must be ready.
    #[inline(always)]
    pub(super) fn plain(
        ring: Entered<'a, Ring>,
        label: u16,
        flag: i64,
        payload_bytes: usize,
        is_batch: bool,
    ) -> Self {
        let header = message_header(label, flag);
        Self { ring, header, record_bytes: payload_bytes, payload_bytes, is_batch, lender: None }
    }

    /// The message must have been prepared on the outbox's current link.
    #[inline(always)]
    pub(super) fn prepared(
        outbox: &'a mut Outbox,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
        is_batch: bool,
    ) -> Self {
        let Outbox { links, spills, stay, .. } = outbox;
        let link = links.current_mut();
        let shape =
            Shape::of(payload_bytes, envelope.blobs.len(), link.receiver.max_inline_bytes());
        let ring = link
            .rings
            .enter()
            .narrow(|rings| rings.by_priority[envelope.priority as usize].as_mut());
        let mut ring = ring.expect("a prepared ring is held");
        if let Some(routing) = envelope.routing {
            ring.writer.reserve(shape.record_bytes).set_tag(routing.tag);
        }
        let header =
            Header { kind: shape.kind, label: ring.prepared_label.into(), flag: envelope.flag };
        let lends = shape.kind != Kind::Message || ring.can_divert;
        let lender = lends.then_some((&stay.domain.membership.process.loans, spills));
        Self { ring, header, record_bytes: shape.record_bytes, payload_bytes, is_batch, lender }
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline(always)]
    pub fn truncate(&mut self, payload_bytes: usize) {
        self.payload_bytes = self.payload_bytes.min(payload_bytes);
    }

    /// Sends the message. In the child of a `fork` it drops it instead.
    #[inline(always)]
    pub fn commit(mut self) -> Sent {
        if self.ring.origin.is_inherited() {
            return Sent::DROPPED;
        }
        let (ring, mut record_bytes, mut counted_bytes) =
            (&mut *self.ring, self.payload_bytes, self.payload_bytes);
        if let (Kind::Parcel | Kind::Spill, Some((loans, spills))) =
            (self.header.kind, &mut self.lender)
        {
            counted_bytes = counted_bytes.wrapping_add(ring.parcel.blob_bytes());
            let record = ring.writer.reserve(self.record_bytes).into_payload();
            record_bytes =
                ring.parcel.seal(loans, spills, record, self.payload_bytes, ring.sent + 1);
        }
        let mut reservation = ring.writer.reserve(self.record_bytes);
        reservation.truncate(record_bytes);
        reservation.commit(self.header);
        let sent = ring.count(counted_bytes);
        if !self.is_batch {
            ring.announce();
        }
        sent
    }

    #[inline(always)]
    pub(super) fn fill(mut self, payload: &[u8]) -> Sent {
        if !self.ring.parcel.has_payload() {
            self.copy_from_slice(payload);
        }
        self.commit()
    }
}

impl Drop for Slot<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((loans, _)) = self.lender {
            end_lending(&mut self.ring, loans);
        }
    }
}

/// Gives up the loans that were not made, and lets a ring whose receiver has moved end.
fn end_lending(ring: &mut Ring, loans: &Loans) {
    if !ring.origin.is_inherited() {
        ring.parcel.discard(loans);
        if ring.can_divert {
            ring.outlet.set_writing(false);
        }
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let record = self.ring.writer.reserved(self.record_bytes);
        let body =
            if self.header.kind == Kind::Spill { self.ring.parcel.body(record) } else { record };
        &body[..self.payload_bytes]
    }
}

impl DerefMut for Slot<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Ring { writer, parcel, .. } = &mut *self.ring;
        let record = writer.reserve(self.record_bytes).into_payload();
        let body = if self.header.kind == Kind::Spill { parcel.body_mut(record) } else { record };
        &mut body[..self.payload_bytes]
    }
}

/// A [`Slot`], as a plain value. Set every field: it starts with leftovers.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct PlainSlot<'a, T> {
    /// It has the size of `T`, and so its alignment, up to a line.
    slot: Slot<'a>,
    value: PhantomData<T>,
}

impl<'a, T: Pod> PlainSlot<'a, T> {
    #[inline]
    pub(super) fn new(slot: Slot<'a>) -> Self {
        Self { slot, value: PhantomData }
    }

    /// As [`Slot::commit`].
    #[inline]
    pub fn commit(self) -> Sent {
        self.slot.commit()
    }
}

impl<T: Pod> Deref for PlainSlot<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        bytemuck::from_bytes(&self.slot)
    }
}

impl<T: Pod> DerefMut for PlainSlot<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        bytemuck::from_bytes_mut(&mut self.slot)
    }
}
