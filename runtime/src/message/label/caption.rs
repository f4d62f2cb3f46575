//! How a record says what its message is for.

use nearwire_shm::ring::{self, SHORT_ACTION_BYTES, Spelling};

use super::Label;
use crate::Envelope;
use crate::limits::{MAX_ACTION_BYTES, MIN_RING_BYTES};

/// Beside the copy of a larger payload, finding a label costs little.
const MOST_BYTES_AFTER_LONG_ACTION: usize = 1024;

const _: () = {
    assert!(MAX_ACTION_BYTES == ring::MAX_ACTION_BYTES);
    assert!(MOST_BYTES_AFTER_LONG_ACTION + 256 <= ring::max_postmarked_bytes(MIN_RING_BYTES));
};

/// A message's label, with its action if the label does not stand for that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caption<'a> {
    pub(crate) label: Label,
    /// What the record spells out: the action, or nothing.
    pub(crate) spelling: Spelling<'a>,
}

impl<'a> Caption<'a> {
    /// The caption of a message whose record spells its action out, and that has no type and no route.
    #[inline(always)]
    pub(crate) fn with_default_label(envelope: &Envelope<'a>) -> Self {
        Self { label: Label::DEFAULT, spelling: envelope.spelling() }
    }

    /// The room that it takes in a ring together with a payload.
    #[inline(always)]
    pub(crate) fn room_bytes(self, payload_bytes: usize) -> usize {
        ring::room_bytes(self.spelling.text(), payload_bytes)
    }

    /// The same with a postmark.
    #[inline(always)]
    pub(crate) fn postmarked_room_bytes(self, payload_bytes: usize) -> usize {
        self.room_bytes(payload_bytes).saturating_add(ring::POSTMARK_BYTES)
    }
}

/// The kinds of message that have code of their own. One function for all would do the same, but its branches and
/// the registers that they need would slow the first kind by a third.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// The [default label](Caption::with_default_label), with an action that fits the record's head. The code is copied to each place that sends.
    Short,
    /// The same with a longer action.
    Long,
    /// As `Short`, with the label of a declared type. If the type is known where the message is sent, so is the place
    /// of that label in [`Labels::recent_caption`](super::Labels::recent_caption).
    Typed,
    /// The same with a longer action.
    TypedLong,
    Other,
}

impl<'a> Envelope<'a> {
    /// Whether its record spells its action out. A routed one has its tag in that place. A long action takes room, so
    /// it is left out if the record could come near its largest size.
    #[inline(always)]
    pub(super) fn is_spelt(&self, payload_bytes: usize) -> bool {
        let is_worth_room = self.blobs.is_empty()
            && self.action.len() <= MAX_ACTION_BYTES
            && payload_bytes <= MOST_BYTES_AFTER_LONG_ACTION;
        self.routing.is_none() && (self.action.len() <= SHORT_ACTION_BYTES || is_worth_room)
    }

    #[inline(always)]
    pub(super) fn spelling(&self) -> Spelling<'a> {
        Spelling::new(self.action, self.handle.map(|digest| &digest.packed))
    }

    /// Which of the quick ways can send it, if one can.
    #[inline(always)]
    pub(crate) fn way(&self, payload_bytes: usize) -> Way {
        if self.routing.is_some() || self.postmark.is_some() || !self.blobs.is_empty() {
            Way::Other
        } else if let Some(declared) = self.payload_type {
            if !declared.fits(payload_bytes) || !self.is_spelt(payload_bytes) {
                Way::Other
            } else if self.action.len() <= SHORT_ACTION_BYTES {
                Way::Typed
            } else {
                Way::TypedLong
            }
        } else if self.action.len() <= SHORT_ACTION_BYTES {
            Way::Short
        } else if self.is_spelt(payload_bytes) {
            Way::Long
        } else {
            Way::Other
        }
    }

    /// Itself, if its way is [`Way::Short`], in a form that shows the compiler so. Code that is inlined after this loses
    /// its branches for other messages.
    #[inline(always)]
    pub(crate) fn if_short(&self, payload_bytes: usize) -> Option<Self> {
        let short = Self { blobs: &[], payload_type: None, routing: None, postmark: None, ..*self };
        (self.way(payload_bytes) == Way::Short).then_some(short)
    }

    /// What its record spells out, and the part of it that is left for its label.
    #[inline(always)]
    pub(crate) fn split_off_text(&self, payload_bytes: usize) -> (Spelling<'a>, Self) {
        if self.is_spelt(payload_bytes) {
            (self.spelling(), Self { action: "", handle: None, ..*self })
        } else {
            ("".into(), *self)
        }
    }
}
