//! Sending on a [lossy](crate::service::lossy) link, which never waits.

use std::collections::VecDeque;
use std::sync::Arc;

use nearwire_shm::Segment;
use nearwire_shm::lossy::{Layout, Writer};
use nearwire_shm::ring::{Header, Kind};

use super::SendStatus;
use super::attachments::Shape;
use super::lending::{Lending, LendingRecord, Written};
use super::ring::Ring;
use crate::blob::{Loans, Pin, PinnedMessage, Pinner, PinningRing, Urgency};
use crate::control::LATEST_DEPTH;
use crate::message::postmark::Postmark;
use crate::service::Outlet;
use crate::service::lossy::{HAS_DESCRIPTIONS, HAS_POSTMARK, POSTMARK_BYTES};
use crate::service::lossy_types::{DESCRIPTION_RING_BYTES, TypeWriter};
use crate::{Envelope, Error, Outbox, PayloadType, Priority, Result, Sender};

const _: () = assert!(Postmark::BYTES == POSTMARK_BYTES);

#[derive(Debug)]
pub(super) struct LossyWriter {
    writer: Writer,
    types: TypeWriter,
    /// Where a message is put together.
    record: LendingRecord,
    /// Where its type and action are.
    label: Vec<u8>,
    /// The messages with loans that the reader may not have taken, oldest first.
    lending: VecDeque<u64>,
    /// Made by the first message with loans.
    pinning: Option<Arc<PinningRing>>,
    /// What turns a sequence number into the count that needs no postmark. The first message sets it, before any token
    /// carries it.
    count_offset: Option<u64>,
}

impl LossyWriter {
    pub(super) fn new(mut segment: Segment, layout: Layout) -> Box<Self> {
        Box::new(Self {
            types: TypeWriter::new(segment.split_off_tail(DESCRIPTION_RING_BYTES)),
            writer: Writer::create(segment, layout),
            record: LendingRecord::new(),
            label: Vec::new(),
            lending: VecDeque::new(),
            pinning: None,
            count_offset: None,
        })
    }

    /// Has the reader count so many as missed.
    pub(super) fn skip(&mut self, loans: &Loans, outlet: &Outlet, count: u64) {
        if count > 0 {
            self.writer.skip(count);
            self.revoke_before_depth(loans, outlet, self.writer.sequence());
        }
    }

    /// Takes back the loans that are no longer within the depth, once `newest` is the last message.
    fn revoke_before_depth(&mut self, loans: &Loans, outlet: &Outlet, newest: u64) {
        self.revoke_up_to(loans, outlet, newest.saturating_sub(self.writer.layout().depth()));
    }

    /// Takes back the loans of the unread messages up to `last`.
    fn revoke_up_to(&mut self, loans: &Loans, outlet: &Outlet, last: u64) {
        while let Some(oldest) = self.lending.pop_front_if(|oldest| *oldest <= last) {
            if self.writer.revoke(oldest) {
                loans.revoke(outlet, oldest);
            }
        }
    }

    fn write(
        &mut self,
        mut lending: Lending<'_>,
        envelope: Envelope<'_>,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<Written> {
        let sequence = self.writer.sequence() + 1;
        // This sets `count_offset`, which the token carries even if the message is not written.
        let postmark = self.postmark_to_state(&envelope, sequence, lending.outlet);
        let described = self.types.describe(envelope.payload_type);
        if !described.map_err(|error| Error::segment("describing a type", error))? {
            return Ok(Written::NotDescribed);
        }
        self.revoke_before_depth(&lending.domain.blobs.loans, lending.outlet, sequence);
        self.label.clear();
        PayloadType::write(envelope.payload_type, &mut self.label);
        self.label.extend_from_slice(envelope.action.as_bytes());
        let max_inline_bytes =
            self.writer.layout().max_body_bytes() - self.label.len() - Postmark::BYTES;
        let shape = Shape::of(payload.len(), envelope.blobs.len(), max_inline_bytes);
        if shape.kind == Kind::Message {
            self.record.bytes.clear();
            self.record.bytes.extend_from_slice(payload);
            self.commit(envelope.flag, shape.kind, postmark);
            return Ok(Written::Yes);
        }

        let (blobs, pinner) = (&lending.domain.blobs, Pinner::Rings(lending.receiver.identity()));
        let lent = lending.weigh(envelope, shape);
        let prepared = lending.prepare(pinner, envelope, shape, lent, urgency)?;
        if prepared != Written::Yes {
            return Ok(prepared);
        }
        let lent = self.record.seal(&mut lending, payload, shape, sequence, lent);
        self.lending.push_back(sequence);
        self.commit(envelope.flag, shape.kind, postmark);
        let new_pinning = || PinningRing::new(blobs, lending.outlet);
        let ring = self.pinning.get_or_insert_with(new_pinning).clone();
        let message = PinnedMessage::InRing(self.writer.revoker(), sequence);
        blobs.pins.add(pinner, Pin { ring, message, lent, read_at: self.record.read_at() });
        Ok(Written::Yes)
    }

    /// A message's postmark, unless the reader can work it out. The reader may miss any message, so none can rely on
    /// the one before.
    fn postmark_to_state(
        &mut self,
        envelope: &Envelope<'_>,
        sequence: u64,
        outlet: &Outlet,
    ) -> Option<Postmark> {
        let (postmark, needs_time) = envelope.postmark().for_ring(outlet.is_timed());
        let postmark = if needs_time { postmark.with_time() } else { postmark };
        let offset = postmark.published().unwrap_or(0).wrapping_sub(sequence);
        let is_implied = offset == *self.count_offset.get_or_insert(offset);
        (!is_implied || !postmark.is_count_alone()).then_some(postmark)
    }

    /// Writes the record that has been put together, with its label.
    fn commit(&mut self, flag: i64, kind: Kind, postmark: Option<Postmark>) {
        let mut note = (kind as u32) << 16 | self.label.len() as u32;
        self.record.bytes.extend_from_slice(&self.label);
        if let Some(postmark) = postmark {
            self.record.bytes.extend(postmark.to_bytes());
            note |= HAS_POSTMARK;
        }
        self.writer.write(flag, note, &self.record.bytes);
    }
}

impl Sender<'_> {
    /// Sends over the oldest message. If there is no memory for an urgent message, the receiver counts it as missed.
    /// One that must be tried later, or fails, has not been counted.
    pub(crate) fn overwrite(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<SendStatus> {
        let priority = envelope.priority;
        let token = Envelope { routing: envelope.routing, ..Envelope::new("").priority(priority) };
        if self.try_prepare(token, 0)?.is_some() {
            return Ok(SendStatus::RetryLater);
        }
        if self.link().depth == Some(LATEST_DEPTH) {
            return self.replace(envelope, payload, urgency);
        }
        let Outbox { links, spills, worker, .. } = &mut *self.outbox;
        let (link, domain) = (links.current_mut(), &worker.domain);
        let mut rings = link.rings.enter();
        let ring = rings.by_priority[priority as usize].as_mut().expect("a prepared ring is held");
        let Ring { lossy: Some(lossy), writer, outlet, attachments, .. } = ring else {
            unreachable!("its link is lossy");
        };
        let (before, loans) = (lossy.writer.sequence(), &domain.blobs.loans);
        lossy.skip(loans, outlet, std::mem::take(&mut link.unwritten[priority as usize]));
        let receiver = &link.receiver;
        let lending = Lending { domain, attachments, outlet, tokens: writer, receiver, spills };
        let status =
            lossy.write(lending, envelope, payload, urgency).map(|written| match written {
                Written::Yes => SendStatus::Done,
                Written::NoMemory if urgency == Urgency::Now => {
                    lossy.skip(loans, outlet, 1);
                    SendStatus::Done
                }
                Written::NoMemory | Written::NoSocket | Written::NotDescribed => {
                    SendStatus::RetryLater
                }
            });
        let bytes = match status {
            Ok(SendStatus::Done) => {
                envelope.blobs.iter().fold(payload.len(), |sum, it| sum.wrapping_add(it.len()))
            }
            _ => 0,
        };
        writer.count(lossy.writer.sequence() - before, bytes as u64);
        if lossy.writer.announce() {
            let flag = lossy.count_offset.unwrap_or(0) as i64;
            let token = Header { kind: Kind::Token, label: ring.prepared_label, flag };
            let note = if lossy.types.is_in_use() { HAS_DESCRIPTIONS } else { &[] };
            writer.reserve(token, "", note.len()).send(note);
            ring.announce();
        }
        if ring.can_divert {
            ring.outlet.set_writing(false);
        }
        status
    }

    /// Has the receiver count so many messages as missed, just before the next that is written at this priority.
    pub(crate) fn add_unwritten(&mut self, priority: Priority, count: u64) {
        self.link().unwritten[priority as usize] += count;
    }

    /// How many missed messages the receiver has yet to learn of. It is now for the caller to tell.
    pub(crate) fn take_unwritten(&mut self) -> u64 {
        std::mem::take(&mut self.link().unwritten).into_iter().sum()
    }

    /// Takes back all that the receiver has not taken, which it counts as missed.
    pub(crate) fn revoke_all(&mut self) {
        let Outbox { links, worker, .. } = &mut *self.outbox;
        let loans = &worker.domain.blobs.loans;
        for ring in links.current_mut().rings.enter().by_priority.iter_mut().flatten() {
            if let Some(table) = &mut ring.table {
                table.revoke_all(loans, &ring.outlet);
            }
            let Some(lossy) = &mut ring.lossy else {
                continue;
            };
            let (last, depth) = (lossy.writer.sequence(), lossy.writer.layout().depth());
            lossy.revoke_up_to(loans, &ring.outlet, last);
            for sequence in last.saturating_sub(depth) + 1..=last {
                lossy.writer.revoke(sequence);
            }
        }
    }

    /// Has the blobs of unread messages taken back in a while, since the receiver may never read those.
    pub(crate) fn note_unsubscribed(&mut self) {
        for ring in self.link().rings.enter().by_priority.iter().flatten() {
            let of_ring = ring.lossy.as_ref().and_then(|lossy| lossy.pinning.as_deref());
            if let Some(pinning) = of_ring.or_else(|| ring.table.as_ref()?.pinning()) {
                pinning.note_unsubscribed();
            }
        }
    }
}
