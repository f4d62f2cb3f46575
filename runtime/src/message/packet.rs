//! A message that owns its parts.

use crate::{Blob, Envelope, PayloadType};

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
    #[inline]
    pub(crate) fn set(&mut self, envelope: &Envelope<'_>, payload: &[u8]) {
        envelope.action.clone_into(&mut self.action);
        self.flag = envelope.flag;
        if self.payload_type.as_ref() != envelope.payload_type {
            self.payload_type = envelope.payload_type.cloned();
        }
        payload.clone_into(&mut self.payload);
        envelope.blobs.clone_into(&mut self.blobs);
    }
}
