//! One ring out of an outbox: messages, turned into records.

use std::sync::Arc;

use nearwire_shm::doorbell::Woken;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Writer};

use super::lossy::Overwriter;
use super::outcome::Sent;
use super::parcel::Parcel;
use crate::Envelope;
use crate::blob::{Loans, parcel};
use crate::inspect::meter::Metered;
use crate::label::{Label, LabelSet, Labels};
use crate::process::Outlet;

/// Dropping it tells the reader that nothing more will come.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Ring {
    /// Whether its receiver can move, so that each message needs [`Outlet::set_writing`].
    pub(super) can_divert: bool,
    /// The labels that the reader knows.
    defined: LabelSet,
    /// How many messages its reader has been sent, by this ring and those before it.
    pub(super) sent: u64,
    pub(super) outlet: Arc<Outlet>,
    pub(super) writer: Writer,
    pub(super) origin: Origin,
    /// The label of the message that was last [prepared](Self::prepare).
    pub(super) prepared_label: u16,
    woken: Woken,
    pub(super) parcel: Parcel,
    pub(super) metered: Metered,
    /// How many messages were known to be finished when it took over from another ring.
    finished_before: u64,
    /// If it carries only the tokens of a lossy ring.
    pub(super) overwriter: Option<Box<Overwriter>>,
}

impl Ring {
    pub(super) fn new(
        writer: Writer,
        outlet: Arc<Outlet>,
        metered: Metered,
        can_divert: bool,
    ) -> Self {
        Self {
            can_divert,
            defined: LabelSet::default(),
            sent: 0,
            parcel: Parcel::new(outlet.clone()),
            outlet,
            writer,
            origin: Origin::here(),
            prepared_label: 0,
            woken: Woken::default(),
            metered,
            finished_before: 0,
            overwriter: None,
        }
    }

    /// Makes it the ring that goes on where another ends.
    pub(super) fn go_on_from(&mut self, before: &Self) {
        (self.sent, self.finished_before) = (before.sent, before.finished());
    }

    /// Whether a plain record can be written with no further ado.
    #[inline(always)]
    pub(super) fn is_ready(&self, label: Label, payload_bytes: usize) -> bool {
        self.writer.has_room(payload_bytes)
            && self.defined.contains(label)
            && !self.can_divert
            && !self.outlet.has_ended()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.outlet.has_ended() && !self.origin.is_inherited()
    }

    /// Gets ready for a message, or gives the size of the payload for which there is no room.
    pub(super) fn prepare(
        &mut self,
        labels: &mut Labels,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Option<usize>, nearwire_shm::Error> {
        let label = labels.find_or_add(envelope);
        if !self.defined.contains(label) {
            let definition = labels.definition(envelope);
            if !self.writer.make_room(definition.len())? {
                return Ok(Some(definition.len()));
            }
            let mut reservation = self.writer.reserve(definition.len());
            reservation.fill(definition);
            reservation.commit(definition_header(label));
            self.defined.insert(label);
        }
        self.prepared_label = label.number;
        if !self.writer.has_room(payload_bytes) {
            // The reader's line is about to be loaded anyway.
            self.metered.meter.note_queued();
        }
        Ok((!self.writer.make_room(payload_bytes)?).then_some(payload_bytes))
    }

    /// Copies a message in as a plain record. The ring must be [ready](Self::is_ready).
    #[inline(always)]
    pub(super) fn write(&mut self, label: Label, envelope: &Envelope<'_>, payload: &[u8]) -> Sent {
        let mut reservation = self.writer.reserve(payload.len());
        reservation.fill(payload);
        if let Some(routing) = envelope.routing {
            reservation.set_tag(routing.tag);
        }
        reservation.commit(message_header(label.number, envelope.flag));
        self.count(payload.len())
    }

    /// As [`write`](Self::write), for a message with blobs. Gives nothing if they cannot be lent with no further ado.
    #[inline(always)]
    pub(super) fn write_parcel(
        &mut self,
        loans: &Loans,
        label: Label,
        envelope: &Envelope<'_>,
        payload: &[u8],
        record_bytes: usize,
    ) -> Option<Sent> {
        let handles = self.parcel.lend_at_once(loans, envelope.blobs, self.sent + 1)?;
        let mut reservation = self.writer.reserve(record_bytes);
        let record = reservation.payload_mut();
        record[..payload.len()].copy_from_slice(payload);
        let body_bytes = parcel::write(record, payload.len(), handles);
        reservation.truncate(body_bytes);
        if let Some(routing) = envelope.routing {
            reservation.set_tag(routing.tag);
        }
        reservation
            .commit(Header { kind: Kind::Parcel, ..message_header(label.number, envelope.flag) });
        Some(self.count(
            envelope.blobs.iter().fold(payload.len(), |sum, blob| sum.wrapping_add(blob.len())),
        ))
    }

    /// The place of the next payload. The ring must be [ready](Self::is_ready) for it.
    #[inline(always)]
    pub(crate) fn reserved(&self, reserved_bytes: usize) -> &[u8] {
        self.writer.reserved(reserved_bytes)
    }

    #[inline(always)]
    pub(crate) fn reserved_mut(&mut self, reserved_bytes: usize) -> &mut [u8] {
        self.writer.reserve(reserved_bytes).into_payload()
    }

    /// Sends the first `payload_bytes` of what was written in place, as a plain record.
    #[inline(always)]
    pub(crate) fn commit(
        &mut self,
        label: Label,
        flag: i64,
        reserved_bytes: usize,
        payload_bytes: usize,
    ) {
        let mut reservation = self.writer.reserve(reserved_bytes);
        reservation.truncate(payload_bytes);
        reservation.commit(message_header(label.number, flag));
        self.count(payload_bytes);
    }

    /// Counts a message of this size that has just been committed.
    #[inline(always)]
    pub(super) fn count(&mut self, bytes: usize) -> Sent {
        self.sent += 1;
        let sent = Sent(self.sent);
        self.writer.count(1, bytes as u64);
        sent
    }

    /// Sees to it that the reader will find what has been committed.
    #[inline(always)]
    pub(crate) fn announce(&mut self) {
        if let Some(bit) = self.writer.announce() {
            self.outlet.ring(bit, &mut self.woken);
        }
    }

    /// How many messages the reader has finished, as far as it can be believed.
    pub(super) fn finished(&self) -> u64 {
        self.writer.finished().clamp(self.finished_before, self.sent)
    }
}

#[inline(always)]
pub(super) fn message_header(label: u16, flag: i64) -> Header {
    Header { kind: Kind::Message, label: label.into(), flag }
}

pub(super) fn definition_header(label: Label) -> Header {
    Header { kind: Kind::Definition, label: label.number.into(), flag: label.epoch as i64 }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.outlet.retire(None);
    }
}
