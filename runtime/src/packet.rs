use crate::{Blob, Envelope, Message, PayloadType};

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

    /// Copies a message into an empty packet, whose buffers are used again.
    #[inline]
    pub(crate) fn fill(&mut self, message: &Message<'_>) {
        // Even an empty copy costs a call.
        if !message.action().is_empty() {
            self.action.push_str(message.action());
        }
        self.flag = message.flag();
        if let Some(declared) = message.payload_type() {
            self.payload_type = Some(declared.clone());
        }
        self.payload.extend_from_slice(message.payload());
        if !message.blobs().is_empty() {
            self.blobs.extend_from_slice(message.blobs());
        }
    }
}

impl From<&Message<'_>> for Packet {
    fn from(message: &Message<'_>) -> Self {
        let mut packet = Self::default();
        packet.fill(message);
        packet
    }
}
