//! A message that owns its parts.

use nearwire_shm::ring::copy_payload;

use crate::{Blob, Envelope, PayloadType};

/// Up to this size, [`copy_payload`] is quicker than a call of `memcpy`.
const SMALL_PAYLOAD_BYTES: usize = 32;

/// A message that owns its parts: the reply to a call, or what an untyped actor receives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// What it is for.
    pub action: String,
    /// The sender's integer.
    pub flag: i64,
    /// The payload.
    pub payload: Vec<u8>,
    /// The blobs attached to it.
    pub blobs: Vec<Blob>,
    /// The type that the sender declared, if it did.
    pub payload_type: Option<PayloadType>,
}

impl Packet {
    /// A packet with flag 0 and no blobs.
    pub fn new(action: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self { action: action.into(), payload: payload.into(), ..Self::default() }
    }

    /// The action, flag, blobs and type, to send on.
    #[inline]
    pub fn envelope(&self) -> Envelope<'_> {
        let envelope = Envelope::new(&self.action).flag(self.flag).blobs(&self.blobs);
        Envelope { payload_type: self.payload_type.as_ref(), ..envelope }
    }

    /// Becomes a copy of a message, and uses its buffers again.
    #[inline(always)]
    pub(crate) fn set(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        self.action.clear();
        self.action.push_str(envelope.action);
        self.flag = envelope.flag;
        if self.payload_type.as_ref() != envelope.payload_type {
            self.payload_type = envelope.payload_type.cloned();
        }
        if payload.len() <= SMALL_PAYLOAD_BYTES {
            self.payload.resize(payload.len(), 0);
            copy_payload(payload, &mut self.payload);
        } else {
            payload.clone_into(&mut self.payload);
        }
        if !envelope.blobs.is_empty() || !self.blobs.is_empty() {
            envelope.blobs.clone_into(&mut self.blobs);
        }
    }
}
