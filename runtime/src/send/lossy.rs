//! Sending on a [lossy](crate::service::lossy) link, which never waits.

use std::collections::VecDeque;

use nearwire_shm::Segment;
use nearwire_shm::lossy::{Layout, Writer};
use nearwire_shm::ring::{Header, Kind};

use super::attachments::{Attachments, Shape, Spills};
use super::ring::Ring;
use crate::blob::Loans;
use crate::service::Outlet;
use crate::{Blob, Domain, Envelope, Outbox, PayloadType, Reference, Result, Sender};

/// One link may keep this fraction of a blob budget, ours or a forwarded blob's owner's, from being reused, or two messages.
const BUDGET_SHARE: usize = 8;

#[derive(Debug)]
pub(super) struct LossyWriter {
    writer: Writer,
    /// Where a message is put together.
    body: Vec<u8>,
    /// Where its type and action are.
    label: Vec<u8>,
    /// The messages with loans that the reader may not have taken, oldest first.
    lending: VecDeque<u64>,
}

impl LossyWriter {
    pub(super) fn new(segment: Segment, layout: Layout) -> Box<Self> {
        Box::new(Self {
            writer: Writer::create(segment, layout),
            body: Vec::new(),
            label: Vec::new(),
            lending: VecDeque::new(),
        })
    }

    /// Has the reader count so many as missed.
    pub(super) fn skip(&mut self, count: u64) {
        self.writer.skip(count);
    }

    /// Takes the loans of the oldest such message back, if that is up to `last` and still unread.
    fn revoke_oldest(&mut self, loans: &Loans, outlet: &Outlet, last: u64) -> bool {
        let Some(oldest) = self.lending.pop_front_if(|oldest| *oldest <= last) else {
            return false;
        };
        if self.writer.revoke(oldest) {
            loans.revoke(outlet, oldest);
        }
        true
    }

    /// Returns false if the message must be left out.
    fn write(
        &mut self,
        domain: &Domain,
        (attachments, outlet, receiver): (&mut Attachments, &Outlet, &Reference),
        spills: &mut Spills,
        envelope: Envelope<'_>,
        payload: &[u8],
    ) -> Result<bool> {
        let (loans, layout, sequence) =
            (&domain.blobs.loans, self.writer.layout(), self.writer.sequence() + 1);
        while self.revoke_oldest(loans, outlet, sequence.saturating_sub(layout.depth())) {}
        self.label.clear();
        PayloadType::write(envelope.payload_type, &mut self.label);
        self.label.extend_from_slice(envelope.action.as_bytes());
        let shape = Shape::of(
            payload.len(),
            envelope.blobs.len(),
            layout.max_body_bytes() - self.label.len(),
        );
        self.body.clear();
        if shape.kind == Kind::Message {
            self.body.extend_from_slice(payload);
        } else {
            let foreign = envelope.blobs.iter().filter_map(Blob::foreign_budget_bytes);
            let budget_bytes = foreign.fold(domain.blobs.store.budget_bytes(), usize::min);
            while loans.exceed(outlet, budget_bytes / BUDGET_SHARE) {
                if !self.revoke_oldest(loans, outlet, sequence) {
                    return Ok(false);
                }
            }
            if attachments.prepare(domain, receiver, envelope.blobs, shape, spills)?.is_some() {
                return Ok(false);
            }
            self.body.resize(shape.record_bytes, 0);
            if !attachments.has_payload() {
                attachments.body_mut(&mut self.body)[..payload.len()].copy_from_slice(payload);
            }
            let record_bytes =
                attachments.seal(loans, spills, &mut self.body, payload.len(), sequence);
            self.body.truncate(record_bytes);
            self.lending.push_back(sequence);
        }
        self.body.extend_from_slice(&self.label);
        self.writer.write(
            envelope.flag,
            (shape.kind as u32) << 16 | self.label.len() as u32,
            &self.body,
        );
        Ok(true)
    }
}

impl Sender<'_> {
    /// Sends over the oldest message. One that cannot be written is counted by the receiver as missed.
    pub(crate) fn overwrite(&mut self, envelope: Envelope<'_>, payload: &[u8]) -> Result<()> {
        let priority = envelope.priority;
        let token = Envelope { routing: envelope.routing, ..Envelope::new("").priority(priority) };
        if self.try_prepare(token, 0)?.is_some() {
            self.link().unwritten[priority as usize] += 1;
            return Ok(());
        }
        let Outbox { links, spills, worker, .. } = &mut *self.outbox;
        let link = links.current_mut();
        let mut rings = link.rings.enter();
        let ring = rings.by_priority[priority as usize].as_mut().expect("a prepared ring is held");
        let Ring { lossy: Some(lossy), writer, outlet, attachments, .. } = ring else {
            unreachable!("its link is lossy");
        };
        let before = lossy.writer.sequence();
        lossy.skip(std::mem::take(&mut link.unwritten[priority as usize]));
        let written = lossy.write(
            &worker.domain,
            (attachments, outlet, &link.receiver),
            spills,
            envelope,
            payload,
        );
        if !matches!(written, Ok(true)) {
            lossy.skip(1);
        }
        let bytes = envelope.blobs.iter().fold(payload.len(), |sum, it| sum.wrapping_add(it.len()));
        writer.count(lossy.writer.sequence() - before, bytes as u64);
        if lossy.writer.announce() {
            let token = Header { kind: Kind::Token, label: ring.prepared_label, flag: 0 };
            writer.reserve(token, "", 0).commit();
            ring.announce();
        }
        if ring.can_divert {
            ring.outlet.set_writing(false);
        }
        written.map(drop)
    }

    /// Takes back all that the receiver has not taken, which it counts as missed.
    pub(crate) fn revoke_all(&mut self) {
        let Outbox { links, worker, .. } = &mut *self.outbox;
        let loans = &worker.domain.blobs.loans;
        for ring in links.current_mut().rings.enter().by_priority.iter_mut().flatten() {
            let Some(lossy) = &mut ring.lossy else {
                continue;
            };
            let (last, depth) = (lossy.writer.sequence(), lossy.writer.layout().depth());
            while lossy.revoke_oldest(loans, &ring.outlet, last) {}
            for sequence in last.saturating_sub(depth) + 1..=last {
                lossy.writer.revoke(sequence);
            }
        }
    }
}
