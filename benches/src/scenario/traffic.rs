//! The parameters of a kind of traffic, and their limits.

use anyhow::{Result, ensure};
use nearwire::limits::MAX_ACTION_BYTES;
use serde::{Deserialize, Serialize};

use crate::payload::{PAGE_BYTES, SMALL_BYTES, WORD_BYTES};

// A script packs its choices for a message into 32 bits, which sets these three limits.
pub const MAX_ACTIONS: usize = 1 << 16;
pub const MAX_SENDERS: usize = 1 << 6;
pub const MAX_RECEIVERS: usize = 1 << 7;

/// A payload has a header word, and at least one more word that shows the order of messages.
const MIN_PAYLOAD_BYTES: usize = 2 * WORD_BYTES;

pub const MAX_PAYLOAD_BYTES: usize = PAGE_BYTES;

/// An action of up to so many bytes is all random letters, like a ticker symbol. A longer action
/// has so many random letters in its middle.
pub const SYMBOL_BYTES: usize = 5;

/// What is sent, by whom and to whom. Each message makes its choices at random.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Traffic {
    pub senders: usize,
    pub receivers: usize,
    /// Whether the senders publish, and the receivers are subscribers that each get every message.
    pub is_group: bool,
    pub actions: usize,
    /// The lengths that an action may have.
    pub action_bytes: ByteRange,
    /// A payload has one of eight sizes, which are spread over this range.
    pub payload_bytes: ByteRange,
    pub sending: Sending,
    pub receiving: Receiving,
    /// Whether actions are given by handle, and replies to calls are read in place. Unless `--vary`
    /// sets this, C uses handles and Rust does not.
    pub uses_handles: Option<bool>,
    /// None for traffic that goes one way.
    pub round_trip: Option<RoundTrip>,
}

/// A range that includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct ByteRange {
    pub min: usize,
    pub max: usize,
}

/// How nearwire sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Sending {
    /// With `send` or `publish`.
    Copy,
    /// With `to` and `reserve` for each message, or a publisher's `reserve`.
    Reserve,
}

/// How nearwire receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Receiving {
    /// With `recv_batch` or `try_recv_batch`.
    Batch,
    /// With `recv` or `try_recv` for each message.
    Single,
}

/// How nearwire makes a round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum RoundTrip {
    /// A message each way.
    Send,
    /// With `call` and `reply`.
    Call,
}

impl Traffic {
    /// One sender repeats one action, a ticker symbol, to one receiver.
    pub const SIMPLEST: Self = Self {
        senders: 1,
        receivers: 1,
        is_group: false,
        actions: 1,
        action_bytes: ByteRange { min: 3, max: 5 },
        payload_bytes: ByteRange { min: SMALL_BYTES, max: SMALL_BYTES },
        sending: Sending::Copy,
        receiving: Receiving::Batch,
        uses_handles: None,
        round_trip: None,
    };

    /// Whether all payloads have [`SMALL_BYTES`], so that the loops can take that as a constant.
    pub fn is_small(&self) -> bool {
        self.payload_bytes == Self::SIMPLEST.payload_bytes
    }

    /// How many receivers a sender chooses among. A publisher has only its group.
    pub fn destinations(&self) -> usize {
        if self.is_group { 1 } else { self.receivers }
    }

    /// Fails with the reason why this traffic cannot be run.
    pub(super) fn check(&self, max_payload_bytes: usize) -> Result<()> {
        for (key, range, min, max) in [
            ("action-bytes", self.action_bytes, 1, MAX_ACTION_BYTES),
            ("sizes", self.payload_bytes, MIN_PAYLOAD_BYTES, max_payload_bytes),
        ] {
            let is_within = [min, range.min, range.max, max].is_sorted();
            ensure!(is_within, "{key} must be a range within {min}-{max}");
        }
        for bytes in [self.payload_bytes.min, self.payload_bytes.max] {
            ensure!(bytes.is_multiple_of(WORD_BYTES), "sizes must be multiples of {WORD_BYTES}");
        }
        for (key, count, max) in [
            ("senders", self.senders, MAX_SENDERS),
            ("receivers", self.receivers, MAX_RECEIVERS),
            ("actions", self.actions, most_actions(self.action_bytes)),
        ] {
            ensure!((1..=max).contains(&count), "{key} must be from 1 to {max}");
        }
        ensure!(!self.is_group || self.round_trip.is_none(), "a group makes no round trips");
        if self.sending == Sending::Reserve {
            ensure!(self.round_trip != Some(RoundTrip::Call), "a call is sent only by copy");
        }
        Ok(())
    }
}

/// How many different actions a script can have, with these lengths.
fn most_actions(action_bytes: ByteRange) -> usize {
    let letters = action_bytes.max.min(SYMBOL_BYTES);
    26_usize.pow(letters as u32).min(MAX_ACTIONS)
}
