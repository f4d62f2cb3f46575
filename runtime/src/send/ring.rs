//! One ring out of an outbox: messages, turned into records.

use std::sync::Arc;

use foldhash::HashMap;
use nearwire_shm::Corrupt;
use nearwire_shm::doorbell::Woken;
use nearwire_shm::fork::Origin;
use nearwire_shm::ring::{Header, Kind, Writer};

use super::parcel::Parcel;
use crate::limits::{ACTIONS_PER_RING, MAX_ACTION_BYTES};
use crate::process::Outlet;

/// Dropping it tells the reader that nothing more will come.
#[derive(Debug)]
pub(super) struct Ring {
    pub(super) writer: Writer,
    pub(super) tally: Tally,
    pub(super) parcel: Parcel,
    /// The action last used, and its number.
    action: String,
    pub(super) action_number: u32,
    /// The actions that the reader knows, but for the empty one, which is number 0.
    numbers: HashMap<Box<str>, u32>,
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
    pub(super) fn new(writer: Writer, outlet: Arc<Outlet>) -> Self {
        Self {
            writer,
            parcel: Parcel::new(outlet.clone()),
            tally: Tally { sent: 0, outlet, origin: Origin::here(), woken: Woken::default() },
            action: String::with_capacity(MAX_ACTION_BYTES),
            action_number: 0,
            numbers: HashMap::default(),
        }
    }

    /// Whether a message can be written with no further ado.
    #[inline(always)]
    pub(super) fn is_ready(&self, action: &str, payload_bytes: usize) -> bool {
        self.writer.has_room(payload_bytes) && self.action == action && self.is_open()
    }

    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        !self.tally.outlet.has_ended() && !self.tally.origin.is_inherited()
    }

    /// Gets ready for a message, or gives the size of the payload for which there is no room.
    pub(super) fn prepare(
        &mut self,
        action: &str,
        payload_bytes: usize,
    ) -> Result<Option<usize>, Corrupt> {
        if self.action != action {
            self.action_number = match self.numbers.get(action) {
                Some(&number) => number,
                None if action.is_empty() => 0,
                None if self.writer.make_room(action.len())? => self.define(action),
                None => return Ok(Some(action.len())),
            };
            self.action.replace_range(.., action);
        }
        Ok((!self.writer.make_room(payload_bytes)?).then_some(payload_bytes))
    }

    fn define(&mut self, action: &str) -> u32 {
        if self.numbers.len() + 1 == ACTIONS_PER_RING {
            self.numbers.clear();
        }
        let number = self.numbers.len() as u32 + 1;
        self.numbers.insert(action.into(), number);
        let mut reservation = self.writer.reserve(action.len());
        reservation.payload_mut().copy_from_slice(action.as_bytes());
        reservation.commit(Header { kind: Kind::Action, action: number, flag: 0 });
        number
    }

    /// How many messages the reader has finished, as far as it can be believed.
    pub(super) fn finished(&self) -> u64 {
        self.writer.finished().min(self.tally.sent)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.tally.outlet.retire(None);
    }
}
