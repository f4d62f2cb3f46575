//! One ring out of an outbox: messages, turned into records.

use std::sync::Arc;

use nearwire_shm::doorbell::Woken;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Place, Reservation, Spelling, Writer};

use super::attachments::Attachments;
use super::counting::Counting;
use super::latest::TableWriter;
use super::lossy::LossyWriter;
use crate::Envelope;
use crate::Sent;
use crate::blob::{Loans, attachments};
use crate::message::label::{Caption, Label, LabelSet, Labels};
use crate::service::Outlet;
use crate::service::meter::MeterGuard;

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
    pub(super) counting: Counting,
    pub(super) outlet: Arc<Outlet>,
    pub(super) writer: Writer,
    pub(super) origin: Origin,
    /// The label of the message that was last [prepared](Self::make_room_for).
    pub(super) prepared_label: u16,
    /// Whether that message needs its send time. The outlet may change its mind meanwhile.
    is_prepared_timed: bool,
    woken: Woken,
    pub(super) attachments: Attachments,
    pub(super) metered: MeterGuard,
    /// How many messages were known to be finished, and released, when it took over from another ring.
    finished_before: u64,
    released_before: u64,
    /// Set if this ring carries only the tokens of a lossy ring.
    pub(super) lossy: Option<Box<LossyWriter>>,
    /// Set if it carries only the tokens of a table.
    pub(super) table: Option<Box<TableWriter>>,
}

impl Ring {
    pub(super) fn new(
        writer: Writer,
        outlet: Arc<Outlet>,
        metered: MeterGuard,
        can_divert: bool,
    ) -> Self {
        Self {
            can_divert,
            defined: LabelSet::default(),
            sent: 0,
            counting: Counting::default(),
            attachments: Attachments::new(outlet.clone()),
            outlet,
            writer,
            origin: Origin::here(),
            prepared_label: 0,
            is_prepared_timed: false,
            woken: Woken::default(),
            metered,
            finished_before: 0,
            released_before: 0,
            lossy: None,
            table: None,
        }
    }

    /// Makes it the ring that goes on where another ends.
    pub(super) fn go_on_from(&mut self, before: &Self) {
        self.sent = before.sent;
        self.finished_before = before.finished();
        self.released_before = before.released();
    }

    /// Whether an inline record with no postmark can be written with no preparing.
    #[inline(always)]
    pub(super) fn is_ready(&self, caption: Caption<'_>, payload_bytes: usize) -> bool {
        self.writer.has_room(caption.room_bytes(payload_bytes))
            && self.defined.contains(caption.label)
            && !self.can_divert
            && self.outlet.is_usual()
    }

    /// The same for a publisher's message with this count.
    #[inline(always)]
    pub(super) fn is_ready_to_publish(
        &self,
        caption: Caption<'_>,
        payload_bytes: usize,
        published: u64,
    ) -> bool {
        self.is_ready(caption, payload_bytes) && self.counting.is_implied(self.sent + 1, published)
    }

    /// The same for a record that may have a postmark.
    #[inline(always)]
    pub(super) fn is_ready_for_postmark(&self, caption: Caption<'_>, payload_bytes: usize) -> bool {
        self.writer.has_room(caption.postmarked_room_bytes(payload_bytes))
            && self.defined.contains(caption.label)
            && !self.can_divert
            && !self.outlet.has_ended()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.outlet.has_ended() && !self.origin.is_inherited()
    }

    /// Defines a message's label if need be, and makes room for a payload of `record_bytes`. If the ring is full, gives
    /// the size that did not fit.
    pub(super) fn make_room_for(
        &mut self,
        labels: &mut Labels,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
        record_bytes: usize,
    ) -> Result<Option<usize>, nearwire_shm::Error> {
        let caption = labels.caption_or_add(envelope, payload_bytes);
        if !self.defined.contains(caption.label) {
            if let Some(declared) = envelope.described_type()
                && let Some(part_bytes) =
                    self.defined.types().send(declared, caption.label.epoch, &mut self.writer)?
            {
                // Only the reader can make room for the rest, and no message will come to call it.
                self.announce();
                return Ok(Some(part_bytes));
            }
            let definition = labels.definition(envelope, caption);
            if !self.writer.make_room(definition.len())? {
                return Ok(Some(definition.len()));
            }
            let header = definition_header(caption.label);
            self.writer.reserve(header, "", definition.len()).send(definition);
            self.defined.insert(caption.label);
        }
        self.prepared_label = caption.label.number;
        self.is_prepared_timed = self.outlet.is_timed();
        let room_bytes = if self.is_prepared_timed || envelope.postmark.is_some() {
            caption.postmarked_room_bytes(record_bytes)
        } else {
            caption.room_bytes(record_bytes)
        };
        if !self.writer.has_room(room_bytes) {
            // The reader's line is about to be loaded anyway.
            self.metered.meter.note_queued();
        }
        Ok((!self.writer.make_room(room_bytes)?).then_some(room_bytes))
    }

    /// Begins the record that it has been [prepared](Self::make_room_for) for, which must be [completed](Self::complete).
    pub(super) fn reserve_prepared(
        &mut self,
        kind: Kind,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
        record_bytes: usize,
    ) -> Place {
        let (text, _) = envelope.split_off_text(payload_bytes);
        let is_timed = self.is_prepared_timed;
        self.begin_any((kind, self.prepared_label, text), envelope, record_bytes, is_timed)
    }

    /// Begins an inline record, which must be [completed](Self::complete). The ring must be
    /// [ready for a postmark](Self::is_ready_for_postmark).
    #[inline(always)]
    pub(super) fn reserve_postmarked(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Place {
        let head = (Kind::Message, caption.label.number, caption.spelling);
        self.begin_any(head, envelope, payload_bytes, self.outlet.is_timed())
    }

    #[inline(always)]
    fn begin_any(
        &mut self,
        (kind, label, text): (Kind, u16, Spelling<'_>),
        envelope: &Envelope<'_>,
        record_bytes: usize,
        is_timed: bool,
    ) -> Place {
        let record = (Header { kind, label, flag: envelope.flag }, text, record_bytes);
        let message = (self.sent + 1, envelope.postmark());
        let place = self.counting.begin(&mut self.writer, record, message, is_timed);
        if let Some(routing) = envelope.routing {
            self.writer.resume(place, record_bytes).set_tag(routing.tag);
        }
        place
    }

    /// Writes the postmark of the record that has been begun, just before its commit.
    #[inline]
    pub(crate) fn complete(&mut self, place: Place) {
        self.counting.complete(&mut self.writer.resume(place, 0), self.sent + 1);
    }

    #[inline(always)]
    fn reserve(
        &mut self,
        (kind, label, text): (Kind, u16, Spelling<'_>),
        envelope: &Envelope<'_>,
        record_bytes: usize,
    ) -> Reservation<'_> {
        let header = Header { kind, label, flag: envelope.flag };
        let mut reservation = self.writer.reserve(header, text, record_bytes);
        if let Some(routing) = envelope.routing {
            reservation.set_tag(routing.tag);
        }
        reservation
    }

    /// Begins an inline record. The ring must be [ready](Self::is_ready).
    #[inline(always)]
    pub(crate) fn reserve_inline(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Reservation<'_> {
        self.reserve(
            (Kind::Message, caption.label.number, caption.spelling),
            envelope,
            payload_bytes,
        )
    }

    /// Copies a message in as an inline record. The ring must be [ready](Self::is_ready).
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Sent {
        self.reserve_inline(caption, envelope, payload.len()).send(payload);
        self.count(payload.len())
    }

    /// As [`write`](Self::write), if the ring is [ready for a postmark](Self::is_ready_for_postmark).
    #[inline(always)]
    pub(super) fn write_postmarked(
        &mut self,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Sent {
        self.writer.take_next_lines();
        let place = self.reserve_postmarked(caption, envelope, payload.len());
        let mut reservation = self.writer.resume(place, payload.len());
        self.counting.complete(&mut reservation, self.sent + 1);
        reservation.send(payload);
        self.count(payload.len())
    }

    /// The same for a message with blobs. Gives nothing if they cannot be lent with no preparing.
    #[inline(always)]
    pub(super) fn write_attachments(
        &mut self,
        loans: &Loans,
        caption: Caption<'_>,
        envelope: &Envelope<'_>,
        payload: &[u8],
        record_bytes: usize,
    ) -> Option<Sent> {
        let handles = self.attachments.lend_at_once(loans, envelope.blobs, self.sent + 1)?;
        let header =
            Header { kind: Kind::Attachments, label: caption.label.number, flag: envelope.flag };
        let (sequence, is_timed) = (self.sent + 1, self.outlet.is_timed());
        let mut reservation = if is_timed || envelope.postmark.is_some() {
            let (record, message) =
                ((header, caption.spelling, record_bytes), (sequence, envelope.postmark()));
            let place = self.counting.begin(&mut self.writer, record, message, is_timed);
            let mut reservation = self.writer.resume(place, record_bytes);
            self.counting.complete(&mut reservation, sequence);
            reservation
        } else {
            self.writer.reserve(header, caption.spelling, record_bytes)
        };
        let record = reservation.payload_mut();
        record[..payload.len()].copy_from_slice(payload);
        let body_bytes = attachments::write(record, payload.len(), handles);
        reservation.truncate(body_bytes);
        if let Some(routing) = envelope.routing {
            reservation.set_tag(routing.tag);
        }
        reservation.commit();
        Some(self.count(
            envelope.blobs.iter().fold(payload.len(), |sum, blob| sum.wrapping_add(blob.len())),
        ))
    }

    /// The payload of the record that has been begun.
    #[inline(always)]
    pub(crate) fn reserved(&self, place: Place, payload_bytes: usize) -> &[u8] {
        self.writer.reserved(place, payload_bytes)
    }

    #[inline(always)]
    pub(crate) fn reserved_mut(&mut self, place: Place, payload_bytes: usize) -> &mut [u8] {
        self.writer.resume(place, payload_bytes).into_payload()
    }

    /// Sends the inline record that has been begun.
    #[inline(always)]
    pub(crate) fn commit(&mut self, place: Place, payload_bytes: usize) -> Sent {
        self.writer.resume(place, payload_bytes).commit();
        self.count(payload_bytes)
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

    /// The same for the messages that have left the ring, of which the reader may still hold some.
    pub(super) fn released(&self) -> u64 {
        self.writer.released().clamp(self.released_before, self.sent)
    }
}

pub(super) fn definition_header(label: Label) -> Header {
    Header { kind: Kind::Definition, label: label.number, flag: label.epoch as i64 }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.outlet.retire(None);
    }
}
