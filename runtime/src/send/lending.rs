//! The loans of a message that may be overwritten before it is read, and so are [pins](crate::blob::Pins).

use std::time::Instant;

use nearwire_shm::LINE_BYTES;
use nearwire_shm::ring::Kind;

use super::attachments::{Attachments, Shape, Spills};
use super::waiting::Obstacle;
use crate::blob::attachments::{self, Handle};
use crate::blob::{Lent, Pinner, Urgency};
use crate::service::Outlet;
use crate::{Domain, Envelope, Reference, Result};

/// The parts of a ring and its outbox that a message with loans needs.
pub(super) struct Lending<'a> {
    pub(super) domain: &'a Domain,
    pub(super) attachments: &'a mut Attachments,
    pub(super) outlet: &'a Outlet,
    /// The ring for tokens, which has the reader's counts.
    pub(super) tokens: &'a nearwire_shm::ring::Writer,
    pub(super) receiver: &'a Reference,
    pub(super) spills: &'a mut Spills,
}

/// What came of an attempt to write a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Yes,
    /// The receiver pins too much, or the budget is used up.
    NoMemory,
    /// The socket cannot take what the message's blobs need.
    NoSocket,
    /// The receiver has yet to read earlier descriptions, which leave no room for that of the message's type.
    NotDescribed,
}

/// Where a message's record is put together.
#[derive(Debug)]
pub(super) struct LendingRecord {
    pub(super) bytes: Vec<u8>,
    /// Where the handle of a spilled payload is read back.
    handles: Vec<Handle>,
    /// How many messages the reader had finished when that last changed, and when that was seen.
    progress: (u64, Instant),
}

impl Lending<'_> {
    /// The memory that a message would lend.
    pub(super) fn weigh(&self, envelope: Envelope<'_>, shape: Shape) -> Lent {
        let spill_bytes = if shape.kind == Kind::Spill {
            shape.body_bytes.next_multiple_of(LINE_BYTES)
        } else {
            0
        };
        Lent::of(envelope.blobs, spill_bytes, self.domain.blobs.budget_for_pins_bytes())
    }

    /// Readies a message's loans, and takes older messages back to make room for those.
    pub(super) fn prepare(
        &mut self,
        pinner: Pinner,
        envelope: Envelope<'_>,
        shape: Shape,
        lent: Lent,
        urgency: Urgency,
    ) -> Result<Written> {
        let Self { domain, attachments, receiver, spills, .. } = self;
        let pins = &domain.blobs.pins;
        if !pins.admit(pinner, lent, urgency) {
            return Ok(Written::NoMemory);
        }
        loop {
            match attachments.prepare(domain, receiver, envelope.blobs, shape, spills)? {
                None => return Ok(Written::Yes),
                Some(Obstacle::Budget(_)) if urgency == Urgency::Now && pins.free_some() => {}
                Some(Obstacle::Budget(_)) => return Ok(Written::NoMemory),
                Some(_) => return Ok(Written::NoSocket),
            }
        }
    }
}

impl LendingRecord {
    pub(super) fn new() -> Self {
        Self { bytes: Vec::new(), handles: Vec::new(), progress: (0, Instant::now()) }
    }

    /// Makes the loans of a message that has been [prepared](Lending::prepare), and leaves its record in `bytes`. Gives
    /// what the message then lends.
    pub(super) fn seal(
        &mut self,
        lending: &mut Lending<'_>,
        payload: &[u8],
        shape: Shape,
        sequence: u64,
        lent: Lent,
    ) -> Lent {
        let Lending { domain, attachments, tokens, spills, .. } = lending;
        self.bytes.clear();
        self.bytes.resize(shape.record_bytes, 0);
        if !attachments.has_payload() {
            attachments.body_mut(&mut self.bytes)[..payload.len()].copy_from_slice(payload);
        }
        let record_bytes =
            attachments.seal(&domain.blobs.loans, spills, &mut self.bytes, payload.len(), sequence);
        self.bytes.truncate(record_bytes);
        let finished = tokens.finished();
        if finished != self.progress.0 {
            self.progress = (finished, Instant::now());
        }
        if shape.kind != Kind::Spill {
            return lent;
        }
        self.handles.clear();
        attachments::read(&self.bytes, &mut self.handles).expect("it has just been written");
        lent.with_spill(&self.handles[0])
    }

    /// When the reader was last seen to make progress.
    pub(super) fn read_at(&self) -> Instant {
        self.progress.1
    }
}
