//! One ring out of an outbox: messages, turned into records.

use std::sync::Arc;

use foldhash::HashMap;
use nearwire_shm::Corrupt;
use nearwire_shm::doorbell::Woken;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Writer};

use super::lossy::Overwriter;
use super::parcel::Parcel;
use crate::inspect::meter::Metered;
use crate::label::{Routing, write_group};
use crate::limits::{ACTIONS_PER_RING, MAX_ACTION_BYTES};
use crate::process::Outlet;
use crate::{Address, Envelope, PayloadType};

/// Starts a label's key, and no text, so that [`Ring::is_ready`] is false at no cost to other rings.
const NEVER_READY: u8 = 0xfe;

/// Dropping it tells the reader that nothing more will come.
#[derive(Debug)]
pub(super) struct Ring {
    pub(super) writer: Writer,
    pub(super) tally: Tally,
    pub(super) parcel: Parcel,
    pub(super) metered: Metered,
    /// The key of the [label](crate::label) last used, and its number.
    pub(super) label: Vec<u8>,
    pub(super) action_number: u32,
    /// Where the next key is put together.
    wanted: Vec<u8>,
    /// The labels that the reader knows, but for the empty action, which is number 0.
    numbers: HashMap<Box<[u8]>, u32>,
    /// How many messages were known to be finished when it took over from another ring.
    finished_before: u64,
    /// Whether each message needs [`Outlet::set_writing`].
    pub(super) can_divert: bool,
    /// The group that all its messages are published to.
    group: Option<Arc<Address>>,
    /// If it carries only the tokens of a lossy ring.
    pub(super) overwriter: Option<Box<Overwriter>>,
}

/// What a commit needs besides the writer.
#[derive(Debug)]
pub(super) struct Tally {
    /// How many messages have been committed.
    pub(super) sent: u64,
    pub(super) outlet: Arc<Outlet>,
    pub(super) origin: Origin,
    woken: Woken,
}

impl Tally {
    /// Sees to it that the reader will find what has been committed.
    #[inline(always)]
    pub(super) fn announce(&mut self, writer: &mut Writer) {
        if let Some(bit) = writer.announce() {
            self.outlet.ring(bit, &mut self.woken);
        }
    }
}

impl Ring {
    pub(super) fn new(
        writer: Writer,
        (outlet, metered): (Arc<Outlet>, Metered),
        group: Option<Arc<Address>>,
        can_divert: bool,
    ) -> Self {
        let mut label = Vec::with_capacity(MAX_ACTION_BYTES + 1);
        // No key is like it, so the first message finds its number.
        label.extend([NEVER_READY; 2]);
        Self {
            writer,
            metered,
            parcel: Parcel::new(outlet.clone()),
            tally: Tally { sent: 0, outlet, origin: Origin::here(), woken: Woken::default() },
            label,
            wanted: Vec::with_capacity(MAX_ACTION_BYTES + 1),
            finished_before: 0,
            group,
            overwriter: None,
            can_divert,
            action_number: 0,
            numbers: HashMap::default(),
        }
    }

    /// Makes it the sequel to another.
    pub(super) fn go_on_from(&mut self, before: &Self) {
        (self.tally.sent, self.finished_before) = (before.tally.sent, before.finished());
    }

    /// Whether a message can be written with no further ado.
    #[inline(always)]
    pub(super) fn is_ready(&self, envelope: Envelope<'_>, payload_bytes: usize) -> bool {
        self.writer.has_room(payload_bytes)
            && self.untyped_label(envelope, payload_bytes) == Some(envelope.action.as_bytes())
            && self.is_open()
    }

    /// As [`is_ready`](Self::is_ready), for a routed message.
    #[inline]
    pub(super) fn is_ready_for(
        &self,
        routing: &Routing<'_>,
        envelope: Envelope<'_>,
        payload_bytes: usize,
    ) -> bool {
        self.writer.has_room(payload_bytes)
            && self
                .untyped_label(envelope, payload_bytes)
                .is_some_and(|key| routing.has_key(envelope.action, key))
            && self.is_open()
    }

    /// The rest of the last label's key, if that starts with the message's type.
    #[inline(always)]
    fn untyped_label(&self, envelope: Envelope<'_>, payload_bytes: usize) -> Option<&[u8]> {
        match envelope.payload_type {
            None => Some(&self.label),
            Some(declared) if declared.size_bytes() == payload_bytes => declared.strip(&self.label),
            Some(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        !self.tally.outlet.has_ended() && !self.tally.origin.is_inherited()
    }

    /// Gets ready for a message, or gives the size of the payload for which there is no room.
    pub(super) fn prepare(
        &mut self,
        envelope: &Envelope<'_>,
        payload_bytes: usize,
    ) -> Result<Option<usize>, Corrupt> {
        self.wanted.clear();
        self.wanted.extend(self.can_divert.then_some(NEVER_READY));
        PayloadType::write(envelope.payload_type, &mut self.wanted);
        match envelope.routing {
            Some(routing) => routing.write_key(envelope.action, &mut self.wanted),
            None => self.wanted.extend(envelope.action.as_bytes()),
        }
        if self.label != self.wanted {
            self.action_number = match self.numbers.get(&self.wanted[..]) {
                Some(&number) => number,
                None if envelope.routing.is_none()
                    && envelope.payload_type.is_none()
                    && envelope.action.is_empty()
                    && self.group.is_none() =>
                {
                    0
                }
                None => {
                    let mut definition = Vec::new();
                    PayloadType::write(envelope.payload_type, &mut definition);
                    write_group(self.group.as_deref(), &mut definition);
                    match envelope.routing {
                        Some(routing) => definition.extend(routing.definition(envelope.action)),
                        None => definition.extend(envelope.action.as_bytes()),
                    }
                    if !self.writer.make_room(definition.len())? {
                        return Ok(Some(definition.len()));
                    }
                    self.define(&definition)
                }
            };
            std::mem::swap(&mut self.label, &mut self.wanted);
        }
        if !self.writer.has_room(payload_bytes) {
            // The reader's line is about to be loaded anyway.
            self.metered.meter.note_queued();
        }
        Ok((!self.writer.make_room(payload_bytes)?).then_some(payload_bytes))
    }

    /// Gives the wanted label a number.
    fn define(&mut self, definition: &[u8]) -> u32 {
        if self.numbers.len() + 1 == ACTIONS_PER_RING {
            self.numbers.clear();
        }
        let number = self.numbers.len() as u32 + 1;
        self.numbers.insert(self.wanted[..].into(), number);
        let mut reservation = self.writer.reserve(definition.len());
        reservation.payload_mut().copy_from_slice(definition);
        reservation.commit(Header { kind: Kind::Action, action: number, flag: 0 });
        number
    }

    /// How many messages the reader has finished, as far as it can be believed.
    pub(super) fn finished(&self) -> u64 {
        self.writer.finished().clamp(self.finished_before, self.tally.sent)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.tally.outlet.retire(None);
    }
}
