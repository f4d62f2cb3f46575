//! What a message says besides its payload.

use crate::limits::{MAX_ACTION_BYTES, MAX_BLOBS, MAX_PAYLOAD_BYTES};
use crate::message::action::Digest;
use crate::message::label::Routing;
use crate::message::postmark::Postmark;
use crate::{Blob, Error, Packet, PayloadType, Priority, Result};

/// What a message says besides its payload. An action alone converts to it, as text or as an
/// [`Action`](crate::Action).
///
/// ```no_run
/// use nearwire::{Envelope, Priority};
/// # let mut worker = nearwire::Worker::unnamed()?;
/// worker.send("arm", "move", b"north")?;
/// worker.send("arm", Envelope::new("halt").flag(7).priority(Priority::Urgent), b"")?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Eq)]
pub struct Envelope<'a> {
    pub(crate) action: &'a str,
    /// The digest of the [`Action`](crate::Action) that `action` comes from, if it does.
    pub(crate) handle: Option<&'a Digest>,
    pub(crate) flag: i64,
    pub(crate) priority: Priority,
    pub(crate) blobs: &'a [Blob],
    pub(crate) payload_type: Option<&'a PayloadType>,
    pub(crate) routing: Option<&'a Routing<'a>>,
    pub(crate) postmark: Option<&'a Postmark>,
}

impl<'a> Envelope<'a> {
    /// An envelope with flag 0 and normal priority. The action is any text of up to
    /// [`MAX_ACTION_BYTES`].
    #[inline]
    pub const fn new(action: &'a str) -> Self {
        Self {
            action,
            handle: None,
            flag: 0,
            priority: Priority::Normal,
            blobs: &[],
            payload_type: None,
            routing: None,
            postmark: None,
        }
    }

    /// Sets an integer that means whatever the two sides agree.
    #[inline]
    #[must_use]
    pub const fn flag(self, flag: i64) -> Self {
        Self { flag, ..self }
    }

    /// Attaches blobs, which are lent to the receiver with no copy.
    #[inline]
    #[must_use]
    pub const fn blobs(self, blobs: &'a [Blob]) -> Self {
        Self { blobs, ..self }
    }

    /// Declares the payload's type, for the receiver to check. The payload must have the size of a struct.
    #[inline]
    #[must_use]
    pub const fn payload_type(self, payload_type: &'a PayloadType) -> Self {
        Self { payload_type: Some(payload_type), ..self }
    }

    /// Copies it and a payload, unless they are past a limit. A packet has no priority.
    pub fn to_packet(&self, payload: &[u8]) -> Result<Packet> {
        self.check(payload.len())?;
        let mut packet = Packet::default();
        packet.set(self, payload);
        Ok(packet)
    }

    #[inline]
    pub(crate) fn routed(self, routing: &'a Routing<'a>) -> Self {
        Self { routing: Some(routing), ..self }
    }

    #[inline(always)]
    pub(crate) fn postmarked(self, postmark: &'a Postmark) -> Self {
        Self { postmark: Some(postmark), ..self }
    }

    #[inline(always)]
    pub(crate) fn postmark(&self) -> Postmark {
        self.postmark.copied().unwrap_or_default()
    }

    #[inline(always)]
    pub(crate) fn action_alone(&self) -> Self {
        Self { handle: self.handle, ..Self::new(self.action) }
    }

    /// Whether a payload of this size needs no more than an inline record.
    #[inline(always)]
    pub(crate) fn is_inline_with(&self, payload_bytes: usize) -> bool {
        self.blobs.is_empty()
            && self.payload_type.is_none_or(|declared| declared.fits(payload_bytes))
    }

    /// Its type, if a reader must be sent the description of that.
    pub(crate) fn described_type(&self) -> Option<&'a PayloadType> {
        self.payload_type.filter(|declared| declared.is_described())
    }

    /// Refuses a message that is past a limit.
    #[inline]
    pub(crate) fn check(&self, payload_bytes: usize) -> Result<()> {
        Error::check_limit("bytes of action", self.action.len(), MAX_ACTION_BYTES)?;
        if let Some(declared) = self.payload_type {
            declared.check(Some(declared), payload_bytes)?;
        }
        Error::check_limit("bytes of payload", payload_bytes, MAX_PAYLOAD_BYTES)?;
        Error::check_limit("blobs in a message", self.blobs.len(), MAX_BLOBS)
    }

    /// Sets the priority.
    #[inline]
    #[must_use]
    pub const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

impl PartialEq for Envelope<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.action, self.flag, self.priority) == (other.action, other.flag, other.priority)
            && (self.blobs, self.payload_type, self.routing)
                == (other.blobs, other.payload_type, other.routing)
    }
}

impl<'a> From<&'a str> for Envelope<'a> {
    #[inline]
    fn from(action: &'a str) -> Self {
        Self::new(action)
    }
}

impl<'a> From<&'a String> for Envelope<'a> {
    #[inline]
    fn from(action: &'a String) -> Self {
        Self::new(action)
    }
}
