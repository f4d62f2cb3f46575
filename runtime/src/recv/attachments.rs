//! The blobs of the message that is next in a ring.

use nearwire_shm::ring::Kind;

use crate::blob::attachments::{self, Handle};
use crate::blob::{Debts, Unready};
use crate::control::Turn;
use crate::service::Inlet;
use crate::types::queueing_warnings;
use crate::{Blob, Error};

/// More than it takes to read a full socket.
const TURNS_TO_CATCH_UP: usize = 64;

/// So that one message with very many blobs leaves no large buffers behind.
const CAPACITY_KEPT: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Attachments {
    /// Whether the rest is that of the next message.
    pub(super) is_loaded: bool,
    /// Whether it was copied out of a lossy ring.
    pub(super) is_copy: bool,
    /// Whether the first blob holds the payload.
    is_spilled: bool,
    payload_bytes: usize,
    blobs: Vec<Blob>,
    handles: Vec<Handle>,
}

impl Attachments {
    /// Takes the loans that a record lists. If the peer is at fault, hands them back instead.
    #[inline]
    pub(super) fn load(
        &mut self,
        record: &[u8],
        is_spilled: bool,
        inlet: &Inlet,
        debts: &Debts,
    ) -> Result<(), Unready> {
        let loaded = catching_up(inlet, || self.try_load(record, is_spilled, debts));
        if let Err(Unready::Unknown | Unready::Unsound(_)) = loaded {
            debts.decline(&self.handles);
        }
        loaded
    }

    /// For a record from a lossy ring, which cannot wait. Returns false if it must be missed.
    pub(super) fn load_copy(
        &mut self,
        record: &[u8],
        kind: Option<Kind>,
        inlet: &Inlet,
        debts: &Debts,
    ) -> bool {
        match kind.map(|kind| self.load(record, kind == Kind::Spill, inlet, debts)) {
            None => (self.payload_bytes, self.is_loaded) = (record.len(), true),
            Some(Err(Unready::Short(_))) => debts.decline(&self.handles),
            Some(_) => {}
        }
        self.is_copy = self.is_loaded;
        self.is_loaded
    }

    /// Takes the loans that a record lists, or does nothing.
    #[inline(always)]
    pub(super) fn try_load(
        &mut self,
        record: &[u8],
        is_spilled: bool,
        debts: &Debts,
    ) -> Result<(), Unready> {
        self.handles.clear();
        let mut payload_bytes = attachments::read(record, &mut self.handles)?;
        if is_spilled {
            payload_bytes = debts.unspill(&mut self.handles)?;
        }
        debts.take(&self.handles, is_spilled, &mut self.blobs)?;
        (self.payload_bytes, self.is_spilled, self.is_loaded) = (payload_bytes, is_spilled, true);
        Ok(())
    }

    #[inline]
    pub(super) fn payload<'a>(&'a self, record: &'a [u8]) -> &'a [u8] {
        let body = if self.is_spilled { self.blobs[0].bytes().unwrap_or_default() } else { record };
        // It is shorter only if a broken peer has changed the record since it was loaded.
        body.get(..self.payload_bytes).unwrap_or(body)
    }

    #[inline]
    pub(super) fn blobs(&self) -> &[Blob] {
        &self.blobs[usize::from(self.is_spilled)..]
    }

    /// The payload, if that lies in a blob.
    pub(super) fn spill(&self) -> Option<Blob> {
        self.blobs.first().filter(|_| self.is_spilled)?.slice(..self.payload_bytes).ok()
    }

    #[inline(never)]
    pub(super) fn unload(&mut self) {
        (self.is_loaded, self.is_copy, self.is_spilled) = (false, false, false);
        self.blobs.clear();
        if self.handles.len() > CAPACITY_KEPT {
            *self = Self::default();
        }
    }
}

/// Repeats `attempt` while it lacks something that may still be in the socket.
#[inline]
fn catching_up(
    inlet: &Inlet,
    mut attempt: impl FnMut() -> Result<(), Unready>,
) -> Result<(), Unready> {
    let mut turn = Turn::Unfinished;
    for _ in 0..TURNS_TO_CATCH_UP {
        turn = match (attempt(), turn) {
            (Err(Unready::Unknown), Turn::Unfinished) => queueing_warnings(|| inlet.read_socket()),
            (Err(Unready::Unknown), Turn::Stalled(error)) => {
                return Err(Unready::Short(Error::system("receiving a blob", error)));
            }
            (outcome, _) => return outcome,
        };
    }
    Err(Unready::Unknown)
}
