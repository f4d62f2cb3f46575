//! The parameters of a kind of traffic, and their limits.

use anyhow::{Result, ensure};
use nearwire::limits::MAX_ACTION_BYTES;
use serde::{Deserialize, Serialize};

use super::contents::{MAX_PAYLOAD_BYTES, MIN_PAYLOAD_BYTES, WORD_BYTES};
use super::script::{MAX_RECEIVERS, MAX_SENDERS, most_actions};
use crate::payload::SMALL_BYTES;

/// What is sent, by whom and to whom. Each message makes its choices at random.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Traffic {
    pub senders: usize,
    pub receivers: usize,
    /// Whether the senders publish, and the receivers are subscribers that each get every message.
    pub is_group: bool,
    pub actions: usize,
    pub action_bytes: Span,
    /// A payload has one of eight sizes, which are spread over this.
    pub payload_bytes: Span,
    pub sending: Sending,
    pub receiving: Receiving,
    /// Whether actions are given by handle, and replies lent in place. None is yes for C and no for Rust.
    pub uses_handles: Option<bool>,
    /// None for traffic that goes one way.
    pub round_trip: Option<RoundTrip>,
}

/// A range that includes both of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Span {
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
        action_bytes: Span { min: 3, max: 5 },
        payload_bytes: Span { min: SMALL_BYTES, max: SMALL_BYTES },
        sending: Sending::Copy,
        receiving: Receiving::Batch,
        uses_handles: None,
        round_trip: None,
    };

    /// Whether all payloads have [`SMALL_BYTES`], so that the loops can take that as a constant.
    pub(super) fn is_small(&self) -> bool {
        self.payload_bytes == Self::SIMPLEST.payload_bytes
    }

    /// How many receivers a sender chooses among. A publisher has only its group.
    pub(super) fn destinations(&self) -> usize {
        if self.is_group { 1 } else { self.receivers }
    }

    /// Fails with the reason why this traffic cannot be played.
    pub(super) fn check(&self) -> Result<()> {
        for (key, span, min, max) in [
            ("action-bytes", self.action_bytes, 1, MAX_ACTION_BYTES),
            ("sizes", self.payload_bytes, MIN_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES),
        ] {
            let is_within = [min, span.min, span.max, max].is_sorted();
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
