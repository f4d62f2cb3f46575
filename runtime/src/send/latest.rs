//! Sending to a [table](crate::service::latest) of the latest message of each action, which never waits.

use std::sync::Arc;

use foldhash::HashMap;
use nearwire_shm::Segment;
use nearwire_shm::latest::{Full, MessageId, Revoker, Words, Writer};
use nearwire_shm::ring::{Header, Kind, room_bytes};

use super::attachments::Shape;
use super::lending::{Lending, LendingRecord, Written};
use super::ring::Ring;
use super::{LinkId, SendStatus};
use crate::blob::{Loans, Pin, PinnedMessage, Pinner, PinningRing, Urgency};
use crate::limits::{MAX_LATEST_ACTIONS, MAX_LATEST_INLINE_BYTES, MAX_LATEST_TABLE_BYTES};
use crate::message::action_numbers::ActionNumbers;
use crate::service::latest::TABLE_LIMITS;
use crate::service::{Outlet, Trouble};
use crate::{Envelope, Outbox, PayloadType, Result, Sender};

#[derive(Debug)]
pub(super) struct TableWriter {
    writer: Writer,
    numbers: ActionNumbers,
    /// Where the table keeps each type.
    type_places: HashMap<PayloadType, u32>,
    /// By the action's number: its last declared type, and that type's place.
    last_types: Vec<Option<(PayloadType, u32)>>,
    /// By the action's number: its latest message, if that has loans.
    lending: HashMap<u32, MessageId>,
    record: LendingRecord,
    revoker: Revoker,
    /// Made by the first message with loans.
    pinning: Option<Arc<PinningRing>>,
}

/// What came of an attempt to write a message.
enum Outcome {
    Written,
    RetryLater,
    /// The table cannot have it, for this reason.
    Refused(Refusal),
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("there are more than {MAX_LATEST_ACTIONS} actions")]
    Actions,
    #[error("the latest messages take more than {} MiB", MAX_LATEST_TABLE_BYTES >> 20)]
    Bytes,
    #[error("their blobs would take too much of the blob budget")]
    Blobs,
    #[error(transparent)]
    Memory(nearwire_shm::Error),
}

impl From<Full> for Refusal {
    fn from(full: Full) -> Self {
        match full {
            Full::Actions => Self::Actions,
            Full::Segment => Self::Bytes,
            Full::Memory(error) => Self::Memory(error),
        }
    }
}

#[inline(always)]
fn words_of(envelope: &Envelope<'_>, outlet: &Outlet) -> Words {
    let (postmark, needs_time) = envelope.postmark().for_ring(outlet.is_timed());
    let [count, time] = if needs_time { postmark.with_time() } else { postmark }.to_words();
    [envelope.flag as u64, count, time]
}

impl TableWriter {
    pub(super) fn new(segment: Segment) -> Result<Box<Self>, nearwire_shm::Error> {
        let writer = Writer::create(segment, TABLE_LIMITS)?;
        let (numbers, type_places, last_types, lending) = Default::default();
        let (record, revoker) = (LendingRecord::new(), writer.revoker());
        let pinning = None;
        Ok(Box::new(Self {
            writer,
            numbers,
            type_places,
            last_types,
            lending,
            record,
            revoker,
            pinning,
        }))
    }

    /// Writes a message with no blobs, if its action is all set for that.
    #[inline(always)]
    fn write_at_once(
        &mut self,
        envelope: &Envelope<'_>,
        payload: &[u8],
        outlet: &Outlet,
    ) -> Option<()> {
        let action = self.numbers.find(envelope)?;
        let type_place = match envelope.payload_type {
            None => 0,
            Some(declared) => {
                let (last, place) = self.last_types[action as usize].as_ref()?;
                (last == declared).then_some(*place)?
            }
        };
        let is_lending = !self.lending.is_empty() && self.lending.contains_key(&action);
        let fits =
            payload.len() <= MAX_LATEST_INLINE_BYTES && self.writer.has_room(action, payload.len());
        if is_lending || !fits {
            return None;
        }
        let heading = (type_place | Kind::Message as u32, words_of(envelope, outlet));
        self.writer.write(action, heading, payload, false);
        Some(())
    }

    /// Gives a message's action an entry with room for a body, and keeps its type. Gives the action's number, and the
    /// type's place or zero.
    fn make_room(
        &mut self,
        envelope: &Envelope<'_>,
        body_bytes: usize,
    ) -> Result<(u32, u32), Full> {
        let action = match self.numbers.find(envelope) {
            Some(action) => action,
            None => {
                let action = self.writer.add_action(envelope.action)?;
                self.numbers.add(envelope.action, action);
                self.last_types.push(None);
                action
            }
        };
        self.writer.make_room(action, body_bytes)?;
        let Some(declared) = envelope.payload_type else {
            return Ok((action, 0));
        };
        let place = match self.type_places.get(declared) {
            Some(&place) => place,
            None => {
                let place = self.writer.add_text(&declared.encode())?;
                self.type_places.insert(declared.clone(), place);
                place
            }
        };
        self.last_types[action as usize] = Some((declared.clone(), place));
        Ok((action, place))
    }

    /// Writes any message. It stands for `replaced` earlier ones that were never written.
    fn write(
        &mut self,
        mut lending: Lending<'_>,
        (envelope, payload): (Envelope<'_>, &[u8]),
        replaced: u64,
        urgency: Urgency,
    ) -> Result<Outcome> {
        let shape = Shape::of(payload.len(), envelope.blobs.len(), MAX_LATEST_INLINE_BYTES);
        let (action, type_place) = match self.make_room(&envelope, shape.record_bytes) {
            Ok(found) => found,
            Err(full) => return Ok(Outcome::Refused(full.into())),
        };
        let (blobs, outlet) = (&lending.domain.blobs, lending.outlet);
        let pinner = Pinner::Tables(lending.receiver.identity());
        let (mut body, mut lent) = (payload, None);
        if shape.kind != Kind::Message {
            let weight = lending.weigh(envelope, shape).as_share_alone();
            match lending.prepare(pinner, envelope, shape, weight, urgency)? {
                Written::Yes => {}
                Written::NoMemory if urgency == Urgency::Now => {
                    return Ok(Outcome::Refused(Refusal::Blobs));
                }
                _ => return Ok(Outcome::RetryLater),
            }
            let sequence = self.writer.sequence() + 1;
            lent = Some(self.record.seal(&mut lending, payload, shape, sequence, weight));
            body = &self.record.bytes;
        }
        self.writer.skip(action, replaced);
        let heading = (type_place | shape.kind as u32, words_of(&envelope, outlet));
        let message = self.writer.write(action, heading, body, lent.is_some());
        // Only now, so that the action has a message at every moment.
        if let Some(former) = self.lending.remove(&action) {
            self.revoke(former, &blobs.loans, outlet);
        }
        if let Some(lent) = lent {
            self.lending.insert(action, message);
            let new_pinning = || PinningRing::new(blobs, outlet);
            let ring = self.pinning.get_or_insert_with(new_pinning).clone();
            let message = PinnedMessage::InTable(self.revoker.clone(), message);
            blobs.pins.add(pinner, Pin { ring, message, lent, read_at: self.record.read_at() });
        }
        Ok(Outcome::Written)
    }

    fn revoke(&self, message: MessageId, loans: &Loans, outlet: &Outlet) {
        if self.revoker.revoke(message) {
            loans.revoke(outlet, message.sequence);
        }
    }

    /// Takes back all that the reader has not taken, which it counts as lost.
    pub(super) fn revoke_all(&mut self, loans: &Loans, outlet: &Outlet) {
        for (_, message) in std::mem::take(&mut self.lending) {
            self.revoke(message, loans, outlet);
        }
        for message in self.writer.messages() {
            self.revoker.revoke(message);
        }
    }

    pub(super) fn pinning(&self) -> Option<&PinningRing> {
        self.pinning.as_deref()
    }

    /// Has the reader count so many messages as lost.
    pub(super) fn refuse(&mut self, count: u64) {
        self.writer.refuse(count);
    }
}

impl Ring {
    /// Sees to it that the reader will look at the table. There must be room for a token.
    #[inline(always)]
    fn announce_table(&mut self) {
        if let Some(table) = &mut self.table
            && table.writer.announce()
        {
            self.send_token_for_table();
        }
    }

    #[inline(never)]
    fn send_token_for_table(&mut self) {
        let token = Header { kind: Kind::Token, label: self.prepared_label, flag: 0 };
        self.writer.reserve(token, "", 0).commit();
        self.announce();
    }
}

impl Outbox {
    /// Makes a message the latest of its action on a link. Gives `None`, having sent nothing, if that needs preparing.
    /// The message must have the routing of the link's others.
    #[inline(always)]
    pub(crate) fn replace_on(
        &mut self,
        link: LinkId,
        envelope: &Envelope<'_>,
        payload: &[u8],
    ) -> Option<()> {
        let link = self.links.get(link);
        if !envelope.is_inline_with(payload.len()) || link.unwritten[envelope.priority as usize] > 0
        {
            return None;
        }
        let mut ring = link.ring(envelope.priority)?;
        let Ring { table: Some(table), can_divert: false, writer, outlet, .. } = &mut *ring else {
            return None;
        };
        if outlet.has_ended() || !writer.has_room(room_bytes("", 0)) {
            return None;
        }
        table.write_at_once(envelope, payload, outlet)?;
        writer.count(1, payload.len() as u64);
        ring.announce_table();
        Some(())
    }
}

impl Sender<'_> {
    /// The part of [`overwrite`](Self::overwrite) for a table, whose ring has been prepared for a token.
    pub(super) fn replace(
        &mut self,
        envelope: Envelope<'_>,
        payload: &[u8],
        urgency: Urgency,
    ) -> Result<SendStatus> {
        let Outbox { links, spills, worker, .. } = &mut *self.outbox;
        let (link, domain, priority) = (links.current_mut(), &worker.domain, envelope.priority);
        let mut rings = link.rings.enter();
        let ring = rings.by_priority[priority as usize].as_mut().expect("a prepared ring is held");
        let Ring { table: Some(table), writer, outlet, attachments, metered, .. } = ring else {
            unreachable!("its link has tables");
        };
        let (receiver, replaced) = (&link.receiver, link.unwritten[priority as usize]);
        let lending = Lending { domain, attachments, outlet, tokens: writer, receiver, spills };
        let outcome = table.write(lending, (envelope, payload), replaced, urgency);
        if let Ok(Outcome::Refused(refusal)) = &outcome {
            table.refuse(1 + replaced);
            let comment = format_args!(
                "it cannot keep the latest of each action for {}: {refusal}",
                receiver.display_name()
            );
            domain.membership.process.report(&worker.endpoint.reference, Trouble::Dropped, comment);
        }
        let status = outcome.map(|outcome| match outcome {
            Outcome::Written | Outcome::Refused(_) => SendStatus::Done,
            Outcome::RetryLater => SendStatus::RetryLater,
        });
        if let Ok(SendStatus::Done) = status {
            link.unwritten[priority as usize] = 0;
            let blobs = envelope.blobs.iter();
            let bytes = blobs.fold(payload.len(), |sum, blob| sum.wrapping_add(blob.len()));
            writer.count(1 + replaced, bytes as u64);
            metered.meter.gauge.note_actions(table.last_types.len() as u64);
            ring.announce_table();
        }
        if ring.can_divert {
            ring.outlet.set_writing(false);
        }
        status
    }
}
