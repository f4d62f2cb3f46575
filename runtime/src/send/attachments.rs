//! Messages that lend blobs: those with some attached, and those too large for their ring.

use std::sync::Arc;

use nearwire_shm::LINE_BYTES;
use nearwire_shm::ring::Kind;

use super::waiting::Obstacle;
use crate::blob::attachments::{self, Handle, trailer_bytes};
use crate::blob::{Blobs, Loans, Requirements};
use crate::service::Outlet;
use crate::{Blob, BlobMut, Domain, Placement, Reference, Result};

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
            return Self { kind: Kind::Attachments, record_bytes, body_bytes };
        }
        let record_bytes = (body_bytes / SPILL_SHARE).clamp(trailer_bytes(1), max_inline_bytes);
        Self { kind: Kind::Spill, record_bytes, body_bytes }
    }
}

/// The blobs that hold one large payload, while that is being sent on several links. It is copied once for each
/// placement.
#[derive(Debug, Default)]
pub(crate) struct Spills {
    /// Whether the same payload is being sent again and again.
    is_repeating: bool,
    copies: Vec<(Placement, Blob)>,
}

impl Spills {
    /// Until [`end`](Self::end), each message has the same payload.
    pub(crate) fn begin(&mut self) {
        self.is_repeating = true;
    }

    pub(crate) fn end(&mut self) {
        self.is_repeating = false;
        self.copies.clear();
    }

    fn find(&self, placement: Placement) -> Option<&Blob> {
        self.copies.iter().find(|(other, _)| *other == placement).map(|(_, copy)| copy)
    }
}

/// What the next message on a ring will lend. A loan has been promised for each.
#[derive(Debug)]
pub(super) struct Attachments {
    outlet: Arc<Outlet>,
    blobs: Vec<Blob>,
    /// The blob that a large payload is to be written to, and where that is.
    spill: Option<(BlobMut, Placement)>,
    /// Whether `blobs` is just the blob that holds the payload already.
    has_payload: bool,
    /// Where handles are gathered. Were they written to the ring under a lock, the reader's polls
    /// would take the line away again before the commit.
    handles: Vec<Handle>,
}

impl Attachments {
    pub(super) fn new(outlet: Arc<Outlet>) -> Self {
        Self { outlet, blobs: Vec::new(), spill: None, has_payload: false, handles: Vec::new() }
    }

    /// Does all that could fail, so that the commit cannot. Gives nothing once that is done.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        domain: &Domain,
        receiver: &Reference,
        blobs: &[Blob],
        shape: Shape,
        spills: &Spills,
    ) -> Result<Option<Obstacle>> {
        let Blobs { store, loans, .. } = &*domain.blobs;
        self.discard(loans);
        // The list of a message's own blobs follows its payload, and differs for each receiver.
        let is_bare_spill = shape.kind == Kind::Spill && blobs.is_empty();
        let copy = if is_bare_spill { spills.find(receiver.placement()) } else { None };
        let blobs = copy.map_or(blobs, std::slice::from_ref);
        let peer = &self.outlet.peer;
        for blob in blobs {
            if !blob.share_with(peer)? {
                // The peer may be waiting to hear which descriptors it can close.
                loans.reap();
                return Ok(Some(Obstacle::Socket));
            }
        }
        let mut spill = None;
        if shape.kind == Kind::Spill && copy.is_none() {
            let ring = receiver.ring();
            let requirements = Requirements {
                placement: ring.placement,
                huge_pages: ring.huge_pages,
                align_bytes: LINE_BYTES,
            };
            let Some(blob) = domain.blobs.try_allocate(
                &domain.membership.process,
                requirements,
                shape.body_bytes,
                &self.outlet.sender,
            )?
            else {
                store.check_fits(shape.body_bytes, blobs)?;
                return Ok(Some(Obstacle::Budget(shape.body_bytes)));
            };
            if !blob.share_with(peer)? {
                return Ok(Some(Obstacle::Socket));
            }
            spill = Some((blob, ring.placement));
        }
        if !loans.reserve(&self.outlet, blobs.len() + usize::from(spill.is_some()))? {
            return Ok(Some(Obstacle::Socket));
        }
        self.blobs.extend_from_slice(blobs);
        (self.spill, self.has_payload) = (spill, copy.is_some());
        Ok(None)
    }

    /// Makes the loans of the message `sequence` with nothing prepared, and gives their handles. Gives nothing if
    /// that cannot be done just now.
    #[inline(always)]
    pub(super) fn lend_at_once(
        &mut self,
        loans: &Loans,
        blobs: &[Blob],
        sequence: u64,
    ) -> Option<&[Handle]> {
        self.handles.clear();
        let is_lent = blobs
            .iter()
            .all(|blob| blob.is_pooled() && matches!(blob.share_with(&self.outlet.peer), Ok(true)))
            && loans.lend_at_once(&self.outlet, sequence, blobs, &mut self.handles);
        is_lent.then_some(&self.handles)
    }

    /// Whether the payload need not be written, because a blob holds it already.
    #[inline]
    pub(super) fn has_payload(&self) -> bool {
        self.has_payload
    }

    /// The size of the blobs that are attached to the message.
    #[inline]
    pub(super) fn blob_bytes(&self) -> usize {
        let attached = if self.has_payload { &[] } else { &self.blobs[..] };
        attached.iter().fold(0, |sum, blob| sum.wrapping_add(blob.len()))
    }

    /// Gives up the loans that were promised.
    #[inline]
    pub(super) fn discard(&mut self, loans: &Loans) {
        let count = self.blobs.len() + usize::from(self.spill.is_some());
        if count > 0 {
            loans.cancel(&self.outlet, count);
            self.blobs.clear();
            (self.spill, self.has_payload) = (None, false);
        }
    }

    /// Where the payload goes: in the record, unless it is too large for that.
    #[inline]
    pub(super) fn body<'a>(&'a self, record: &'a [u8]) -> &'a [u8] {
        self.spill.as_ref().map_or(record, |(spill, _)| spill)
    }

    #[inline]
    pub(super) fn body_mut<'a>(&'a mut self, record: &'a mut [u8]) -> &'a mut [u8] {
        self.spill.as_mut().map_or(record, |(spill, _)| spill)
    }

    /// Makes the loans of the message `sequence`, and lists them after its payload. Gives how much
    /// of the record that fills.
    pub(super) fn seal(
        &mut self,
        loans: &Loans,
        spills: &mut Spills,
        record: &mut [u8],
        mut payload_bytes: usize,
        sequence: u64,
    ) -> usize {
        let Self { outlet, blobs, spill, has_payload, handles } = self;
        let mut lend = |body: &mut [u8], payload_bytes, blobs: &mut Vec<Blob>| {
            handles.clear();
            if !blobs.is_empty() {
                loans.lend(outlet, sequence, blobs, handles);
            }
            attachments::write(body, payload_bytes, handles)
        };
        if let Some((mut spill, placement)) = spill.take() {
            let is_bare = blobs.is_empty();
            let body_bytes = lend(&mut spill, payload_bytes, blobs);
            spill.truncate(body_bytes);
            let body = spill.freeze();
            if is_bare && spills.is_repeating {
                spills.copies.push((placement, body.clone()));
            }
            blobs.push(body);
            *has_payload = true;
        }
        if std::mem::take(has_payload) {
            // The record's own payload is only filling.
            payload_bytes = record.len() - trailer_bytes(1);
        }
        lend(record, payload_bytes, blobs)
    }
}
