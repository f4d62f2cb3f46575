//! Messages that lend blobs: those with some attached, and those too large for their ring.

use std::sync::Arc;

use nearwire_shm::LINE_BYTES;
use nearwire_shm::ring::Kind;

use super::prepare::Obstacle;
use crate::blob::parcel::{self, Handle, trailer_bytes};
use crate::blob::{Loans, Spec};
use crate::process::{Outlet, Process};
use crate::{Blob, BlobMut, Reference, Result};

/// A spilled message takes this fraction of its size in the ring. A full ring so bounds what one
/// slow receiver holds of the budget: 24 MiB by default, or two messages.
const SPILL_SHARE: usize = 128;

/// How a message crosses a ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    /// What it takes in the ring.
    pub(super) record_bytes: usize,
    /// Its payload, with the list of its blobs.
    pub(super) body_bytes: usize,
}

impl Shape {
    /// The payload and the count are within their limits.
    #[inline]
    pub(super) fn of(payload_bytes: usize, blobs: usize, max_inline_bytes: usize) -> Self {
        if blobs == 0 && payload_bytes <= max_inline_bytes {
            return Self {
                kind: Kind::Message,
                record_bytes: payload_bytes,
                body_bytes: payload_bytes,
            };
        }
        let body_bytes = payload_bytes + trailer_bytes(blobs);
        // A payload of whole lines must start on one, which it does if the record is whole lines.
        let is_lines = payload_bytes > 0 && payload_bytes.is_multiple_of(LINE_BYTES);
        let record_bytes =
            if is_lines { body_bytes.next_multiple_of(LINE_BYTES) } else { body_bytes };
        if record_bytes <= max_inline_bytes {
            return Self { kind: Kind::Parcel, record_bytes, body_bytes };
        }
        let record_bytes = (body_bytes / SPILL_SHARE).clamp(trailer_bytes(1), max_inline_bytes);
        Self { kind: Kind::Spill, record_bytes, body_bytes }
    }
}

/// What the next message on a ring will lend. A loan has been promised for each.
#[derive(Debug)]
pub(super) struct Parcel {
    outlet: Arc<Outlet>,
    blobs: Vec<Blob>,
    spill: Option<BlobMut>,
    /// Where handles are gathered. Were they written to the ring under a lock, the reader's polls
    /// would take the line away again before the commit.
    handles: Vec<Handle>,
}

impl Parcel {
    pub(super) fn new(outlet: Arc<Outlet>) -> Self {
        Self { outlet, blobs: Vec::new(), spill: None, handles: Vec::new() }
    }

    /// Does all that could fail, so that the commit cannot. Gives nothing once that is done.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        process: &Process,
        receiver: &Reference,
        blobs: &[Blob],
        shape: Shape,
    ) -> Result<Option<Obstacle>> {
        self.discard(&process.loans);
        let peer = &self.outlet.peer;
        for blob in blobs {
            if !blob.share_with(peer)? {
                // The peer may be waiting to hear which descriptors it can close.
                process.loans.reap();
                return Ok(Some(Obstacle::Socket));
            }
        }
        let mut spill = None;
        if shape.kind == Kind::Spill {
            let ring = receiver.ring();
            let spec = Spec {
                placement: ring.placement,
                huge_pages: ring.huge_pages,
                align_bytes: LINE_BYTES,
            };
            let Some(blob) = process.try_allocate(spec, shape.body_bytes, &self.outlet.sender)?
            else {
                process.store.check_fits(shape.body_bytes, blobs)?;
                return Ok(Some(Obstacle::Budget(shape.body_bytes)));
            };
            if !spill.insert(blob).share_with(peer)? {
                return Ok(Some(Obstacle::Socket));
            }
        }
        if !process.loans.reserve(&self.outlet, blobs.len() + usize::from(spill.is_some()))? {
            return Ok(Some(Obstacle::Socket));
        }
        self.blobs.extend_from_slice(blobs);
        self.spill = spill;
        Ok(None)
    }

    #[inline]
    pub(super) fn blob_bytes(&self) -> usize {
        self.blobs.iter().fold(0, |sum, blob| sum.wrapping_add(blob.len()))
    }

    #[inline]
    pub(super) fn discard(&mut self, loans: &Loans) {
        let count = self.blobs.len() + usize::from(self.spill.is_some());
        if count > 0 {
            loans.cancel(&self.outlet, count);
            (self.blobs, self.spill) = Default::default();
        }
    }
}

/// A prepared parcel whose payload is being written. Dropping it lends nothing.
#[derive(Debug)]
pub(super) struct Packing<'a> {
    pub(super) parcel: &'a mut Parcel,
    pub(super) loans: &'a Loans,
    pub(super) payload_bytes: usize,
    /// As [`Ring::can_divert`](super::ring::Ring::can_divert). It may then have no blob at all.
    pub(super) can_divert: bool,
}

impl Packing<'_> {
    #[inline]
    pub(super) fn payload<'a>(&'a self, record: &'a [u8]) -> &'a [u8] {
        &self.parcel.spill.as_deref().unwrap_or(record)[..self.payload_bytes]
    }

    #[inline]
    pub(super) fn payload_mut<'a>(&'a mut self, record: &'a mut [u8]) -> &'a mut [u8] {
        &mut self.parcel.spill.as_deref_mut().unwrap_or(record)[..self.payload_bytes]
    }

    /// Makes the loans of the message `sequence`, and lists them after its payload. Gives how much
    /// of the record that fills.
    pub(super) fn seal(&mut self, record: &mut [u8], sequence: u64) -> usize {
        let Parcel { outlet, blobs, spill, handles } = &mut *self.parcel;
        let mut lend = |body: &mut [u8], payload_bytes, blobs: &mut Vec<Blob>| {
            handles.clear();
            self.loans.lend(outlet, sequence, blobs, handles);
            parcel::write(body, payload_bytes, handles)
        };
        let mut payload_bytes = self.payload_bytes;
        if let Some(mut spill) = spill.take() {
            let body_bytes = lend(&mut spill, payload_bytes, blobs);
            spill.truncate(body_bytes);
            blobs.push(spill.freeze());
            // The record's own payload is only filling.
            payload_bytes = record.len() - trailer_bytes(1);
        }
        lend(record, payload_bytes, blobs)
    }
}

impl Drop for Packing<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.parcel.outlet.sender.origin.is_inherited() {
            self.parcel.discard(self.loans);
            if self.can_divert {
                self.parcel.outlet.set_writing(false);
            }
        }
    }
}
