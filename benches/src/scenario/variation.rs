//! The option `--vary`, which changes the traffic of a case with no rebuild.

use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use super::Scenario;
use super::storage::Storage;
use super::traffic::{ByteRange, MAX_PAYLOAD_BYTES, Receiving, RoundTrip, Sending, Traffic};

/// A new value for one parameter of a [`Traffic`] or a [`Storage`].
#[derive(Clone, Copy, Debug)]
pub enum Variation {
    Senders(usize),
    Receivers(usize),
    IsGroup(bool),
    Actions(usize),
    ActionBytes(ByteRange),
    PayloadBytes(ByteRange),
    Sending(Sending),
    Receiving(Receiving),
    UsesHandles(bool),
    RoundTrip(RoundTrip),
    Depth(usize),
}

impl Variation {
    /// What may be varied, for `--help` and for errors.
    pub const FORMS: &str = "senders=N, receivers=N, group=true|false, actions=N, \
        action-bytes=N|MIN-MAX, sizes=N|MIN-MAX, send=copy|reserve, receive=batch|single, \
        handles=true|false, round-trip=send|call, writers=N, depth=N";

    /// Whether the scenario has this parameter.
    pub fn applies_to(self, scenario: Scenario) -> bool {
        match scenario {
            Scenario::Traffic(_) => !matches!(self, Self::Depth(_)),
            Scenario::Storage(_) => matches!(
                self,
                Self::Senders(_)
                    | Self::Actions(_)
                    | Self::ActionBytes(_)
                    | Self::PayloadBytes(_)
                    | Self::Depth(_)
            ),
            _ => false,
        }
    }
}

impl FromStr for Variation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once('=').context("expected KEY=VALUE")? {
            ("senders" | "writers", value) => Self::Senders(value.parse()?),
            ("receivers", value) => Self::Receivers(value.parse()?),
            ("group", value) => Self::IsGroup(value.parse()?),
            ("actions", value) => Self::Actions(value.parse()?),
            ("action-bytes", value) => Self::ActionBytes(parse_range(value)?),
            ("sizes", value) => Self::PayloadBytes(parse_range(value)?),
            ("send", "copy") => Self::Sending(Sending::Copy),
            ("send", "reserve") => Self::Sending(Sending::Reserve),
            ("receive", "batch") => Self::Receiving(Receiving::Batch),
            ("receive", "single") => Self::Receiving(Receiving::Single),
            ("handles", value) => Self::UsesHandles(value.parse()?),
            ("round-trip", "send") => Self::RoundTrip(RoundTrip::Send),
            ("round-trip", "call") => Self::RoundTrip(RoundTrip::Call),
            ("depth", value) => Self::Depth(value.parse()?),
            _ => bail!("expected one of {}", Self::FORMS),
        })
    }
}

/// Parses `N` or `MIN-MAX`.
fn parse_range(text: &str) -> Result<ByteRange> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    Ok(ByteRange { min: min.parse()?, max: max.parse()? })
}

impl Traffic {
    /// This traffic after the variations, or the reason why the result cannot be run.
    pub fn varied(mut self, variations: &[Variation]) -> Result<Self> {
        for &variation in variations {
            match variation {
                Variation::Senders(count) => self.senders = count,
                Variation::Receivers(count) => self.receivers = count,
                Variation::IsGroup(is_group) => self.is_group = is_group,
                Variation::Actions(count) => self.actions = count,
                Variation::ActionBytes(range) => self.action_bytes = range,
                Variation::PayloadBytes(range) => self.payload_bytes = range,
                Variation::Sending(sending) => self.sending = sending,
                Variation::Receiving(receiving) => self.receiving = receiving,
                Variation::UsesHandles(uses_handles) => self.uses_handles = Some(uses_handles),
                Variation::RoundTrip(way) => {
                    *self.round_trip.as_mut().context("it makes no round trips")? = way;
                }
                Variation::Depth(_) => {}
            }
        }
        self.check(MAX_PAYLOAD_BYTES)?;
        Ok(self)
    }
}

impl Storage {
    /// As [`Traffic::varied`].
    pub fn varied(mut self, variations: &[Variation]) -> Result<Self> {
        for &variation in variations {
            match variation {
                Variation::Senders(count) => self.writers = count,
                Variation::Actions(count) => self.actions = count,
                Variation::ActionBytes(range) => self.action_bytes = range,
                Variation::PayloadBytes(range) => self.payload_bytes = range,
                Variation::Depth(count) => self.depth = count,
                _ => {}
            }
        }
        self.check()?;
        Ok(self)
    }
}
