//! Payloads that are written in place.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use nearwire_shm::ring::{Header, Kind, Reservation};

use super::outcome::Sent;
use super::parcel::{Packing, Shape};
use super::ring::{Ring, Tally};
use crate::Envelope;
use crate::blob::Loans;

/// The place of a payload in a ring, as bytes. Dropping it sends nothing.
///
/// Until written, it holds leftovers of earlier messages or blobs.
#[derive(Debug)]
#[must_use = "nothing is sent until `commit`"]
pub struct Slot<'a> {
    reservation: Reservation<'a>,
    tally: &'a mut Tally,
    header: Header,
    is_batch: bool,
    /// Unless it is a plain record.
    packing: Option<Packing<'a>>,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn new(ring: &'a mut Ring, flag: i64, payload_bytes: usize, is_batch: bool) -> Self {
        let header = Header { kind: Kind::Message, action: ring.action_number, flag };
        let reservation = ring.writer.reserve(payload_bytes);
        Self { reservation, tally: &mut ring.tally, header, is_batch, packing: None }
    }

    /// The ring's parcel must have been prepared.
    #[inline]
    pub(super) fn with_parcel(
        ring: &'a mut Ring,
        loans: &'a Loans,
        flag: i64,
        payload_bytes: usize,
        shape: Shape,
        is_batch: bool,
    ) -> Self {
        let header = Header { kind: shape.kind, action: ring.action_number, flag };
        let reservation = ring.writer.reserve(shape.record_bytes);
        let packing = Some(Packing {
            parcel: &mut ring.parcel,
            loans,
            payload_bytes,
            can_divert: ring.can_divert,
        });
        Self { reservation, tally: &mut ring.tally, header, is_batch, packing }
    }

    #[inline(always)]
    pub(super) fn tagged(mut self, envelope: Envelope<'_>) -> Self {
        if let Some(routing) = envelope.routing {
            self.reservation.set_tag(routing.tag);
        }
        self
    }

    /// Shortens the payload. A greater length changes nothing.
    #[inline]
    pub fn truncate(&mut self, payload_bytes: usize) {
        match &mut self.packing {
            None => self.reservation.truncate(payload_bytes),
            Some(packing) => packing.payload_bytes = packing.payload_bytes.min(payload_bytes),
        }
    }

    /// Sends the message. In the child of a `fork` it drops it instead.
    #[inline]
    pub fn commit(self) -> Sent {
        if self.tally.origin.is_inherited() { Sent::DROPPED } else { self.publish() }
    }

    #[inline(always)]
    pub(super) fn fill(mut self, payload: &[u8]) -> Sent {
        match self.packing {
            None => self.reservation.fill(payload),
            Some(_) => self.copy_from_slice(payload),
        }
        self.publish()
    }

    #[inline(always)]
    fn publish(self) -> Sent {
        let Self { reservation, tally, header, is_batch, packing } = self;
        match packing {
            None => {
                let bytes = reservation.payload().len();
                commit(reservation, tally, (header, bytes), is_batch)
            }
            Some(packing) => packing.commit(reservation, tally, header, is_batch),
        }
    }
}

/// Sends a plain record with flag 0. It makes no [`Slot`], which unwinding would want on the stack.
#[inline(always)]
pub(super) fn send_plain(ring: &mut Ring, payload: &[u8]) {
    let header = Header { kind: Kind::Message, action: ring.action_number, flag: 0 };
    let mut reservation = ring.writer.reserve(payload.len());
    reservation.fill(payload);
    commit(reservation, &mut ring.tally, (header, payload.len()), false);
}

#[inline(always)]
fn commit(
    reservation: Reservation<'_>,
    tally: &mut Tally,
    (header, bytes): (Header, usize),
    is_batch: bool,
) -> Sent {
    let writer = reservation.commit(header);
    tally.sent += 1;
    writer.count(tally.sent, bytes as u64);
    let sent = Sent(tally.sent);
    if !is_batch {
        tally.announce(writer);
    }
    sent
}

impl Packing<'_> {
    /// It is dropped only after the commit, which may let the ring end.
    fn commit(
        mut self,
        mut reservation: Reservation<'_>,
        tally: &mut Tally,
        header: Header,
        is_batch: bool,
    ) -> Sent {
        let bytes = self.payload_bytes.wrapping_add(self.parcel.blob_bytes());
        let record_bytes = match header.kind {
            Kind::Message => self.payload_bytes,
            _ => self.seal(reservation.payload_mut(), tally.sent + 1),
        };
        reservation.truncate(record_bytes);
        commit(reservation, tally, (header, bytes), is_batch)
    }
}

impl Deref for Slot<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let record = self.reservation.payload();
        self.packing.as_ref().map_or(record, |packing| packing.payload(record))
    }
}

impl DerefMut for Slot<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let record = self.reservation.payload_mut();
        match &mut self.packing {
            None => record,
            Some(packing) => packing.payload_mut(record),
        }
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
