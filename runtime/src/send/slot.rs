//! Payloads that are written in place.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use nearwire_shm::biased::Entered;
use nearwire_shm::ring::{Kind, Place};

use super::attachments::{Shape, Spills};
use super::ring::Ring;
use crate::Sent;
use crate::blob::Loans;
use crate::{Outbox, Priority};

/// The place of a payload in a ring, as bytes. Dropping it sends nothing.
///
/// Until written, it holds leftovers of earlier messages or blobs.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct Slot<'a> {
    ring: Entered<'a, Ring>,
    place: Place,
    payload_bytes: usize,
    is_batch: bool,
    /// Set unless the record is inline, and needed no preparing and no postmark.
    lending: Option<Lending<'a>>,
}

/// What a slot needs for more than an inline record.
#[derive(Debug)]
struct Lending<'a> {
    kind: Kind,
    /// The size of the ring's reservation.
    record_bytes: usize,
    loans: &'a Loans,
    spills: &'a mut Spills,
}

impl Lending<'_> {
    /// Whether the ring's attachments were prepared for this record. Otherwise they may hold leftovers of a failed send.
    #[inline(always)]
    fn has_attachments(&self) -> bool {
        self.kind != Kind::Message
    }
}

/// A record whose head has been written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Begun {
    pub(super) place: Place,
    /// Set unless the record is inline, and needed no preparing and no postmark.
    pub(super) shape: Option<Shape>,
}

impl<'a> Slot<'a> {
    /// For an inline record that has been begun.
    #[inline(always)]
    pub(super) fn inline(
        ring: Entered<'a, Ring>,
        place: Place,
        payload_bytes: usize,
        is_batch: bool,
    ) -> Self {
        Self { ring, place, payload_bytes, is_batch, lending: None }
    }

    /// For any record that has been begun on the outbox's current link.
    #[inline(always)]
    pub(super) fn begun(
        outbox: &'a mut Outbox,
        priority: Priority,
        Begun { place, shape }: Begun,
        payload_bytes: usize,
        is_batch: bool,
    ) -> Self {
        let Outbox { links, spills, worker, .. } = outbox;
        let rings = links.current_mut().rings.enter();
        let ring = rings.narrow(|rings| rings.by_priority[priority as usize].as_mut());
        let lending = shape.map(|Shape { kind, record_bytes, .. }| Lending {
            kind,
            record_bytes,
            loans: &worker.domain.blobs.loans,
            spills,
        });
        Self { ring: ring.expect("its ring is held"), place, payload_bytes, is_batch, lending }
    }

    /// The payload's length.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "its bytes have that")]
    pub fn len(&self) -> usize {
        self.payload_bytes
    }

    /// Shortens the payload, which then has no declared type unless that has a foreign schema. A greater length changes
    /// nothing.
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
        let sent = match &mut self.lending {
            None => self.ring.commit(self.place, self.payload_bytes),
            Some(Lending { kind: Kind::Message, .. }) => {
                self.ring.complete(self.place);
                self.ring.commit(self.place, self.payload_bytes)
            }
            Some(Lending { record_bytes, loans, spills, .. }) => {
                let record = (self.place, *record_bytes);
                commit_attachments(&mut self.ring, record, self.payload_bytes, loans, spills)
            }
        };
        if !self.is_batch {
            self.ring.announce();
        }
        sent
    }

    #[inline(always)]
    pub(super) fn fill(mut self, payload: &[u8]) -> Sent {
        let has_attachments = self.lending.as_ref().is_some_and(Lending::has_attachments);
        if !(has_attachments && self.ring.attachments.has_payload()) {
            self.copy_from_slice(payload);
        }
        self.commit()
    }
}

#[cold]
#[inline(never)]
fn commit_attachments(
    ring: &mut Ring,
    (place, record_bytes): (Place, usize),
    payload_bytes: usize,
    loans: &Loans,
    spills: &mut Spills,
) -> Sent {
    let counted_bytes = payload_bytes.wrapping_add(ring.attachments.blob_bytes());
    let record = ring.writer.resume(place, record_bytes).into_payload();
    let filled_bytes = ring.attachments.seal(loans, spills, record, payload_bytes, ring.sent + 1);
    ring.complete(place);
    ring.writer.resume(place, filled_bytes).commit();
    ring.count(counted_bytes)
}

impl Drop for Slot<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lending) = &self.lending {
            end_lending(&mut self.ring, lending.loans);
        }
    }
}

/// Gives up the loans that were not made, and lets a ring whose receiver has moved end.
fn end_lending(ring: &mut Ring, loans: &Loans) {
    if !ring.origin.is_inherited() {
        ring.attachments.discard(loans);
        if ring.can_divert {
            ring.outlet.set_writing(false);
        }
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let Some(lending) = self.lending.as_ref().filter(|lending| lending.has_attachments())
        else {
            return self.ring.reserved(self.place, self.payload_bytes);
        };
        let record = self.ring.reserved(self.place, lending.record_bytes);
        &self.ring.attachments.body(record)[..self.payload_bytes]
    }
}

impl DerefMut for Slot<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let Some(lending) = self.lending.as_ref().filter(|lending| lending.has_attachments())
        else {
            return self.ring.reserved_mut(self.place, self.payload_bytes);
        };
        let Ring { writer, attachments, .. } = &mut *self.ring;
        let record = writer.resume(self.place, lending.record_bytes).into_payload();
        &mut attachments.body_mut(record)[..self.payload_bytes]
    }
}

/// A [`Slot`], as a plain value. Set every field: it starts with leftovers.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct PlainSlot<'a, T> {
    /// The payload has the size of `T`, and so `T`'s alignment, up to a line.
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
